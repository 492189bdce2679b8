"""Which column of a table plays which role."""

from collections.abc import Mapping, Sequence

from sentifuse.errors import SentifuseError, suggest
from sentifuse.manifests.formats.tables import Row, Table, column_name
from sentifuse.manifests.ids import plain_id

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
    "duration": ("duration", "dur"),  # with a start, where there is no end
    "speaker": tuple(
        person + suffix
        for person in ("participant", "speaker", "spkr", "actor", "subject")
        for suffix in ("_id", "id", "")
    ),
    "channel": ("speaker_channel",),  # as `segment` writes it. A plain `channel` may mean anything
    # These are used only when asked for.
    "rater": (),
    "fold": (),
    "side": (),
}
RATER_NAMES = ("rater", "annotator", "coder", "judge", "labeller", "labeler", "evaluator", "worker")
KEYS = ("dialogue", "turn", "speaker", "media")  # the roles that several columns can make up, as one key


def names_for(role: str, chosen: Mapping[str, str]) -> tuple[str, ...]:
    """The column names to look for in this role. There are none if the user set the role to ''."""
    return tuple(filter(None, [column_name(chosen[role])])) if role in chosen else USUAL_NAMES[role]


def chosen_names(table: Table | None, chosen: Mapping[str, str], role: str) -> list[str]:
    """The columns that the user named for a role. Commas separate several, unless a column has that exact name."""
    if table and (whole := column_name(chosen.get(role, ""))) in table.header and whole:
        return [whole]
    return list(filter(None, map(column_name, chosen.get(role, "").split(","))))


def key_of(row: Row, columns: Sequence[int], role: str) -> str:
    """Join the cells of several columns into one id or path. The result is empty if any cell is."""
    cells = [
        row.cells[column] if role == "media" and len(columns) == 1 else plain_id(row.cells[column])
        for column in columns
    ]
    return ("/" if role == "media" else "_").join(cells) if all(cells) else ""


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


def _chosen_columns(table: Table, chosen: Mapping[str, str]) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for role in chosen:
        if len(names := chosen_names(table, chosen, role)) > 1 and role not in (*KEYS, "label"):
            raise SentifuseError(f"{role} can be only one column, not {chosen[role]}. Choose one.")
        if names:
            columns[role] = named_columns(table, names)
    return columns


def role_columns(table: Table, roles: Mapping[str, int], chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """Every column of each role that `find_roles` gave, since a key or a label may be made of several."""
    named = _chosen_columns(table, chosen)
    return {role: named.get(role, [column]) for role, column in roles.items()}


def named_columns(table: Table, names: Sequence[str]) -> list[int]:
    """The positions of these columns, which the table must have."""
    columns = []
    for name in map(column_name, names):
        if (column := find_column(table, (name,))) is None:
            raise SentifuseError(f"{table.path} has no column '{name}'. {suggest(name, table.header)}")
        columns.append(column)
    return columns


def find_roles(table: Table, chosen: Mapping[str, str]) -> dict[str, int]:
    """The position of each role's column: the first that the user chose, or else one with a usual name."""
    named = _chosen_columns(table, chosen)
    roles = {role: columns[0] for role, columns in named.items()}
    taken = {table.header[column] for columns in named.values() for column in columns}
    for role, names in USUAL_NAMES.items():
        if role not in chosen and (column := find_column(table, tuple(n for n in names if n not in taken))) is not None:
            roles[role] = column
    if "end" in roles and "duration" in roles:
        del roles["end" if "duration" in named and "end" not in named else "duration"]
    if chosen.get("end") == "" and "duration" not in named:
        roles.pop("duration", None)
    if "start" not in roles or not {"end", "duration"} & roles.keys():
        if named.keys() & {"start", "end", "duration"} and all(chosen.get(role) != "" for role in ("start", "end")):
            raise SentifuseError(
                f"{table.path} needs both a start and an end or a duration. Name the other column too."
            )
        roles = {role: column for role, column in roles.items() if role not in ("start", "end", "duration")}
    if not {"dialogue", "media"} & roles.keys() and "id" in table.header and "id" not in taken:
        roles["dialogue"] = table.header.index("id")
    return roles


def rater_column(table: Table, chosen: Mapping[str, str]) -> int | None:
    """The column that says who rated a row: the one that the user has named, or one with a usual name."""
    if "rater" in chosen:
        return find_column(table, names_for("rater", chosen))
    return next((i for i, name in enumerate(table.header) if name.removesuffix("id").rstrip("_") in RATER_NAMES), None)
