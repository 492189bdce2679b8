"""`sentifuse transcribe`: filling in a label table's empty transcripts, for the user to correct."""

import stat
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.manifests.formats.editor import fill_cells
from sentifuse.manifests.formats.tables import is_delimited
from sentifuse.manifests.labels import CHANNELS, LabelTable, read_label_table
from sentifuse.manifests.languages import language_of
from sentifuse.manifests.media import MediaFolder
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.settings import Unreadable
from sentifuse.pipeline.transcribing.clips import transcribe_clips
from sentifuse.workspace.config.editing import add_entry, edited, one_line
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.config.presets import fit_preset
from sentifuse.workspace.corpus.clips import locate_media
from sentifuse.workspace.corpus.corpus import Corpus, with_channel_and_side
from sentifuse.workspace.corpus.recordings import describe_files, find_recordings
from sentifuse.workspace.paths import Workspace

SAVE_SECONDS = 15
LISTED = 10


def transcribe_workspace(workspace: Workspace, model: str, language: str | None) -> list[str]:
    dataset = read_params(workspace.params).dataset
    if not dataset.media:
        raise SentifuseError("This workspace has no clips to transcribe. Set dataset.media in params.yaml.")
    if not is_delimited(path := workspace.find(dataset.labels)):
        raise SentifuseError(
            f"Only a CSV or TSV table can be filled in. Save {path} as one, and name it in params.yaml."
        )
    media = locate_media(workspace, dataset.media)
    notes = transcribe_table(path, media, dataset.columns, model, language, dataset.channel)
    return [*notes, *_add_text(workspace, language)]


def transcribe_table(
    path: Path,
    media: Path,
    columns: Mapping[str, str],
    model: str,
    language: str | None,
    channel: int | str = "mixed",
) -> list[str]:
    """Fill in a CSV or TSV table in place, or any other as a new CSV beside it. Return the lines to print."""
    if str(channel) not in CHANNELS:
        raise SentifuseError(f"'{channel}' is not a channel. Write left, right or a number from 1.")
    target = path if is_delimited(path) else path.with_suffix(".transcribed.csv")
    if not target.exists():
        write_file(target, read_label_table([path], columns).as_csv(), path.stat().st_mode | stat.S_IWUSR)
    everyone = with_channel_and_side(
        Manifest({u.id: u for u in LabelTable.read([target], columns).utterances}.values()), channel, "largest"
    )
    empty = [u for u in everyone if not u.text]
    with tempfile.TemporaryDirectory() as memos:
        recordings = find_recordings(
            folder := MediaFolder(media), everyone.utterances, partial(describe_files, Path(memos))
        )
    found = {id_: recording.audio.clip for id_, recording in recordings.items()}
    if not found:
        raise SentifuseError(f"{folder.nothing_found(everyone)} Or name another folder of clips.")

    unsaved: dict[str, str] = {}
    reasons, saved_at = {u.id: "no clip found" for u in empty if u.id not in found}, time.monotonic()
    clips = {u.id: found[u.id] for u in empty if u.id in found}
    try:
        for results in transcribe_clips(clips, model, language):
            unsaved |= {id_: text for id_, text in results.items() if isinstance(text, str)}
            reasons |= {id_: str(text) for id_, text in results.items() if isinstance(text, Unreadable)}
            if time.monotonic() - saved_at > SAVE_SECONDS:
                _save(target, columns, unsaved)
                unsaved, saved_at = {}, time.monotonic()
    finally:
        _save(target, columns, unsaved)
    notes = [f"  {id_} stays empty: {reason}" for id_, reason in list(reasons.items())[:LISTED]]
    done = len(empty) - len(reasons)
    counts = f"{done} transcribed, {len(everyone) - len(empty)} kept, {len(reasons)} still empty"
    advice = f" Read the new ones over: they are {model}'s guesses." if done else ""
    return [*notes, f"{target}: {counts}.{advice}"]


def _save(path: Path, columns: Mapping[str, str], texts: Mapping[str, str]) -> None:
    """Write transcripts into the table. It is read again first, so that the user's corrections are kept."""
    if not texts:
        return
    labels = LabelTable.read([path], columns)
    table, column = labels.table, labels.roles.get("text", len(labels.table.titles))
    pairs = zip(labels.utterances, table.rows, strict=True)
    fill_cells(table, "text", column, {row.line: texts[u.id] for u, row in pairs if u.id in texts and not u.text})


def _add_text(workspace: Workspace, language: str | None) -> list[str]:
    """If the workspace has no text features yet, add the light preset's, and let the runs read them."""
    params = read_params(workspace.params)
    manifest = Corpus(workspace, params.dataset).manifest
    texts = [u.text for u in manifest]
    if any(f.reads == "text" for f in params.features.values()) or 2 * sum(map(bool, texts)) < len(texts):
        return []
    fitted = fit_preset("light", [], language or language_of(texts), {"audio": "-", "video": "-"}, {}, manifest)
    with edited(workspace.params) as document:
        for name, feature in fitted.features.items():
            add_entry(document["features"], name, feature)
        for name, run in fitted.runs.items():
            own = add_entry(document["runs"], name, run)
            own["streams"] = one_line(run["streams"] | dict(own["streams"]))
            if isinstance(own.get("window"), dict):
                own["window"] = one_line(run.get("window", {}) | dict(own["window"]))
    return [f"Added the features {', '.join(fitted.features)} to params.yaml, for the runs {', '.join(fitted.runs)}."]
