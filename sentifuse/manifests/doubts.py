"""Checking the columns' roles against their values. A column's name is only a hint.

Each doubt names its cause and the option that settles it. Naming a role's column, or that it has none, settles it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.tables import Row, Table, is_time
from sentifuse.manifests.ids import natural_key
from sentifuse.manifests.labels import LabelTable
from sentifuse.manifests.media import without_media_suffix
from sentifuse.manifests.splits import split_called
from sentifuse.manifests.utterances import Utterance

MISSING_CODES = {sign * code for sign in (1, -1) for code in (9, 77, 88, 98, 99, 777, 888, 998, 999, 9999, 99999)}
FEWEST_LABELS = 5  # beside such a code, for it to stand out from them
FEWEST_BLOCKS = 3  # between empty lines, for them to look like dialogues
IN_PARAMS = "In a workspace, set that under dataset.columns in params.yaml."


@dataclass(frozen=True)
class Doubt:
    cause: str
    remedy: str
    evident: Mapping[str, str] = field(default_factory=dict)  # the choice of columns that the values leave, if only one


def check_reading(labels: LabelTable) -> None:
    """Raise the first doubt about the table as an error."""
    for doubt in doubts_about(labels):
        raise SentifuseError(f"{doubt.cause}. {doubt.remedy}")


def doubts_about(labels: LabelTable) -> Iterator[Doubt]:
    for check in (_file_names_as_text, _unused_splits, _turns_without_dialogue, _files_taken_whole, _blank_lines):
        yield from check(labels)
    for target, table, rows in labels.ratings.sources:
        yield from _missing_codes(
            table, [(x, row) for row, own in zip(table.rows, rows, strict=True) for x in target.unbounded(own)]
        )


def _file_names_as_text(labels: LabelTable) -> Iterator[Doubt]:
    if "text" in labels.roles and "text" not in labels.chosen:
        cells = [cell for row in labels.table.rows if (cell := row.cells[labels.roles["text"]])]
        if 2 * sum(without_media_suffix(cell) != cell for cell in cells) > len(cells):
            cause = f"{labels.table.source}: the column '{labels.title('text')}' holds file names, not transcripts"
            yield Doubt(
                cause,
                f"Name the transcripts with --column text=NAME, or none with --column text= . {IN_PARAMS}",
                {"text": ""},
            )


def _unused_splits(labels: LabelTable) -> Iterator[Doubt]:
    if "split" in labels.roles or "split" in labels.chosen:
        return
    found = []
    for column in labels.unused_columns():
        splits = Counter(split_called(cell) for row in labels.table.rows if (cell := row.cells[column]))
        if "train" in splits and len(splits.keys() - {None}) > 1 and 2 * splits[None] < splits.total():
            found.append(labels.table.titles[column])
    if found:
        cause = f"{labels.table.source}: the column '{' and '.join(found)}' holds the names of splits"
        remedy = f"Use it with --column split={found[0]}, or draw new splits with --column split= . {IN_PARAMS}"
        yield Doubt(cause, remedy, {} if len(found) > 1 else {"split": found[0]})


def _turns_without_dialogue(labels: LabelTable) -> Iterator[Doubt]:
    utterances, rows = labels.utterances, labels.table.rows
    if "turn" not in labels.roles or "dialogue" in labels.chosen:
        return
    if len({u.dialogue for u in utterances}) < len({u.id for u in utterances}):
        return
    turns = [natural_key(u.turn) for u in utterances]
    goes_on = [
        (a, b) for (a, b), (first, second) in zip(pairwise(rows), pairwise(turns), strict=True) if first < second
    ]
    if "dialogue" in labels.roles and labels.title("dialogue").casefold() != "id":
        return
    if not 1 < len(set(turns)) <= 0.75 * len(turns):  # numbers that never repeat name rows, and are no turns
        return
    likely = [
        labels.table.titles[i] for i in labels.unused_columns() if all(a.cells[i] == b.cells[i] for a, b in goes_on)
    ]
    yield Doubt(
        f"{labels.table.source} has turns in '{labels.title('turn')}' but no dialogues, so no row would have context",
        f"Name their column, or several as one key, with --column dialogue={','.join(likely) or 'NAME'}. "
        f"If the rows are unrelated, say so with --column dialogue= . {IN_PARAMS}",
    )


def _files_taken_whole(labels: LabelTable) -> Iterator[Doubt]:
    """Doubt a table in which most rows share a file and give no times within it.

    Rows that differ only in their rater do not count. If only a few rows share a file, the audit lists them instead.
    """
    if {"start", "end"} <= labels.chosen.keys() or labels.chosen.get("start") == "":
        return
    whole = defaultdict(list)
    for u, row in zip(labels.utterances, labels.table.rows, strict=True):
        if u.media and u.start is None:
            whole[u.media, u.channel, u.side].append((u, row))

    def said(u: Utterance) -> str:
        return u.text or ("" if labels.has_raters else u.turn)

    shared = [pairs for pairs in whole.values() if len({said(u) for u, _ in pairs}) > 1]
    if 2 * sum(map(len, shared)) > sum(map(len, whole.values())):
        pairs, rows = shared[0], labels.table.rows
        times = [i for i in labels.unused_columns() if all(is_time(row.cells[i]) for row in rows)]
        differing = [labels.table.titles[i] for i in times if len({row.cells[i] for _, row in pairs}) > 1]
        likely = f" They may be in {', '.join(differing)}." if differing else ""
        (first, one), (_, another), *_ = pairs
        yield Doubt(
            f"{labels.table.source}, lines {one.line} and {another.line}: both take all of {first.media}",
            f"Name the columns of their times with --column start=NAME and --column end=NAME or duration=NAME."
            f"{likely} To take the file whole each time, give --column start= . {IN_PARAMS}",
        )


def _blank_lines(labels: LabelTable) -> Iterator[Doubt]:
    if not labels.is_numbered or "dialogue" in labels.chosen:
        return
    rows = labels.table.rows
    blocks = 1 + sum(
        a.source != b.source or b.line > a.line + 1 + "".join(a.cells).count("\n") for a, b in pairwise(rows)
    )
    sources = len({row.source for row in rows})
    fewest = FEWEST_BLOCKS if "speaker" in labels.roles else max(FEWEST_BLOCKS, len(rows) / 30)
    if blocks > sources and fewest <= blocks <= len(rows) / 2:
        yield Doubt(
            f"{labels.table.source} names no dialogues, but empty lines part its rows into {blocks} blocks",
            f"Add a column `dialogue`. If the rows are unrelated, say so with --column dialogue= . {IN_PARAMS}",
        )


def _missing_codes(table: Table, ratings: Sequence[tuple[float, Row]]) -> Iterator[Doubt]:
    if len(others := [value for value, _ in ratings if value not in MISSING_CODES]) < FEWEST_LABELS:
        return
    low, high = min(others), max(others)
    for value, row in ratings:
        if value in MISSING_CODES and max(low - value, value - high) >= high - low > 0:
            yield Doubt(
                str(
                    table.error(
                        row,
                        f"{value:g} looks like a code for a missing label, as the others are {low:g} to {high:g}",
                    )
                ),
                f"Empty those cells, or give `init` --missing {value:g}. "
                "If it is a real label, allow it with --range, or dataset.range in params.yaml.",
            )
            return
