"""The index of a feature: which row belongs to which utterance and context window."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import FORMAT_VERSION, DamagedFile
from sentifuse.files import check_format, write_file

# The last entry, which vouches for the bytes before it: a flipped bit in an id would give a row to another utterance.
TRAILER = ',\n "crc32": "{:08x}"\n}}\n'


@dataclass(frozen=True)
class Index:
    recipe: Recipe
    views: list[str]
    rows: dict[str, str]  # utterance id -> key
    joined: dict[int, dict[str, str]]  # window -> utterance id -> key of its preceding turns, encoded together
    missing: dict[str, str]  # utterance id -> why it has no row
    shards: dict[str, str] = field(default_factory=dict)  # file name -> checksum; none in a request for rows
    # These two are written only where they are set.
    withdrawn: str = ""  # a hash of the withdrawals that had been made: no shard holds a row of theirs
    reader: str = ""  # only in a request: the code that reads the content

    def all_keys(self) -> set[str]:
        return set(self.rows.values()).union(*(keys.values() for keys in self.joined.values()))

    def write(self, path: Path) -> None:
        write_file(path, self.as_bytes())

    def as_bytes(self) -> bytes:
        entries = {"format_version": FORMAT_VERSION, **vars(self), "recipe": asdict(self.recipe)}
        entries = {name: value for name, value in entries.items() if value != ""}
        body = json.dumps(entries, indent=1, ensure_ascii=False).removesuffix("\n}").encode()
        return body + TRAILER.format(zlib.crc32(body)).encode()

    @classmethod
    def read(cls, path: Path) -> "Index":
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> "Index":
        try:
            data = json.loads(content)
            check_format(path, data["format_version"], FORMAT_VERSION)
        except (ValueError, KeyError, TypeError):
            raise DamagedFile.at(path) from None
        length = len(TRAILER.format(0))
        if content[-length:] != TRAILER.format(zlib.crc32(content[:-length])).encode():
            raise DamagedFile.at(path)
        joined = {int(window): keys for window, keys in data["joined"].items()}
        entries = (data["views"], data["rows"], joined, data["missing"], data["shards"])
        return cls(Recipe(**data["recipe"]), *entries, data.get("withdrawn", ""), data.get("reader", ""))
