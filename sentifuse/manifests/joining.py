"""Joining label tables, such as one for each split, into one."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from sentifuse.errors import SentifuseError
from sentifuse.manifests.columns import find_roles, key_of, role_columns
from sentifuse.manifests.formats.tables import Row, Table, is_transcript
from sentifuse.manifests.ids import plain_id
from sentifuse.manifests.splits import split_named_in


def join_tables(tables: Sequence[Table], chosen: Mapping[str, str]) -> Table:
    """Stack tables, matching columns by role or else by name.

    A table with no split column is named after its split, unless each is the transcript of a recording.
    """
    if len(tables) == 1:
        return tables[0]
    roles = [find_roles(table, chosen) for table in tables]
    by_split = not all(is_transcript(table.path) for table in tables)
    splits = [split_named_in(t.sheet) or split_named_in(t.path.stem) if by_split else None for t in tables]
    restart = by_split and any(
        _starts_again(*pair)
        for pair in combinations((_ids(t, r, chosen) for t, r in zip(tables, roles, strict=True)), 2)
    )
    titles: dict[str, str] = {}  # by role, or by name for a column with none
    rows = []
    for table, own, split in zip(tables, roles, splits, strict=True):
        if by_split and not split and "split" not in own:
            raise SentifuseError(
                f"{table.source} has no split column, and its name gives no split. "
                "Put train, valid or test in its name, or keep it out."
            )
        keys = {i: f"column {name}" for i, name in enumerate(table.header) if name} | {i: r for r, i in own.items()}
        titles = titles | {key: table.titles[i] for i, key in keys.items() if key not in titles}
        if by_split:
            titles.setdefault("split", "split")
        for row in table.rows:
            cells = {"split": split or ""} | {key: row.cells[i] for i, key in keys.items()}
            if restart and cells.get("dialogue"):
                cells["dialogue"] = f"{split or cells['split']}/{plain_id(cells['dialogue'])}"
            rows.append((row.line, cells, table.source))
    joined = [Row(line, [cells.get(key, "") for key in titles], source) for line, cells, source in rows]
    return Table(tables[0].path, tables[0].separator, list(titles.values()), joined)


def _ids(table: Table, roles: Mapping[str, int], chosen: Mapping[str, str]) -> set[tuple[str, ...]]:
    columns = role_columns(table, roles, chosen)
    keys = [role for role in ("dialogue", "turn") if role in roles]
    return {tuple(key_of(row, columns[k], k) for k in keys) for row in table.rows} if "dialogue" in roles else set()


def _starts_again(first: set[tuple[str, ...]], second: set[tuple[str, ...]]) -> bool:
    """Whether most of one table's dialogues are numbers that the other uses for the same turns.

    A few such rows are duplicates. And a dialogue whose turns are spread over the tables is one dialogue.
    """
    clashing = {dialogue for dialogue, *_ in first & second if dialogue[-1:].isdigit()}
    return 2 * len(clashing) > min(len({dialogue for dialogue, *_ in ids}) for ids in (first, second))
