"""What is to be predicted, as utterances: the rows of a table, single clips and texts, or a recording's speech."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from sentifuse.errors import SentifuseError
from sentifuse.manifests.columns import chosen_names
from sentifuse.manifests.formats.tables import column_name
from sentifuse.manifests.ids import turn_at
from sentifuse.manifests.labels import LabelTable, clean_text, read_label_table
from sentifuse.manifests.media import Clip, MediaFolder
from sentifuse.manifests.ratings import kind_of
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.settings import Unreadable
from sentifuse.pipeline.transcribing.clips import transcribe_clips
from sentifuse.workspace.corpus.clips import locate_media
from sentifuse.workspace.corpus.corpus import Corpus, with_channel_and_side
from sentifuse.workspace.corpus.recordings import ClipSource, Files, Recording, find_recordings
from sentifuse.workspace.prediction.bundle import ModelBundle
from sentifuse.workspace.runs.folder import RunFolder

LONGEST_CLIP_SECONDS = 30  # a longer one with no transcript is a recording of many utterances

PathLike = Path | str


class Item(NamedTuple):
    """A file or a stretch of one, a text, or both."""

    path: Path | None
    text: str
    start: float | None
    end: float | None


@dataclass
class Inputs:
    manifest: Manifest
    order: list[str]  # of the ids, as they were given
    recordings: dict[str, Recording]
    columns: dict[str, str] = field(default_factory=dict)
    corpus: Corpus | None = None  # where the table is the workspace's own, so that its clips and tables are at hand
    tables: Mapping[str, PathLike] = field(default_factory=dict)
    transcribed: set[str] = field(default_factory=set)
    heard: set[str] = field(default_factory=set)  # Whisper has had these already, whether or not it found words

    def clip_of(self, id_: str) -> Clip | None:
        """What a player should play for this utterance, with its times in that file."""
        own = self.corpus.clips.recordings if self.corpus and self.corpus.clips else {}
        if not (recording := self.recordings.get(id_) or own.get(id_)):
            return None
        clip, seconds = recording.audio.clip, recording.audio.media_info.seconds
        return clip if clip.start is not None else replace(clip, start=0.0, end=seconds or None)


class InputReader:
    def __init__(
        self, run: ModelBundle, whisper: str | None, language: str | None, describe: Callable[[Collection[Path]], Files]
    ) -> None:
        self.run, self.whisper, self.language, self._describe = run, whisper, language, describe
        self.targets = run.model.objective.targets

    def items(self, items: Sequence[Item], timeline: bool | None) -> Inputs:
        """Each item is a dialogue of its own. `timeline` says whether a file is cut into its utterances."""
        utterances, recordings, heard, names = [], dict[str, Recording](), set(), Counter[str]()
        for item in items:
            names[name := item.path.stem if item.path else "text"] += 1
            own = [whole := self._whole(item, name if names[name] == 1 else f"{name}/{names[name]}")]
            if item.path:
                folder = MediaFolder(item.path.parent)
                source = find_recordings(folder, own, self._describe)[whole.id].audio
                if timeline or (timeline is None and not item.text and _is_long(source)):
                    own = self._segments(whole, source.clip)
                    heard |= {u.id for u in own}
                recordings |= find_recordings(folder, own, self._describe)
            utterances += own
        manifest, order = Manifest(utterances, targets=self.targets), [u.id for u in utterances]
        transcribed = {u.id for u in utterances if u.id in heard and u.text}
        return Inputs(manifest, order, recordings, transcribed=transcribed, heard=heard)

    def transcribe(self, inputs: Inputs) -> None:
        """Fill in the transcripts that the run needs, and that the inputs lack."""
        if not self.whisper or inputs.corpus or all(feature.reads != "text" for feature in self.run.features.values()):
            return
        found = {id_: recording for id_, recording in inputs.recordings.items() if id_ not in inputs.heard}
        clips = {u.id: found[u.id].audio.clip for u in inputs.manifest if not u.text and u.id in found}
        batches = transcribe_clips(clips, self.whisper, self.language)
        texts = {id_: clean_text(text) for batch in batches for id_, text in batch.items() if isinstance(text, str)}
        inputs.manifest = inputs.manifest.changed(replace(u, text=texts.get(u.id, u.text)) for u in inputs.manifest)
        inputs.transcribed |= texts.keys()

    def _whole(self, item: Item, name: str) -> Utterance:
        path, text, start, end = item
        if path and not path.is_file():
            raise SentifuseError(f"{path} is no file. Name a clip or a table, or give plain text with --text.")
        if not path and not text:
            raise SentifuseError("There is nothing to predict. Name a clip or a table, or give plain text with --text.")
        if start is not None or end is not None:
            start, end = start or 0.0, self._describe([path])[path][1].seconds if path and end is None else end
            if not path or not 0 <= start < (end or 0) < float("inf"):
                raise SentifuseError(f"{start} to {end} s is no stretch of {path or 'a file'}. Correct the times.")
        turn, media = "1" if start is None else turn_at(start), path.name if path else ""
        alone = Manifest([Utterance(name, turn, "test", text=text, media=media, start=start, end=end)])
        return with_channel_and_side(alone, self.run.dataset.channel, self.run.dataset.side).utterances[0]

    def _segments(self, whole: Utterance, sound: Clip) -> list[Utterance]:
        from sentifuse.pipeline.transcribing.segments import segment_recording  # here, since it needs the detector

        if whole.text:
            raise SentifuseError("A timeline makes its own transcript. Leave the text out, or give a table of times.")
        remedy = "To predict it in one piece, give --whole."
        try:
            segments = segment_recording(sound, self.whisper, self.language)
        except Unreadable as reason:
            raise SentifuseError(f"{sound.path} can't be cut into utterances: {reason}. {remedy}") from None
        if not segments:
            raise SentifuseError(f"No speech was heard in {sound.path}. {remedy}")
        return [
            replace(
                whole,
                turn=turn_at(one.start),
                text=clean_text(one.text),
                speaker="" if one.channel == whole.channel else f"channel {one.channel}",
                start=one.start,
                end=one.end,
                channel=one.channel,
            )
            for one in segments
        ]

    def table(self, path: Path, media: PathLike | None, columns: dict[str, str]) -> Inputs:
        dataset = self.run.dataset
        table = read_label_table([path], dataset.columns | columns)
        usable = (r for r in dataset.columns if set(chosen_names(table, dataset.columns, r)) <= set(table.header))
        columns = {role: dataset.columns[role] for role in usable} | columns
        labels, corpus, is_own = LabelTable(table, columns), None, False
        rows = self._labelled(labels)
        if self.run.workspace and self.run.workspace.find(dataset.labels).exists():
            corpus = Corpus(self.run.workspace, dataset, to_train=False)
            is_own = path.samefile(self.run.workspace.find(dataset.labels))
            if is_own and columns == dataset.columns:  # some of its labels may lie in a second table
                own = {u.id: u for u in corpus.manifest}
                rows = [self._relabelled(u, own[u.id], corpus.manifest) for u in rows if u.id in own]
            rows = self._with_own_splits([u for u in rows if not (is_own and corpus.withdrawals.covers(u))], corpus)
        manifest = with_channel_and_side(
            Manifest((replace(u, split=u.split or "test") for u in rows), targets=self.targets),
            dataset.channel,
            dataset.side,
        )
        # Another corpus may have the same ids, sentences and even labels. Only this table gets the workspace's clips.
        if not (is_own and columns == dataset.columns and self._is_own_media(media)):
            corpus = None
        folder = MediaFolder(Path(media) if media else path.parent)
        clips = find_recordings(folder, manifest.utterances, self._describe) if media or not corpus else {}
        if media and not clips:
            raise SentifuseError(f"{folder.nothing_found(manifest)} Or name another folder of clips.")
        return Inputs(manifest, [u.id for u in rows], clips, columns, corpus)

    def _labelled(self, labels: LabelTable) -> list[Utterance]:
        """The table's utterances in its order, with the labels of those of the run's targets whose columns it has."""
        header, present = set(labels.table.header), []
        for target in (target.for_other_corpus() for target in self.targets):
            own = labels.columns.get("label") if len(self.targets) == 1 else None
            if target.columns and set(map(column_name, target.columns)) <= header:
                present.append(target)
            elif own and (not target.columns or kind_of(labels.table, own) is type(target)):
                present.append(replace(target, columns=()))
        rows = labels.read_targets(present).utterances if present else labels.utterances
        source = Manifest([], targets=present or self.targets)
        return list({u.id: self._relabelled(u, u, source) for u in rows}.values())

    def _relabelled(self, utterance: Utterance, labelled: Utterance, source: Manifest) -> Utterance:
        """Give an utterance the labels of another for the run's targets, which `source` may have in another order."""
        first, *others = (source.label_of(labelled, target.name) for target in self.targets)
        pairs = zip(self.targets[1:], others, strict=True)
        return replace(utterance, label=first, other_labels={t.name: label for t, label in pairs if label is not None})

    def _is_own_media(self, media: PathLike | None) -> bool:
        workspace, own = self.run.workspace, self.run.dataset.media
        return not media or bool(workspace and own and Path(media).resolve() == locate_media(workspace, own).resolve())

    def _with_own_splits(self, rows: Sequence[Utterance], corpus: Corpus) -> list[Utterance]:
        """Give the rows of the run's own corpus their drawn splits, which decide their context and their scores."""
        own = {u.id: self._relabelled(u, u, corpus.manifest) for u in corpus.manifest}
        same = {
            u.id for u in rows if u.id in own and _is_same(u, own[u.id]) and u.split in ("", "train", own[u.id].split)
        }
        if (recorded := (folder := RunFolder(self.run.folder.parent)).predictions()) is not None:
            held_out = {(row.id, row.split) for row in recorded}
            for u in (own[u.id] for u in rows if u.id in same and u.is_labelled):
                if u.split != "train" and (u.id, u.split) not in held_out:
                    raise SentifuseError(
                        f"{u.id} is a {u.split} row now, but was none when {folder.path.name} was trained, so its "
                        "score could flatter. Run `dvc repro`."
                    )
        return [replace(u, split=own[u.id].split) if u.id in same else u for u in rows]


def _is_long(source: ClipSource) -> bool:
    """A file whose header states no length, as a browser records it, is listened to."""
    clip, seconds = source.clip, source.media_info.seconds
    if clip.start is not None and clip.end is not None:
        seconds = clip.end - clip.start
    elif not seconds:
        from sentifuse.pipeline.media.decoding import read_audio  # here, since it needs the decoder

        with suppress(Unreadable):
            seconds = len(read_audio([replace(clip, start=0, end=LONGEST_CLIP_SECONDS + 1)], 8000)) / 8000
    return seconds > LONGEST_CLIP_SECONDS and not source.media_info.mute


def _is_same(row: Utterance, own: Utterance) -> bool:
    content = [(u.text, u.media, u.start, u.end) for u in (row, own)]
    return content[0] == content[1] and row.label in (None, own.label)
