"""Using a trained run on new clips, tables or text."""

import shutil
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from sentifuse.cache.memory import MemoryStore
from sentifuse.cache.shards import Views
from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.device import default_device
from sentifuse.errors import SentifuseError
from sentifuse.fusion.evaluation.inference import predict_rows
from sentifuse.fusion.training.inputs import RunData
from sentifuse.manifests.columns import chosen_names
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.formats.reader import OTHER_FORMATS, RECORDING
from sentifuse.manifests.formats.tables import TABLE_SUFFIXES, column_name
from sentifuse.manifests.labels import LabelTable, clean_text, read_label_table
from sentifuse.manifests.media import MediaFolder
from sentifuse.manifests.ratings import kind_of
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.extraction import CRASHED
from sentifuse.pipeline.settings import WHISPER
from sentifuse.pipeline.transcription import transcribe_clips
from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.corpus.clips import locate_media
from sentifuse.workspace.corpus.contents import Contents, clip_content, table_contents, text_contents
from sentifuse.workspace.corpus.corpus import Corpus, with_channel_and_side
from sentifuse.workspace.corpus.recordings import Recording, describe_files, find_recordings
from sentifuse.workspace.features.encoding import encode_rows, require_content
from sentifuse.workspace.features.requests import make_request, without_rows
from sentifuse.workspace.paths import HASHES_FILE
from sentifuse.workspace.runs.bundle import ModelBundle
from sentifuse.workspace.runs.folder import RunFolder
from sentifuse.workspace.runs.predicted import Predicted

ROWS_FOR_A_CLUSTER = 100  # of one feature. Fewer are encoded sooner than a cluster starts
ROWS_AT_ONCE = 5000  # whose features are held in memory together

PathLike = Path | str


@dataclass
class _Inputs:
    manifest: Manifest
    recordings: dict[str, Recording]
    tables: Mapping[str, PathLike]
    columns: dict[str, str]
    corpus: Corpus | None = None  # where the table is the workspace's own, so that its clips and tables are at hand


class Predictor:
    """Predicts with a trained run, such as `runs/gcmn`. It keeps its encoders loaded from one call to the next."""

    def __init__(
        self,
        run: PathLike,
        encoders: Mapping[str, PathLike] | None = None,
        whisper: str | None = WHISPER,
        language: str | None = None,
        cluster: bool = False,
    ) -> None:
        """With `whisper=None`, a clip with no transcript has its text masked. `cluster` lets Dask do large jobs."""
        self.run = ModelBundle(Path(run), {name: Path(path) for name, path in (encoders or {}).items()})
        self.whisper, self.language, self.cluster = whisper, language, cluster
        self._device, self._load_extractor = default_device(), cache(lambda settings: settings.load())
        self.targets = self.run.model.objective.targets
        self._heads = [head.to(self._device) for head in self.run.model.heads]
        self._memos = Path(tempfile.mkdtemp())  # so that a clip, or a model's folder, is read once
        self._describe = partial(describe_files, self._memos)
        weakref.finalize(self, shutil.rmtree, self._memos, ignore_errors=True)

    def __call__(
        self,
        source: PathLike | None = None,
        text: str | None = None,
        media: PathLike | None = None,
        tables: Mapping[str, PathLike] | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> list[Predicted]:
        """Predict a clip, a text, both, or each row of a table in its order. `tables` holds ready-made features."""
        path = Path(source) if source else None
        if path and (
            path.suffix.lower() in TABLE_SUFFIXES or OTHER_FORMATS.get(path.suffix.lower(), RECORDING) != RECORDING
        ):
            if text is not None:
                raise SentifuseError("A table holds its own transcripts. Leave the text out, or name a clip.")
            inputs, order = self._table(path, media, dict(columns or {}))
        else:
            inputs = self._single(path, clean_text(text or ""))
            order = [u.id for u in inputs.manifest]
        inputs.tables = tables or {}
        for name in inputs.tables:
            lookup({n: f for n, f in self.run.features.items() if f.reads == "table"}, name, "The feature of a table")
        self._check_speakers(inputs.manifest)
        transcribed = self._transcribe(inputs)

        contents = {name: self._contents(name, inputs) for name in self.run.features}
        cached = {name: self._cached_store(name) for name in self.run.features}
        results = {}
        for part in _in_parts(inputs.manifest):
            stores = {name: self._rows(name, part, contents[name], cached[name]) for name in self.run.features}
            data = RunData(part, stores, self.run.model.settings, self._device, self.run.model.scalings)
            rows = defaultdict(list)
            for seed, head in enumerate(self._heads):
                for row in predict_rows(head, data, np.arange(len(part)), seed):
                    rows[row.id].append(row)
            for u in part:
                missing = {name: s.index.missing[u.id] for name, s in stores.items() if u.id in s.index.missing}
                results[u.id] = Predicted.of(u, rows[u.id], self.targets, u.id in transcribed, missing)
        if all(len(result.missing) == len(self.run.features) for result in results.values()):
            reasons = "; ".join(f"{name}: {reason}" for name, reason in results[order[0]].missing.items())
            raise SentifuseError(f"There is nothing here that this run reads. {reasons}.")
        return [results[id_] for id_ in order]

    def _check_speakers(self, manifest: Manifest) -> None:
        turns = Counter(u.dialogue for u in manifest)
        unknown = next((u.id for u in manifest if not u.speaker and turns[u.dialogue] > 1), None)
        if unknown and self.run.model.settings.speakers != "all":
            raise SentifuseError(
                f"This run tells the speaker's turns from the others', and {unknown} has no speaker. "
                "Fill that column in, or name it with --column speaker=NAME."
            )

    def _single(self, path: Path | None, text: str) -> _Inputs:
        if path and not path.is_file():
            raise SentifuseError(f"{path} is no file. Name a clip or a table, or give plain text with --text.")
        if not path and not text:
            raise SentifuseError("There is nothing to predict. Name a clip or a table, or give plain text with --text.")
        alone = Utterance(path.stem if path else "text", "1", "test", text=text, media=path.name if path else "")
        manifest = with_channel_and_side(
            Manifest([alone], targets=self.targets), self.run.dataset.channel, self.run.dataset.side
        )
        recordings = find_recordings(MediaFolder(path.parent), manifest.utterances, self._describe) if path else {}
        return _Inputs(manifest, recordings, {}, {})

    def _table(self, path: Path, media: PathLike | None, columns: dict[str, str]) -> tuple[_Inputs, list[str]]:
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
        return _Inputs(manifest, clips, {}, columns, corpus), [u.id for u in rows]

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

    def _transcribe(self, inputs: _Inputs) -> set[str]:
        if not self.whisper or all(feature.reads != "text" for feature in self.run.features.values()):
            return set()
        found = inputs.recordings
        clips = {u.id: found[u.id].audio.clip for u in inputs.manifest if not u.text and u.id in found}
        batches = transcribe_clips({} if inputs.corpus else clips, self.whisper, self.language)
        texts = {id_: clean_text(text) for batch in batches for id_, text in batch.items() if isinstance(text, str)}
        inputs.manifest = inputs.manifest.changed(replace(u, text=texts.get(u.id, u.text)) for u in inputs.manifest)
        return set(texts)

    def _cached_store(self, name: str) -> Store | None:
        """The feature's store in the run's workspace, if it was made by the recipe that the run was trained on."""
        if not self.run.workspace or not (self.run.workspace.cache(name) / INDEX_FILE).exists():
            return None
        store = Store(self.run.workspace.cache(name))
        return store if store.index.recipe == self.run.recipes[name] else None

    def _rows(self, name: str, manifest: Manifest, contents: Contents, cached: Store | None) -> MemoryStore:
        """The feature's rows for these utterances: those that are cached, and the others encoded now."""
        request = make_request(manifest, self.run.features[name], self.run.recipes[name], contents)
        keys, views = request.index.all_keys(), self.run.views_of(name)
        values: dict[str, Views] = {}

        def keep(rows: Mapping[str, Views]) -> None:
            values.update({key: {view: row[view] for view in views} for key, row in rows.items()})

        for rows in cached.find(keys) if cached else ():
            keep(rows)
        new = set(filter(request.has_content, keys - values.keys()))
        # A clip that is not on this machine can't be tried again, so it stays as missing as it was in training.
        absent = keys - values.keys() - new
        reasons = {key: reason for key, reason in cached.reasons().items() if key in absent} if cached else {}
        require_content(name, request, absent - reasons.keys())
        if new:
            settings = self.run.with_model_path(name, self._memos / HASHES_FILE)
            load = None if self.cluster and len(new) >= ROWS_FOR_A_CLUSTER else self._load_extractor
            for outcome in encode_rows(name, settings, request, new, load):
                keep(outcome.rows)
                reasons |= outcome.unreadable | dict.fromkeys(outcome.crashed, CRASHED)
        return MemoryStore(without_rows(request.index, reasons), values)

    def _contents(self, name: str, inputs: _Inputs) -> Contents:
        settings, contents = self.run.features[name], {}
        if settings.reads == "text":
            return text_contents(inputs.manifest, settings)
        if name in inputs.tables:
            return self._table_contents(name, Path(inputs.tables[name]), inputs)
        if inputs.corpus and self.run.params and (own := self.run.params.features.get(name)):
            found, columns = inputs.corpus.contents(own)
            if columns == self.run.recipes[name].settings.get("columns"):
                contents = found
        if settings.reads != "table":
            contents |= {i: clip_content(r.of(settings.reads), settings.reads) for i, r in inputs.recordings.items()}
        return contents

    def _table_contents(self, name: str, path: Path, inputs: _Inputs) -> Contents:
        table, wanted = (
            read_feature_table(path, inputs.manifest, inputs.columns),
            self.run.recipes[name].settings["columns"],
        )
        if absent := [column for column in wanted if column not in table.columns]:
            raise SentifuseError(f"{path} has no column '{absent[0]}', which {name} had in training. Add it.")
        places = [table.columns.index(column) for column in wanted]
        rows = {id_: steps[:, places] for id_, steps in table.rows.items()}
        return table_contents(replace(table, rows=rows))


def _in_parts(manifest: Manifest) -> Iterator[Manifest]:
    """Cut a large table between dialogues, so that every utterance keeps its context."""
    part: list[Utterance] = []
    for _, turns in groupby(manifest, key=lambda u: u.dialogue):
        if len(part) >= ROWS_AT_ONCE:
            yield manifest.changed(part)
            part = []
        part += turns
    yield manifest.changed(part)


def _is_same(row: Utterance, own: Utterance) -> bool:
    content = [(u.text, u.media, u.start, u.end) for u in (row, own)]
    return content[0] == content[1] and row.label in (None, own.label)
