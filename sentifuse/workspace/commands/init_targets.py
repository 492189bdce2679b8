"""The targets of `sentifuse init`: from its options to their entries in params.yaml."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sentifuse.errors import SentifuseError
from sentifuse.manifests.columns import chosen_names, named_columns
from sentifuse.manifests.formats.tables import Table
from sentifuse.manifests.labels import LabelTable, read_label_table
from sentifuse.manifests.ratings import kind_of, read_target_table
from sentifuse.targets import KINDS
from sentifuse.targets.base import DEFAULT_NAME
from sentifuse.targets.score import Score
from sentifuse.workspace.config.params import NAME
from sentifuse.workspace.config.schema import lookup

TARGET_OPTION = re.compile(rf"({NAME.pattern})(?::(\w+))?=(.+)")


class TargetOption(NamedTuple):
    name: str
    kind: str | None
    columns: str  # as written, with commas between several

    @classmethod
    def parse(cls, option: str) -> "TargetOption":
        if not (match := TARGET_OPTION.fullmatch(option)):
            raise SentifuseError(
                f"--target {option}: write NAME=COLUMN or NAME:KIND=COLUMN, such as emotion:class=Emotion."
            )
        if kind := match[2] and match[2].lower():
            lookup(KINDS, kind, f"The kind in --target {option}")
        return cls(match[1], kind, match[3])

    def names(self, table: Table) -> list[str]:
        return chosen_names(table, {"label": self.columns}, "label")

    def count_in(self, table: Table) -> int:
        """How many of its columns the table has."""
        return len(set(self.names(table)) & set(table.header))

    def is_in(self, table: Table) -> bool:
        return set(self.names(table)) <= set(table.header)


def second_tables(
    paths: Sequence[Path], options: Sequence[TargetOption], roles: Mapping[str, str]
) -> dict[Path, Table]:
    """The tables after the first that hold a target which the first lacks. The others are further splits."""
    if len(paths) < 2 or not options:
        return {}
    first = read_label_table(paths[:1], roles)
    elsewhere, found = [option for option in options if not option.is_in(first)], {}
    for path in paths[1:] if elsewhere else ():
        table = read_target_table(path, roles)
        if any(option.count_in(table) for option in elsewhere):
            found[path] = table
    return found


def place_of(path: Path) -> str:
    """Where a second table is copied to in the workspace."""
    return f"data/targets/{path.stem}.csv"


def target_entries(labels: LabelTable, options: Sequence[TargetOption], second: Mapping[Path, Table]) -> dict[str, Any]:
    """The entries of dataset.targets. There are none if the role `label` is the only target, and a score."""
    if (not options or labels.chosen.get("label")) and "label" in labels.roles:
        options = [TargetOption(DEFAULT_NAME, None, labels.title("label")), *options]
    entries: dict[str, Any] = {}
    for option in options:
        if option.name in entries:
            raise SentifuseError(f"Two targets are called '{option.name}'. Give each its own name.")
        tables: dict[Path | None, Table] = dict([(None, labels.table), *second.items()])
        path = max(tables, key=lambda path: option.count_in(tables[path]))
        table = tables[path]
        columns = named_columns(table, option.names(table))
        entry = {
            "kind": option.kind or kind_of(table, columns).kind,
            "columns": [table.titles[i].strip() for i in columns],
        }
        entries[option.name] = entry | ({"table": place_of(path)} if path else {})
    is_plain = list(entries) == [DEFAULT_NAME] and entries[DEFAULT_NAME]["kind"] == Score.kind
    return {} if is_plain and "label" in labels.roles and options[0].columns == labels.title("label") else entries
