"""Reading a label table into a manifest."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath
from typing import Any

from sentifuse.errors import SentifuseError, first_few
from sentifuse.manifests.casing import normalise_case
from sentifuse.manifests.columns import (
    KEYS,
    USUAL_NAMES,
    check_roles,
    chosen_names,
    find_roles,
    key_of,
    named_columns,
    names_for,
    rater_column,
    role_columns,
)
from sentifuse.manifests.formats.reader import NoHeader, read_tables
from sentifuse.manifests.formats.tables import Row, Table
from sentifuse.manifests.grouping import GROUPS_FILE, Groups, Tie, read_groups
from sentifuse.manifests.ids import MMSA_SEPARATOR, plain_id, turn_at
from sentifuse.manifests.joining import join_tables
from sentifuse.manifests.order import in_time_order
from sentifuse.manifests.ratings import Ratings, kind_of, rated_utterances
from sentifuse.manifests.splits import Splitter, split_of
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.targets import KINDS
from sentifuse.targets.base import Target
from sentifuse.targets.score import Score

SUMMARY = re.compile(r"((grand )?totals?|sum|mean):?", re.IGNORECASE)
SPREADSHEET_ERROR = re.compile(r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|ERROR!|BEZUG!|WERT!)|Err:\d{3}")
ROUNDED_NUMBER = re.compile(r"\d([.,]\d{1,5})?E\+\d{2,3}")
NO_TEXT = ("nan", "NaN", "<NA>", "#N/A")  # what programs write for a cell with no value
LATEST_SECONDS = 1e15
LISTED = 20
CHANNELS = {"": 0, "mixed": 0, "left": 1, "l": 1, "right": 2, "r": 2} | {str(n): n for n in range(1, 65)}
SIDES = {"": "", "largest": "", "left": "left", "l": "left", "right": "right", "r": "right"}
# A word processor curls them, and encoders know the straight ones better.
PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")
NEEDS = (
    "A label table needs the column label, with text, video_id and clip_id, or file. "
    "Name other columns with --column ROLE=NAME, or under dataset.columns in params.yaml."
)


def read_labels(path: Path | str, columns: Mapping[str, str] | None = None, split_seed: int | None = None) -> Manifest:
    """Read a label table. `columns` and `split_seed` are as under `dataset` in params.yaml.

    If the table belongs to a workspace, it gets that workspace's `group_by` and its first target.
    """
    dataset = _dataset_of_workspace(Path(path).resolve())
    table = LabelTable.read([Path(path)], columns or {})
    own: dict[str, Any] = next(iter((dataset.get("targets") or {}).values()), {})
    if own and not own.get("table"):
        names = own.get("columns", ())
        target = KINDS[own.get("kind", Score.kind)](
            columns=(names,) if isinstance(names, str) else tuple(map(str, names))
        )
    else:
        target = kind_of(table.table, table.columns.get("label", []))()
    table.read_targets([target])
    if "split" not in table.roles and dataset.get("folds"):
        table.put_all_in_training()
    elif "split" not in table.roles and split_seed is None:  # any other seed would train on a workspace's test rows
        raise SentifuseError(
            f"{path} has no split column. Pass split_seed, as dataset.split_seed in params.yaml has it."
        )
    ties = None if split_seed is None else dataset.get("group_by")
    return table.manifest(split_seed, [ties] if isinstance(ties, str) else ties)  # type: ignore[list-item]


def _dataset_of_workspace(labels: Path) -> dict[str, Any]:
    from ruamel.yaml import YAML  # here, since a bare GPU machine may lack it

    for params in filter(Path.is_file, (folder / "params.yaml" for folder in labels.parents)):
        match YAML(typ="safe", pure=True).load(params):
            case {"dataset": {"labels": str(name)} as dataset} if (params.parent / name).resolve() == labels:
                return dict(dataset)
    return {}


def read_label_table(paths: Sequence[Path], chosen: Mapping[str, str]) -> Table:
    """Read and join label tables. The header is the first line that names two roles, or else the text or the file."""
    check_roles(chosen)

    def is_header(names: list[str]) -> bool:
        wanted = (
            (*names_for(role, chosen), *chosen_names(None, chosen, role), *usual)
            for role, usual in USUAL_NAMES.items()
            if role != "duration"
        )
        found = (not set(names).isdisjoint(own) for own in wanted)
        return sum(found) >= 2

    def names_content(names: list[str]) -> bool:
        return not {*names_for("text", chosen), *names_for("media", chosen)}.isdisjoint(names)

    def tables_of(path: Path) -> list[Table]:
        try:
            return read_tables(path, is_header, NEEDS)
        except NoHeader:
            return read_tables(path, names_content, NEEDS)

    return join_tables([table for path in paths for table in tables_of(path)], chosen)


def clean_text(text: str) -> str:
    return normalise_case(" ".join(text.translate(PLAIN_QUOTES).split()))


class LabelTable:
    """A table's utterances, one for each row and in the rows' order. Their split is '' where the table gives none.

    They have no labels until `read_targets`. Where each rater has a row, an utterance occurs once for each.
    """

    def __init__(self, table: Table, chosen: Mapping[str, str]) -> None:
        self.table, self.chosen, self.roles = table, dict(chosen), find_roles(table, chosen)
        self.columns = role_columns(table, self.roles, chosen)
        if not {"dialogue", "media", "text"} & self.roles.keys():
            raise self._lacks("dialogue, media or text")
        if "split" not in self.roles and SUMMARY.fullmatch((last := table.rows[-1]).cells[0]):
            raise table.error(last, f"'{last.cells[0]}' looks like a summary of the rows above. Remove it.")
        self._turns: Counter[str] = Counter()
        self._whole_ids = "dialogue" in self.roles.keys() - chosen and table.header[self.roles["dialogue"]] == "id"
        self._files: dict[str, set[str]] = defaultdict(set)  # of each dialogue
        for row in table.rows if {"dialogue", "media", "start"} <= self.roles.keys() else ():
            self._files[self._cell(row, "dialogue")].add(self._cell(row, "media"))
        self._rated: dict[tuple[str, ...], tuple[str, str]] = {}  # the id of each content, where raters have rows
        self.ratings, self._target_columns = Ratings(), dict[str, list[int]]()
        self.utterances = [self._utterance(row) for row in table.rows]
        self._check_repeated_ids()
        by_time = in_time_order(self.utterances)
        self.utterances, self._is_by_time = by_time or self.utterances, by_time is not None

    @classmethod
    def read(cls, paths: Sequence[Path], chosen: Mapping[str, str]) -> "LabelTable":
        return cls(read_label_table(paths, chosen), chosen)

    def read_targets(self, targets: Sequence[Target], tables: Mapping[str, Table] | None = None) -> "LabelTable":
        """Give the utterances their labels, and return this table. `tables` holds each target's `table`."""
        self.ratings, self._target_columns = Ratings(), {}
        for target in targets:
            if target.table:
                table = (tables or {})[target.table]
                ids = rated_utterances(table, self.utterances, self.chosen)
            else:
                table, ids = self.table, [[u.id] for u in self.utterances]
            if not target.columns and (target.table or "label" not in self.roles):
                raise self._lacks("label")
            columns = named_columns(table, target.columns) if target.columns else self.columns["label"]
            self.ratings.add(target, table, columns, ids)
            self._target_columns[target.name] = (
                [] if target.table else [*columns, *named_columns(table, list(target.streams.values()))]
            )
        self.utterances = self.ratings.label(self.utterances)
        for utterance, row in zip(self.utterances, self.table.rows, strict=True):
            if utterance.is_labelled and not utterance.split and "split" in self.roles:
                split_of(self.table, row, self.roles["split"])  # which names the empty cell
        return self

    def put_all_in_training(self) -> None:
        """For a corpus that is only cross-validated, and so has no splits."""
        self.utterances = [replace(u, split="train") for u in self.utterances]

    def _check_repeated_ids(self) -> None:
        """Rows may share an id only if they are several raters' ratings of the same utterance."""
        first: dict[str, tuple[Utterance, Row]] = {}
        rated: dict[tuple[str, str], Row] = {}
        rater = rater_column(self.table, self.chosen)
        for utterance, row in zip(self.utterances, self.table.rows, strict=True):
            same, other = first.setdefault(utterance.id, (utterance, row))
            if rater is not None and same == utterance:
                other = rated.setdefault((utterance.id, row.cells[rater]), row)
            if other is not row:
                place = f"line {other.line}" + (f" of {other.source}" if other.source != row.source else "")
                remedy = "Remove or renumber one."
                if rater is not None and same != utterance:
                    differs = next(key for key, value in asdict(same).items() if value != getattr(utterance, key))
                    remedy = f"Its {differs} differs there, and each rater's row must have the same. Correct one."
                raise self.table.error(row, f"{utterance.id} is also on {place}. {remedy}")

    def leave_out(self, unwanted: Callable[[Utterance], bool]) -> None:
        """Drop some rows. The others keep their ids, even ids that come from counting rows."""
        kept = [pair for pair in zip(self.utterances, self.table.rows, strict=True) if not unwanted(pair[0])]
        self.utterances, self.table = [u for u, _ in kept], replace(self.table, rows=[row for _, row in kept])

    @property
    def is_numbered(self) -> bool:
        """Whether the rows have no ids, and are known only by their row numbers."""
        return not {"dialogue", "media"} & self.roles.keys()

    @property
    def has_raters(self) -> bool:
        return rater_column(self.table, self.chosen) is not None

    def title(self, role: str) -> str:
        return ",".join(self.table.titles[column].strip() for column in self.columns[role])

    def unused_columns(self) -> list[int]:
        used = {
            column for columns in (*self._used_roles().values(), *self._target_columns.values()) for column in columns
        }
        return [column for column, name in enumerate(self.table.header) if name and column not in used]

    def describe_columns(self) -> Iterator[str]:
        """Yield sentences that tell the user which column has which role, and how the turns are ordered."""
        titles = {role: self.title(role) for role in USUAL_NAMES if role in self._used_roles()}
        yield "Columns: " + "; ".join(f"{role} = {title}" for role, title in titles.items()) + "."
        yield from self.ratings.describe()
        if unused := [self.table.titles[column].strip() for column in self.unused_columns()]:
            yield f"Unused columns: {first_few(unused, LISTED)}."
        if len({u.dialogue for u in self.utterances}) == len({u.id for u in self.utterances}):
            yield "Each row is a dialogue of its own."
        elif self._is_by_time or (
            "turn" not in titles and "start" in titles and max(map(len, self._files.values()), default=1) == 1
        ):
            yield f"Turns are in the order of {titles['start']}."
        else:
            yield f"Turns are in the order of {titles.get('turn') or ('their ids' if self._whole_ids else 'the rows')}."

    def _used_roles(self) -> dict[str, list[int]]:
        """The column with the role `label` is not used if every target names its own."""
        uses_label = not self.ratings.targets or not all(target.columns for target in self.ratings.targets)
        return {role: columns for role, columns in self.columns.items() if role != "label" or uses_label}

    def name_role(self, ties: Sequence[Tie]) -> str:
        """The field that names a row's group, and so decides its drawn split."""
        return "speaker" if "speaker" in ties else "text" if self.is_numbered and "text" in ties else "dialogue"

    def groups(self, ties: Sequence[Tie], recorded: Mapping[str, str] | None = None) -> Groups:
        return Groups(self.utterances, ties, self.name_role(ties), recorded or {})

    def manifest(
        self,
        split_seed: int | None = None,
        group_by: Sequence[Tie] | None = None,
        recorded: Mapping[str, str] | None = None,
    ) -> Manifest:
        """Build the manifest, drawing any splits that the table lacks.

        With no `group_by`, splits are drawn by speaker if the user named that column, and otherwise by dialogue.
        `recorded` holds the groups' first names. By default they are read from the file beside the table.
        """
        if group_by is None:
            role = self.name_role(["speaker"] if self.chosen.get("speaker") else ["text"])
            names = [getattr(u, role) or u.dialogue for u in self.utterances]
            return self._merged(Splitter(self.utterances, names).split(split_seed))
        if "speaker" in group_by and "speaker" not in self.roles:
            raise SentifuseError(
                f"{self.table.source} has no speaker column, and dataset.group_by in params.yaml needs one. "
                "Name it under dataset.columns."
            )
        if recorded is None:
            recorded = read_groups(self.table.path.with_name(GROUPS_FILE), self.name_role(group_by))
        groups = self.groups(group_by, recorded)
        utterances = groups.splitter().split(split_seed)
        self._refuse_joined_groups(groups, utterances)
        return self._merged(groups.with_groups(utterances))

    def _merged(self, utterances: Sequence[Utterance]) -> Manifest:
        """One utterance for each id, however many raters have a row."""
        unique = {u.id: u for u in utterances}.values()
        return Manifest(unique, targets=self.ratings.targets or [Score()]).with_fitted_targets()

    def _refuse_joined_groups(self, groups: Groups, split: Sequence[Utterance]) -> None:
        """Stop if new rows connect two groups that were drawn for different splits, which would leak."""
        drawn = {given.split for given, u in zip(self.utterances, split, strict=True) if given.split != u.split}
        among = [row for row, u in enumerate(self.utterances) if u.split in drawn and u.is_labelled]
        if leak := groups.find_leak(split, among):
            first, second = leak
            raise self.table.error(
                self.table.rows[second],
                f"this row was drawn for {split[second].split} and line {self.table.rows[first].line} for "
                f"{split[first].split}, but newer rows join them by {' or '.join(groups.ties)}. Remove those rows, "
                f"take that tie out of dataset.group_by, or delete {GROUPS_FILE} to let the splits move.",
            )

    def _lacks(self, role: str) -> SentifuseError:
        return SentifuseError(f"{self.table.source} has no {role} column among {', '.join(self.table.header)}. {NEEDS}")

    def _cell(self, row: Row, role: str) -> str:
        for column in self.columns[role] if role in (*KEYS, "text") else ():
            if SPREADSHEET_ERROR.fullmatch(cell := row.cells[column]):
                cause = "took it for a formula"
            elif role != "text" and ROUNDED_NUMBER.fullmatch(cell):
                cause = "took it for a number, and rounded it"
            else:
                continue
            raise self.table.error(
                row,
                f"'{cell}' in column '{self.table.header[column]}' is what is left after a spreadsheet {cause}. "
                "Go back to the original file, and import that column as text.",
            )
        return key_of(row, self.columns[role], role) if role in KEYS else row.cells[self.roles[role]]

    def _utterance(self, row: Row) -> Utterance:
        cells = {role: self._cell(row, role) for role in self.roles}
        media, (start, end) = cells.get("media", "").replace("\\", "/"), self._times(row)
        utterance = Utterance(
            *self._rated_id(row, cells, media, start),
            split_of(self.table, row, self.roles["split"]) if cells.get("split") else "",
            None,
            "" if (text := cells.get("text", "")) in NO_TEXT else clean_text(text),
            media,
            plain_id(cells.get("speaker", "")),
            start,
            end,
            name=plain_id(row.cells[self.table.header.index("id")]) if "id" in self.table.header else "",
            fold=plain_id(cells.get("fold", "")),
        )
        for role, known, usual in (
            ("channel", CHANNELS, "left, right or a number from 1"),
            ("side", SIDES, "left or right"),
        ):
            if role in cells:
                if (value := known.get(plain_id(cells[role].casefold()))) is None:
                    raise self.table.error(row, f"'{cells[role]}' is not a {role}. Write {usual}, or leave it empty.")
                utterance = replace(utterance, **{role: value})  # type: ignore[arg-type]
        return utterance

    def _rated_id(self, row: Row, cells: Mapping[str, str], media: str, start: float | None) -> tuple[str, str]:
        """With a rater column that the user has named, rows with the same content are one utterance."""
        if "rater" not in cells:
            return self._id(row, cells, media, start)
        content = (*(cells.get(role, "") for role in ("dialogue", "turn", "speaker", "text")), media, str(start))
        if content not in self._rated:
            self._rated[content] = self._id(row, cells, media, start)
        return self._rated[content]

    def _id(self, row: Row, cells: Mapping[str, str], media: str, start: float | None) -> tuple[str, str]:
        """Return the row's dialogue and turn.

        With no dialogue column, each file is a dialogue. With no files either, each row is one. With no turn column,
        the turns of one recording are named by their start in milliseconds, and other turns are counted.
        """
        if "dialogue" in cells:
            dialogue = plain_id(cells["dialogue"])
        elif "media" in cells:
            dialogue = media.removesuffix(PurePosixPath(media).suffix)
        else:
            dialogue = str(len(self._turns) + 1)
        self._turns[dialogue] += 1
        if "turn" in cells:
            turn = plain_id(cells["turn"])
        elif self._whole_ids and "/" in dialogue.replace(MMSA_SEPARATOR, "/"):
            dialogue, _, turn = dialogue.replace(MMSA_SEPARATOR, "/").rpartition("/")
        elif start is not None and len(self._files.get(dialogue, ())) <= 1:
            turn = turn_at(start)
        else:
            turn = str(self._turns[dialogue]) if "dialogue" in cells else "1"
        if not dialogue or not turn:
            empty = self.roles.get("turn", 0) if dialogue else self.roles.get("dialogue", self.roles.get("media", 0))
            raise self.table.error(row, f"'{self.table.header[empty]}' is empty. Fill it in, or remove the row.")
        return dialogue, turn

    def _times(self, row: Row) -> tuple[float | None, float | None]:
        """Return the row's start and end. A negative start or an empty span is an error only once the row is cut."""
        if "start" not in self.roles:
            return None, None
        roles = ("start", "end" if "end" in self.roles else "duration")
        start, end = (self.table.seconds(row, self.roles[role]) for role in roles)
        if math.isnan(start) and math.isnan(end):
            return None, None
        end = round(start + end, 6) if "duration" in roles else end
        if not -LATEST_SECONDS < start <= end < LATEST_SECONDS:
            cells = " and ".join(f"'{row.cells[self.roles[role]]}'" for role in roles)
            raise self.table.error(
                row, f"{cells} give no stretch of time. Correct them, or ignore the times with --column start="
            )
        return start, end
