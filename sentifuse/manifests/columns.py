"""Which column of a table plays which role."""

from collections.abc import Mapping

from sentifuse.errors import SentifuseError, suggest
from sentifuse.manifests.tables import Table, column_name

# Where a table has several of a role's names, the first listed wins.
USUAL_NAMES = {
    "dialogue": ("video_id", "dialogue_id", "dialogue", "dialog_id", "dialog", "conversation_id", "conversation"),
    "turn": ("clip_id", "turn", "turn_id", "utterance_id", "segment_id"),
    "text": ("text", "transcript", "transcription", "utterance", "sentence"),
    "label": ("label", "sentiment", "score"),
    "split": ("mode", "split", "partition", "subset", "set"),
    "media": ("media", "file", "filename", "file_name", "path", "file_path", "clip", "video", "audio", "recording"),
    "start": ("start", "start_time", "starttime", "begin", "onset"),
    "end": ("end", "end_time", "endtime", "stop", "offset"),
    "speaker": tuple(
        person + suffix for person in ("participant", "speaker", "actor", "subject") for suffix in ("_id", "id", "")
    ),
    # These are used only when asked for.
    "channel": (),
    "side": (),
}


def names_for(role: str, chosen: Mapping[str, str]) -> tuple[str, ...]:
    """A role that is chosen to have the name '' has no column."""
    return tuple(filter(None, [column_name(chosen[role])])) if role in chosen else USUAL_NAMES[role]


def check_roles(chosen: Mapping[str, str]) -> None:
    for role in chosen:
        if role not in USUAL_NAMES:
            raise SentifuseError(f"'{role}' is not a column role. {suggest(role, USUAL_NAMES)}")


def find_column(table: Table, names: tuple[str, ...]) -> int | None:
    """The position of the first of `names` that the table has."""
    for name in names:
        if table.header.count(name) > 1:
            raise SentifuseError(f"{table.path} has two columns named '{name}'. Remove or rename one.")
        if name in table.header:
            return table.header.index(name)
    return None


def find_roles(table: Table, chosen: Mapping[str, str]) -> dict[str, int]:
    """The position of each role's column: the one that the user chose, or one with a usual name."""
    roles: dict[str, int] = {}
    for role, name in chosen.items():
        if not name:
            continue
        if (column := find_column(table, names_for(role, chosen))) is None:
            raise SentifuseError(f"{table.path} has no column '{name}'. {suggest(name, table.header)}")
        roles[role] = column
    taken = {table.header[column] for column in roles.values()}
    for role, names in USUAL_NAMES.items():
        if role not in chosen and (column := find_column(table, tuple(n for n in names if n not in taken))) is not None:
            roles[role] = column
    if not {"dialogue", "media"} & roles.keys() and "id" in table.header and "id" not in taken:
        roles["dialogue"] = table.header.index("id")
    return roles
