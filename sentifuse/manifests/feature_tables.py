"""Ready-made features in a table, joined to a manifest by whatever names its rows: ids, or the clips' files."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from sentifuse.errors import SentifuseError
from sentifuse.manifests.columns import USUAL_NAMES, chosen_names, find_column, key_of, names_for
from sentifuse.manifests.formats.parsing import Stream
from sentifuse.manifests.formats.reader import stream_table
from sentifuse.manifests.formats.tables import Row, Table, column_name, is_number
from sentifuse.manifests.ids import MMSA_SEPARATOR, match_names
from sentifuse.manifests.media import FLAT_NAMES, without_media_suffix
from sentifuse.manifests.splits import split_called
from sentifuse.manifests.utterances import Manifest, Utterance

STEP_NAMES = ("frame", "step", "time", "timestamp")
OPENSMILE_STEPS = ("frametime", "frameindex")
# What a table merged with the labels brings along. Training on these would give the answer away.
LABEL_NAMES = ("label_t", "label_a", "label_v", "annotation")
MEASURES_TOO = ("start", "end", "duration", "speaker")  # roles whose names may as well be those of features
NEEDS = "A feature table needs the columns video_id and clip_id, or one named id, or one with the clips' file names."
WORD, INFINITE = math.inf, -math.inf  # stand for such cells while a table is read

Steps = NDArray[np.float64]  # (steps, columns)


@dataclass(frozen=True)
class FeatureTable:
    columns: list[str]
    left_out: list[str]  # columns of words, and those that belong to a label table
    rows: dict[str, Steps]  # by utterance id; NaN where a cell is empty
    joined_by: str = ""


@dataclass(frozen=True)
class Key:
    """One way to name a table's rows."""

    columns: list[int]
    names: list[str]  # of each row, or '' where a cell is empty
    by_file: bool = False


class TableKeys:
    """The ways in which a feature table names its rows, and the one that fits a corpus."""

    def __init__(self, table: Table, chosen: Mapping[str, str]) -> None:
        self.table, self.lines = table, list[int]()

        def columns_of(role: str, *more: str) -> list[int]:
            if len(several := chosen_names(table, chosen, role)) > 1 and set(several) <= set(table.header):
                return list(map(table.header.index, several))
            column = find_column(table, (*names_for(role, chosen), *USUAL_NAMES[role], *more))
            return [] if column is None else [column]

        self._columns = {role: columns_of(role) for role in ("dialogue", "turn", "split")}
        self._columns |= {
            "media": columns_of("media", "name"),
            "id": [table.header.index("id")] if "id" in table.header else [],
        }
        self._cells: dict[str, list[str]] = {role: [] for role, columns in self._columns.items() if columns}

    def note(self, row: Row) -> None:
        self.lines.append(row.line)
        for role, cells in self._cells.items():
            cells.append(key_of(row, self._columns[role], role).replace(MMSA_SEPARATOR, "/"))

    def join(self, utterances: Sequence[Utterance]) -> tuple[Key, dict[str, str]]:
        """The key that matches the most utterances, and each utterance's name in it. Whole ids come first."""
        best: tuple[Key, dict[str, str]] | None = None
        for key in self._keys():
            for aliases in _aliases(utterances):
                matched = match_names(set(aliases.values()), set(key.names) - {""}, self.table.path)
                joined = {id_: matched[alias] for id_, alias in aliases.items() if alias in matched}
                if best is None and joined and not key.by_file:
                    return key, joined
                best = (key, joined) if best is None or len(joined) > len(best[1]) else best
        assert best is not None
        return best

    def _keys(self) -> Iterator[Key]:
        for roles in (("dialogue", "turn"), ("split", "dialogue", "turn"), ("id",), ("media",), ("dialogue",)):
            if not self._cells.keys() >= set(roles) or (roles == ("dialogue",) and "turn" in self._cells):
                continue
            columns = [column for role in roles for column in self._columns[role]]
            parts = [[split_called(c) or c for c in self._cells[r]] if r == "split" else self._cells[r] for r in roles]
            names = ["/".join(cells) if all(cells) else "" for cells in zip(*parts, strict=True)]
            if roles != ("media",):
                yield Key(columns, names)
                continue
            paths = [without_media_suffix(name.strip("'").replace("\\", "/")).split("/") for name in names]
            for depth in range(max(map(len, paths), default=1), 0, -1):  # a tool may have written its own folders
                if len(set(ends := ["/".join(path[-depth:]) for path in paths])) == len(set(map(tuple, paths))):
                    yield Key(columns, ends, by_file=True)


def _aliases(utterances: Sequence[Utterance]) -> Iterator[dict[str, str]]:
    """Yield each way to name the utterances, as id to name. A way that gives two the same name is skipped."""
    yield {u.id: u.id for u in utterances}
    turns = Counter(u.dialogue for u in utterances)
    files = Counter((u.media, u.start, u.end) for u in utterances if u.media)
    uses = Counter(media for media, _, _ in files)
    own_files = {u.id: without_media_suffix(u.media) for u in utterances if uses[u.media] == 1}
    yield own_files
    if len(set((ends := {i: PurePosixPath(name).name for i, name in own_files.items()}).values())) == len(
        set(own_files.values())
    ):
        yield ends
    for aliases in (
        {u.id: u.name for u in utterances if u.name},
        {u.id: u.dialogue for u in utterances if turns[u.dialogue] == 1},
        {u.id: without_media_suffix(u.turn) for u in utterances if not u.turn.isdecimal()},
        *({u.id: pattern.format(dialogue=u.dialogue, turn=u.turn) for u in utterances} for pattern in FLAT_NAMES),
    ):
        if len(set(aliases.values())) == len(aliases):
            yield aliases


def open_feature_table(path: Path, chosen: Mapping[str, str]) -> Stream:
    names = {"id", "name"}.union(*(names_for(role, chosen) + USUAL_NAMES[role] for role in ("dialogue", "media")))
    several = {name for role in ("dialogue", "media") for name in chosen_names(None, chosen, role)}

    def is_header(header: list[str]) -> bool:
        return len(header) > 1 and (not names.isdisjoint(header) or (bool(several) and several <= set(header)))

    return stream_table(path, is_header, NEEDS)


def read_feature_table(path: Path, manifest: Manifest, chosen: Mapping[str, str]) -> FeatureTable:
    """Read a feature table. It has a row for each utterance, or for each step if a column such as `frame` is there."""
    table, rows = open_feature_table(path, chosen)
    keys, numbers, with_numbers = TableKeys(table, chosen), [], np.zeros(len(table.header), bool)
    for row in rows:
        keys.note(row)
        numbers.append(values := np.array([_number(table, row, column) for column in range(len(row.cells))]))
        with_numbers |= values < WORD
        for column in np.flatnonzero((values == WORD) & ~with_numbers):
            with_numbers[column] = is_number(row.cells[column])
    if not numbers:
        raise SentifuseError(f"{path} has no rows below its header. Add one for each utterance.")

    key, joined = keys.join(manifest.utterances)
    step_names = STEP_NAMES + (OPENSMILE_STEPS if key.by_file else ())
    step = find_column(table, step_names)
    reserved = {"id", *step_names, *LABEL_NAMES, *(n for role in chosen for n in chosen_names(table, chosen, role))}
    reserved.update(column_name(name) for t in manifest.targets for name in (*t.columns, *t.streams.values()))
    reserved.update(*(usual for role, usual in USUAL_NAMES.items() if role not in MEASURES_TOO))
    # A first column with no name is the row number that pandas and R write.
    others = [i for i, n in enumerate(table.header) if n and n != "unnamed:_0" and i not in [*key.columns, step]]
    columns = [i for i in others if table.header[i] not in reserved and with_numbers[i]]
    if not columns:
        raise SentifuseError(f"{path} has no feature columns. Add a column of numbers beside the ids.")
    if "" in key.names:
        raise table.error(Row(keys.lines[key.names.index("")], []), "the id is empty. Fill it in, or remove the row.")
    if not joined:
        raise SentifuseError(
            f"{path} shares no id with the label table: it has {key.names[0]}, where the labels have "
            f"{manifest.utterances[0].id}. Write the ids alike in both."
        )
    by_name = defaultdict(list)
    for number, name in enumerate(key.names):
        by_name[name].append(number)

    def steps_of(name: str) -> Steps:
        own, lines = np.stack([numbers[n] for n in by_name[name]]), [keys.lines[n] for n in by_name[name]]
        if step is None and len(own) > 1:
            remedy = "Remove one, or add a 'frame' column for a sequence."
            raise table.error(Row(lines[1], []), f"{name} is also on line {lines[0]}. {remedy}")
        read = columns if step is None else [step, *columns]
        for place, column in np.argwhere(own[:, read] == WORD)[:1]:  # read again, for the error that names the cell
            table.number(next(r for r in open_feature_table(path, chosen)[1] if r.line == lines[place]), read[column])
        if step is not None:
            for place in np.flatnonzero(np.isnan(own[:, step]))[:1]:
                remedy = "Fill it in, or remove the row."
                raise table.error(Row(lines[place], []), f"'{table.header[step]}' is empty. {remedy}")
            own = own[np.argsort(own[:, step], kind="stable")]
        return np.where(np.isfinite(own[:, columns]), own[:, columns], np.nan)

    kept = set(columns)
    return FeatureTable(
        columns=[table.header[i] for i in columns],
        left_out=[table.header[i] for i in others if i not in kept and table.header[i] != "id"],
        rows={u.id: steps_of(joined[u.id]) for u in manifest if u.id in joined},
        joined_by=" and ".join(table.titles[column] for column in key.columns),
    )


def _number(table: Table, row: Row, column: int) -> float:
    try:
        value = table.number(row, column)
    except SentifuseError:
        return WORD
    return INFINITE if math.isinf(value) else value
