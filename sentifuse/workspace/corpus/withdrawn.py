"""The register of withdrawals, data/withdrawn.csv. It holds hashes, and only grows, so no merge can undo a line."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from sentifuse.files import digest, write_file
from sentifuse.manifests.formats.reader import read_table
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.manifests.ids import natural_key
from sentifuse.manifests.media import without_media_suffix
from sentifuse.manifests.utterances import Utterance
from sentifuse.workspace.paths import Workspace

Entry = tuple[str, str]  # a kind, and a hash

PEOPLE = ("speaker", "dialogue")  # what can be withdrawn
KINDS = (*PEOPLE, "utterance", "clip")  # the last two were theirs, and are found by these once their rows are gone
HEADER = ["kind", "hash"]


def entry(kind: str, name: str) -> Entry:
    """Hash a name for the register. Leading zeros are ignored, and so is the letter case of a speaker."""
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
        """A hash of all withdrawals, which outputs carry to show that they were made afterwards.

        Empty if there are none.
        """
        people = sorted(entry for entry in self.entries if entry[0] in PEOPLE)
        return digest(people) if people else ""

    def holds(self, kind: str, name: str) -> bool:
        return bool(self.entries and name) and entry(kind, name) in self.entries

    def holds_clip(self, name: str) -> bool:
        """Whether this clip was withdrawn, in any format. `name` is its path from the media folder."""
        return self.holds("clip", without_media_suffix(name))

    def covers(self, utterance: Utterance) -> bool:
        return self.holds("speaker", utterance.speaker) or self.holds("dialogue", utterance.dialogue)
