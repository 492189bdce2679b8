"""data/withdrawn.csv: who has been withdrawn, as hashes. It only grows, so git's merges can't undo a line of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from sentifuse.files import digest, write_file
from sentifuse.manifests.ids import natural_key
from sentifuse.manifests.media import without_media_suffix
from sentifuse.manifests.reader import read_table
from sentifuse.manifests.tables import format_csv
from sentifuse.manifests.utterances import Utterance
from sentifuse.workspace.paths import Workspace

Entry = tuple[str, str]  # a kind, and a hash

PEOPLE = ("speaker", "dialogue")  # what can be withdrawn
KINDS = (*PEOPLE, "utterance", "clip")  # the last two were theirs, and are found by these once their rows are gone
HEADER = ["kind", "hash"]


def entry(kind: str, name: str) -> Entry:
    """A name counts with or without its leading zeros, and a speaker's in any letter case."""
    # With a letter first, or a spreadsheet could take the hash for a number.
    return kind, "h" + digest([kind, natural_key(name.casefold() if kind == "speaker" else name)])


@dataclass(frozen=True)
class Withdrawals:
    entries: frozenset[Entry] = frozenset()

    @classmethod
    def read(cls, workspace: Workspace) -> "Withdrawals":
        if not workspace.withdrawn.exists():
            return cls()
        needs = "`sentifuse withdraw` wrote it with the columns kind and hash. Restore it from git."
        table = read_table(workspace.withdrawn, lambda header: header[:2] == HEADER, needs, may_be_empty=True)
        for row in table.rows:
            if row.cells[0].casefold() not in KINDS or len(row.cells[1]) != len(entry("clip", "")[1]):
                raise table.error(row, "`sentifuse withdraw` did not write this line. Remove it, and run that command.")
        return cls(frozenset((row.cells[0].casefold(), row.cells[1].casefold()) for row in table.rows))

    def add(self, workspace: Workspace, more: Iterable[Entry]) -> "Withdrawals":
        if (entries := self.entries.union(more)) != self.entries:
            write_file(workspace.withdrawn, format_csv(HEADER, sorted(entries)))
        return Withdrawals(entries)

    @cached_property
    def mark(self) -> str:
        """What an output carries if it was made after all of these. Empty if there are none."""
        people = sorted(entry for entry in self.entries if entry[0] in PEOPLE)
        return digest(people) if people else ""

    def holds(self, kind: str, name: str) -> bool:
        return bool(self.entries and name) and entry(kind, name) in self.entries

    def holds_clip(self, name: str) -> bool:
        """`name` is a file's path from the media folder. It is noted without its suffix, so every form of it counts."""
        return self.holds("clip", without_media_suffix(name))

    def covers(self, utterance: Utterance) -> bool:
        return self.holds("speaker", utterance.speaker) or self.holds("dialogue", utterance.dialogue)
