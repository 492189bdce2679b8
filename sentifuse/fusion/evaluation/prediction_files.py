"""Predictions as a table: `predictions.csv`, and tables of that layout from elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sentifuse.files import write_file
from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, Prediction
from sentifuse.manifests.formats.reader import read_table
from sentifuse.manifests.formats.tables import NO_VALUE, Table, format_csv, is_number
from sentifuse.manifests.splits import split_of
from sentifuse.targets.base import DEFAULT_NAME, Target
from sentifuse.targets.classes import Classes
from sentifuse.targets.flags import NO_FLAG, SEPARATOR, UNKNOWN, Flags
from sentifuse.targets.score import Score

COLUMNS = ("id", "split", "seed", "label", "prediction")
PROBABILITY = "p_"  # before a class's or a flag's name
NEEDS = "A table of predictions needs the columns label and prediction; id, split and seed are optional."


def write_predictions(
    path: Path,
    predictions: Sequence[Prediction],
    targets: Sequence[Target],
    times: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> None:
    """The probabilities' columns follow the first five. Then come `target` and `fold`, each only if it is needed.

    `times` adds each id's `start` and `end`.
    """
    names = {target.name: target.names for target in targets}
    columns = list(dict.fromkeys(name for target in targets for name in target.names))
    more = [
        name for name, needed in (("target", len(targets) > 1), ("fold", any(r.fold for r in predictions))) if needed
    ]

    def cells(row: Prediction) -> list[object]:
        own = {
            name: f"{value:.6g}"
            for name, value in zip(names[row.target] if row.probabilities else (), row.probabilities, strict=True)
        }
        # str() of a float32 is the shortest text that reads back as the same number.
        prediction = row.prediction if isinstance(row.prediction, str) else str(np.float32(row.prediction))
        last = [*(getattr(row, name) for name in more), *(times[row.id] if times else ())]
        return [*row[:4], prediction, *map(own.get, columns), *last]

    header = [*COLUMNS, *(PROBABILITY + name for name in columns), *more, *(("start", "end") if times else ())]
    write_file(path, format_csv(header, map(cells, predictions)))


def read_predictions(path: Path, targets: Sequence[Target] = ()) -> tuple[list[Prediction], list[Target]]:
    """Read a table of predictions, and return its targets too. Those that are not given are told from the cells.

    If the table has no split column, every row is a test row.
    """
    table = read_table(path, lambda header: {"label", "prediction"} <= set(header), NEEDS)
    columns = {name: table.header.index(name) for name in Prediction._fields if name in table.header}
    by_target = defaultdict(list)
    for row in table.rows:
        by_target[
            row.cells[columns["target"]] if "target" in columns else targets[0].name if targets else DEFAULT_NAME
        ].append(row)
    given = {target.name: target for target in targets}
    predictions, found = [], []
    for name, rows in by_target.items():
        own = replace(table, rows=rows)
        target = given.get(name) or _guess_target(name, own, columns)
        read = list(_rows(own, columns, target))
        predictions += read
        labels = {row.label for row in read if row.label is not None}
        found.append(target if name in given or target.names else target.for_labels(labels))
    return predictions, found


def _rows(table: Table, columns: Mapping[str, int], target: Target) -> Iterator[Prediction]:
    offered = _probability_columns(table)
    probabilities = [offered[name] for name in target.names] if offered.keys() >= set(target.names) else []
    lines: dict[tuple[str, str, str], int] = {}
    for row in table.rows:
        id_, seed, fold = (row.cells[columns[name]] if name in columns else "" for name in ("id", "seed", "fold"))
        label, prediction = (target.parse(table, row, columns[name]) for name in ("label", "prediction"))
        if prediction is None:
            raise table.error(row, "the prediction is empty, or not a finite number. Correct it, or remove the row.")
        split = row.cells[columns["split"]] if "split" in columns else "test"
        if split.casefold() not in ("test", CROSS_VALIDATED):
            split = split_of(table, row, columns["split"])
        if id_ and lines.setdefault((id_, split := split.casefold(), seed), row.line) != row.line:
            raise table.error(row, f"{id_} is also on line {lines[id_, split, seed]}. Remove one, or give its seed.")
        values = tuple(table.number(row, column) for column in probabilities)
        yield Prediction(id_, split.casefold(), seed, label, prediction, target.name, values, fold)


def _probability_columns(table: Table) -> dict[str, int]:
    """Those that the table's first row fills, by their class or flag."""
    titles = enumerate(title.strip() for title in table.titles)
    return {t[len(PROBABILITY) :]: i for i, t in titles if t.lower().startswith(PROBABILITY) and table.rows[0].cells[i]}


def _guess_target(name: str, table: Table, columns: Mapping[str, int]) -> Target:
    """Probabilities that sum to 1 are those of classes. With none, names that are joined by | are flags."""
    both = [columns["label"], columns["prediction"]]
    cells = {row.cells[column] for row in table.rows for column in both} - {""}
    offered = _probability_columns(table)
    if (offered and cells & {*offered, NO_FLAG}) or any(SEPARATOR in cell for cell in cells):
        sums = [sum(table.number(row, column) for column in offered.values()) for row in table.rows]
        if offered and np.allclose(sums, 1, atol=0.01):
            return Classes(name=name, classes=(*offered, *sorted(cells - offered.keys())))
        parts = {part.removeprefix(UNKNOWN) for cell in cells for part in cell.split(SEPARATOR)} - {NO_FLAG}
        return Flags(name=name, columns=tuple(offered or sorted(parts)))
    numbers = [cell for cell in cells if is_number(cell) or cell.casefold() in NO_VALUE]
    return Score(name=name) if 2 * len(numbers) >= len(cells) else Classes(name=name).for_labels(cells)
