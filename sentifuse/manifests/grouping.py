"""Groups of rows that are not independent. A drawn split, a fold and a bootstrap sample each take a group whole.

A tie is something that rows can share: a speaker, a dialogue, a clip or a text. Rows that any chosen tie joins,
directly or through other rows, are one group.
"""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sentifuse.files import digest
from sentifuse.manifests.formats.reader import read_table
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.manifests.ids import natural_key, without_zeros
from sentifuse.manifests.splits import Splitter
from sentifuse.manifests.utterances import Utterance

Tie = Literal["speaker", "dialogue", "clip", "text"]

GROUPS_FILE = "split_groups.csv"  # beside the label table
LONG_SENTENCE = 30  # characters. Within dialogues, shorter ones such as "Yeah, I know." repeat by chance


def tie_values(utterances: Sequence[Utterance], tie: Tie) -> list[Hashable]:
    """Each row's value for this tie, or None if it has none. Text ties only the rows that name no clip."""
    if tie == "speaker":
        return [natural_key(u.speaker.casefold()) if u.speaker else None for u in utterances]
    if tie == "clip":
        return [(posixpath.normpath(u.media), u.start, u.end) if u.media else None for u in utterances]
    if tie == "dialogue":
        return [u.dialogue for u in utterances]
    turns = Counter(u.dialogue for u in utterances)
    return [
        u.text.casefold()
        if u.text and not u.media and (turns[u.dialogue] == 1 or len(u.text) >= LONG_SENTENCE)
        else None
        for u in utterances
    ]


def own_name(utterance: Utterance, role: str) -> str:
    """A row's speaker, dialogue or text, normalised so that stripping leading zeros does not change its split."""
    return without_zeros(unicodedata.normalize("NFC", getattr(utterance, role) or utterance.dialogue))


class Groups:
    """The groups of a corpus, with the names that their splits are drawn from.

    `recorded` gives the group name that each speaker or dialogue had at first, so rows keep their split when others
    join their group.
    """

    def __init__(
        self, utterances: Sequence[Utterance], ties: Sequence[Tie], role: str, recorded: Mapping[str, str]
    ) -> None:
        """`role` is the field that names a row: speaker, dialogue or text."""
        self.utterances, self.ties = utterances, ties
        self._own = [own_name(u, role) for u in utterances]
        self.members = _connected([self._own, *(tie_values(utterances, tie) for tie in ties)])
        self.names = [""] * len(utterances)
        for rows in self.members:
            own = {self._own[row] for row in rows}
            first = min({recorded[name] for name in own & recorded.keys()} or own, key=lambda n: (natural_key(n), n))
            for row in rows:
                self.names[row] = recorded.get(self._own[row], first)

    def to_record(self) -> dict[str, str]:
        """Each member's group name, to be saved. A group of several gets a hash, which outlives a withdrawn member."""
        record: dict[str, str] = {}
        for rows in self.members:
            own = {self._own[row] for row in rows}
            record |= dict.fromkeys(own, self.names[rows[0]] if len(own) == 1 else digest(self.names[rows[0]])[:12])
        return dict(sorted(record.items()))

    def splitter(self) -> Splitter:
        return Splitter(self.utterances, self.names)

    def find_leak(self, utterances: Sequence[Utterance], among: Iterable[int]) -> tuple[int, int] | None:
        """Find two rows among these that are in one group but in different splits."""
        chosen = set(among)
        members = ([row for row in rows if row in chosen] for rows in self.members)
        pairs = ((rows[0], row) for rows in members for row in rows)
        return next(((a, b) for a, b in pairs if utterances[a].split != utterances[b].split), None)

    def with_groups(self, utterances: Sequence[Utterance]) -> list[Utterance]:
        """Return the utterances with `group` set. It stays empty if the groups are just the dialogues."""
        dialogues = [{utterances[row].dialogue for row in rows} for rows in self.members]
        if sum(map(len, dialogues)) == len(dialogues) == len(set().union(*dialogues)):
            return list(utterances)
        marked = list(utterances)
        for rows in self.members:
            group = digest(min(self.names[row] for row in rows))[:12]
            for row in rows:
                marked[row] = replace(marked[row], group=group)
        return marked


def format_groups(role: str, record: Mapping[str, str]) -> str:
    return format_csv([role, "group"], record.items())


def read_groups(path: Path, role: str) -> dict[str, str]:
    """Read the saved group names. There are none if the file is absent, or was written for another role."""
    if not path.exists():
        return {}
    needs = "It needs the columns that `sentifuse init` gave it. Restore it from git."
    table = read_table(path, lambda header: header[1:2] == ["group"], needs, may_be_empty=True)
    return {row.cells[0]: row.cells[1] for row in table.rows} if table.header[0] == role else {}


def _connected(columns: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    """Find the sets of rows that are connected by equal values in any column, by union-find."""
    parents = list(range(len(columns[0])))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for column in columns:
        first: dict[Hashable, int] = {}
        for row, value in enumerate(column):
            if value is not None:
                parents[root(row)] = root(first.setdefault(value, row))
    members = defaultdict(list)
    for row in range(len(parents)):
        members[root(row)].append(row)
    return list(members.values())
