"""`sentifuse segment`: from recordings to a table of their utterances, ready for labels."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sentifuse.errors import SentifuseError, first_few
from sentifuse.files import digest, read_json, remove, write_file, write_json
from sentifuse.manifests.columns import USUAL_NAMES, find_roles
from sentifuse.manifests.formats.editor import append_rows, fill_cells
from sentifuse.manifests.formats.reader import read_table
from sentifuse.manifests.formats.tables import Table, format_csv
from sentifuse.manifests.labels import CHANNELS
from sentifuse.manifests.media import Clip, MediaFolder
from sentifuse.pipeline.media.decoding import tracks_of
from sentifuse.pipeline.media.speech_detection import Stretch, find_speech
from sentifuse.pipeline.settings import Unreadable
from sentifuse.pipeline.transcribing.segments import Segment, as_utterances, in_batches

SEPARATORS = {".csv": ",", ".tsv": "\t"}
HEADER = ("file", "start", "end", "text")
EACH = "each"
LISTED = 5


def segment_recordings(
    source: Path, output: Path, model: str, language: str | None, channel: str | None
) -> Iterator[str]:
    """Add each recording that the table lacks to it, and yield the lines to print. No row that it has is changed."""
    if output.suffix.lower() not in SEPARATORS:
        raise SentifuseError(f"--output {output}: name a file that ends in .csv or .tsv.")
    if channel not in (None, EACH, *CHANNELS):
        raise SentifuseError(f"'{channel}' is not a channel. Write each, mixed, left, right or a number from 1.")
    if not source.exists():
        raise SentifuseError(f"{source} does not exist. Name a recording, or a folder of them.")
    folder = MediaFolder(source if source.is_dir() else source.parent)
    if not (paths := folder.recordings() if source.is_dir() else [source]):
        raise SentifuseError(f"{source} holds no audio or video file. Name a recording, or a folder of them.")
    table = _read(output) if output.exists() else None
    listed = {row.cells[find_roles(table, {})["media"]] for row in table.rows} if table else set()
    faults, by_channel = [], None if channel is None else channel == EACH
    for path in paths:
        if (name := path.relative_to(folder.root).as_posix()) in listed:
            yield f"{name}: in the table already"
            continue
        sound = path if "audio" in tracks_of(path) else folder.sound_beside(path) or path
        progress = output.with_name(f".{output.name}.{digest(name)}.json")
        try:
            stretches = find_speech(recording := Clip(sound, channel=CHANNELS.get(channel or "", 0)), by_channel)
            segments = _segments(recording, stretches, model, language, progress)
        except Unreadable as reason:
            faults.append(f"{path}: {reason}")
            continue
        if segments:
            _add(output, [_cells(name, one, by_channel is not False) for one in segments])
        remove(progress)
        yield f"{name}: {_summary(segments, bool(model))}{_left_out(stretches, segments)}"
    if faults:
        raise SentifuseError(
            "\n".join([*faults, "These are not in the table. Mend or remove them, and run this again."])
        )
    if not output.exists():
        raise SentifuseError(f"No speech was heard in {source}, so there is no table. Check --channel, or the sound.")
    yield f"Read {output} over, and add a column `label` now or later."
    yield "Next: " + shlex.join(["sentifuse", "init", "study", "--labels", str(output), "--media", str(folder.root)])


def _segments(
    recording: Clip, stretches: Sequence[Stretch], model: str, language: str | None, progress: Path
) -> list[Segment]:
    """Each batch is saved in `progress`, which counts only for the same file, stretches and settings."""
    stat = recording.path.stat()
    job = digest([stat.st_size, stat.st_mtime_ns, stretches, model, language])
    batches = (read_json(progress) if progress.exists() else {}).get(job, []) if model else []
    for batch in in_batches(recording, stretches, model, language, done=len(batches)):
        write_json(progress, {job: (batches := [*batches, batch])})
    return as_utterances([Segment(*one) for batch in batches for one in batch])


def _cells(name: str, segment: Segment, is_apart: bool) -> dict[str, str]:
    """A row by its roles. People on the same channel of two recordings are not taken for the same person."""
    cells = {"media": name, "start": f"{segment.start:.3f}", "end": f"{segment.end:.3f}", "text": segment.text}
    if segment.channel and is_apart:
        cells["speaker"] = f"{Path(name).with_suffix('').as_posix()}-{segment.channel}"
    return cells | ({"channel": str(segment.channel)} if segment.channel else {})


def _add(output: Path, rows: Sequence[dict[str, str]]) -> None:
    """The table is read again each time, since the user may have begun to label it."""
    if not output.exists():
        write_file(output, format_csv(HEADER, [], SEPARATORS[output.suffix.lower()]))
    for role, title in (("speaker", "speaker"), ("channel", USUAL_NAMES["channel"][0])):
        if role in rows[0] and role not in find_roles(table := _read(output), {}):
            fill_cells(table, title, len(table.titles), {})
    table = _read(output)
    roles = {column: role for role, column in find_roles(table, {}).items()}
    append_rows(table, [[row.get(roles.get(n, ""), "") for n in range(len(table.titles))] for row in rows])


def _read(output: Path) -> Table:
    needs = f"`segment` adds only to a table with the columns {', '.join(HEADER)}. Name another file."
    return read_table(output, lambda header: set(HEADER) <= set(header), needs, may_be_empty=True)


def _left_out(stretches: Sequence[Stretch], segments: Sequence[Segment]) -> str:
    """What the voice detector found, but Whisper heard no words in."""
    starts, ends, channels = np.array([one[:3] for one in segments]).reshape(-1, 3).T
    lost = [s for s in stretches if not ((starts < s.end) & (ends > s.start) & (channels == s.channel)).any()]
    times = first_few([f"{one.start:.0f} s" for one in lost], LISTED)
    return f". Sounds with no words are left out: {len(lost)}, at {times}" if lost else ""


def _summary(segments: Sequence[Segment], is_transcribed: bool) -> str:
    if not segments:
        return "no speech was heard"
    parts = [
        f"{len(segments)} utterances",
        f"{sum(one.end - one.start for one in segments) / 60:.1f} minutes of speech",
    ]
    if len(channels := sorted({one.channel for one in segments})) > 1:
        parts.append(f"a speaker on each of the channels {', '.join(map(str, channels))}")
    if is_transcribed and (empty := sum(not one.text for one in segments)):
        parts.append(f"{empty} with no transcript")
    return ", ".join(parts)
