"""Ready-made features in a table, joined to a manifest by id."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.columns import USUAL_NAMES, find_column, names_for
from sentifuse.manifests.ids import MMSA_SEPARATOR, match_names, plain_id
from sentifuse.manifests.tables import Row, Table, column_name, read_table
from sentifuse.manifests.utterances import Manifest

STEP_NAMES = ("frame", "step", "time", "timestamp")
# What a table merged with the labels brings along. Training on these would give the answer away.
LABEL_NAMES = ("label_t", "label_a", "label_v", "annotation")
NEEDS = "A feature table needs the columns video_id and clip_id, or one named id that holds <dialogue>/<turn>."

Steps = list[list[float]]


@dataclass(frozen=True)
class FeatureTable:
    columns: list[str]
    left_out: list[str]  # columns of words, and those that belong to a label table
    rows: dict[str, Steps]  # by utterance id; NaN where a cell is empty


def read_rows_by_id(path: Path, chosen: Mapping[str, str]) -> tuple[Table, dict[str, list[Row]]]:
    names = _id_names(chosen)

    def is_header(header: list[str]) -> bool:
        return "id" in header or all(not set(header).isdisjoint(own) for own in names)

    table = read_table(path, is_header, NEEDS)
    columns, by_id = _id_columns(table, chosen), defaultdict(list)
    for row in table.rows:
        if not all(row.cells[column] for column in columns):
            raise table.error(row, "the id is empty. Fill it in, or remove the row.")
        by_id["/".join(plain_id(row.cells[column]) for column in columns).replace(MMSA_SEPARATOR, "/")].append(row)
    return table, by_id


def _id_names(chosen: Mapping[str, str]) -> list[tuple[str, ...]]:
    return [names_for(role, chosen) + USUAL_NAMES[role] for role in ("dialogue", "turn")]


def _id_columns(table: Table, chosen: Mapping[str, str]) -> list[int]:
    pair = [column for names in _id_names(chosen) if (column := find_column(table, names)) is not None]
    return pair if len(pair) == 2 else [table.header.index("id")]


def read_feature_table(path: Path, manifest: Manifest, chosen: Mapping[str, str]) -> FeatureTable:
    """One row an utterance, or one for each step if a column such as `frame` orders them."""
    table, by_id = read_rows_by_id(path, chosen)
    id_columns = _id_columns(table, chosen)
    step = find_column(table, STEP_NAMES)

    reserved = {"id", *STEP_NAMES, *LABEL_NAMES, *map(column_name, chosen.values())}
    # An onset or a count of subjects may be a measure. A label table's speaker column is among those chosen.
    reserved.update(*(usual for role, usual in USUAL_NAMES.items() if role not in ("start", "end", "speaker")))
    # A first column with no name is the row number that pandas and R write.
    others = [
        i for i, name in enumerate(table.header) if name and name != "unnamed:_0" and i not in [*id_columns, step]
    ]
    values = [i for i in others if table.header[i] not in reserved and table.has_numbers(i)]
    if not values:
        raise SentifuseError(f"{path} has no feature columns. Add a column of numbers beside the ids.")

    joined = match_names([utterance.id for utterance in manifest], by_id, path)
    if not joined:
        raise SentifuseError(
            f"{path} shares no id with the label table: it has {next(iter(by_id))}, where the labels have "
            f"{manifest.utterances[0].id}. Write the ids alike in both."
        )
    return FeatureTable(
        columns=[table.header[i] for i in values],
        left_out=[table.header[i] for i in others if i not in values and table.header[i] != "id"],
        rows={id_: _steps(table, name, by_id[name], step, values) for id_, name in joined.items()},
    )


def _steps(table: Table, id_: str, rows: list[Row], step: int | None, values: list[int]) -> Steps:
    if step is not None:
        for row in rows:
            if math.isnan(table.number(row, step)):
                raise table.error(row, f"'{table.header[step]}' is empty. Fill it in, or remove the row.")
        rows = sorted(rows, key=lambda row: table.number(row, step))
    elif len(rows) > 1:
        raise table.error(
            rows[1], f"{id_} is also on line {rows[0].line}. Remove one, or add a 'frame' column for a sequence."
        )
    numbers = [[table.number(row, column) for column in values] for row in rows]
    return [[value if math.isfinite(value) else math.nan for value in row] for row in numbers]
