"""Using a trained run on new clips, tables or text."""

import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from sentifuse.cache.shards import write_shard
from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.fusion.data import Data
from sentifuse.fusion.metrics import fitting_protocol
from sentifuse.fusion.predictions import Prediction, read_predictions
from sentifuse.fusion.trainer import default_device, predict
from sentifuse.manifests.columns import chosen_names
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.labels import LabelTable, clean_text, read_label_table
from sentifuse.manifests.media import MediaFolder
from sentifuse.manifests.reader import OTHER_FORMATS, RECORDING
from sentifuse.manifests.tables import TABLE_SUFFIXES
from sentifuse.manifests.utterances import SPLITS, Manifest, Utterance
from sentifuse.pipeline.settings import WHISPER, FeatureSettings
from sentifuse.report.scores import titled_scores
from sentifuse.workspace.clips import locate_media
from sentifuse.workspace.corpus import Corpus, attending
from sentifuse.workspace.filling import fill
from sentifuse.workspace.params import Dataset
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.pool import Pool
from sentifuse.workspace.recordings import Recording, describe_files, find_recordings
from sentifuse.workspace.requests import Contents, clip_content, make_request, table_contents, text_contents
from sentifuse.workspace.schema import lookup
from sentifuse.workspace.trained import TrainedRun
from sentifuse.workspace.transcribing import transcribe_clips

ROWS_FOR_A_CLUSTER = 100  # of one feature. Fewer are encoded sooner than a cluster starts

PathLike = Path | str


@dataclass(frozen=True)
class Predicted:
    id: str
    prediction: float  # the mean over the run's seeds
    seeds: list[float]
    label: float | None
    split: str
    text: str
    transcribed: bool
    missing: dict[str, str]  # feature -> why it was masked

    def by_seed(self) -> Iterator[Prediction]:
        return (Prediction(self.id, self.split, str(n), self.label, value) for n, value in enumerate(self.seeds))


@dataclass
class _Inputs:
    manifest: Manifest
    recordings: dict[str, Recording]
    tables: Mapping[str, PathLike]
    columns: dict[str, str]
    corpus: Corpus | None = None  # where the table is the workspace's own, so that its clips and tables are at hand


class Predictor:
    """A trained run, such as `runs/gcmn`. It keeps its encoders loaded from one call to the next."""

    def __init__(
        self,
        run: PathLike,
        encoders: Mapping[str, PathLike] | None = None,
        whisper: str | None = WHISPER,
        language: str | None = None,
        cluster: bool = False,
    ) -> None:
        """With `whisper=None`, a clip with no transcript has its text masked. `cluster` lets Dask do large jobs."""
        self.run = TrainedRun(Path(run), {name: Path(path) for name, path in (encoders or {}).items()})
        self.whisper, self.language, self.cluster = whisper, language, cluster
        self._device, self._loaded = default_device(), cache(FeatureSettings.load)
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
        """For a clip, a text, both, or each row of a table in its order. `tables` holds ready-made features."""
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
        transcribed = self._transcribe(inputs)

        with tempfile.TemporaryDirectory() as folder:
            stores = {name: self._store(name, inputs, Path(folder, str(i))) for i, name in enumerate(self.run.features)}
            if not any(store.index.rows for store in stores.values()):
                reasons = "; ".join(f"{name}: {store.index.missing[order[0]]}" for name, store in stores.items())
                raise SentifuseError(f"There is nothing here that this run reads. {reasons}.")
            data = Data(inputs.manifest, stores, self.run.model.settings, self._device, self.run.model.scalings)
            values = np.stack([predict(head, data, np.arange(len(data.ids))) for head in self._heads], axis=1)
        results = {}
        for u, seeds in zip(inputs.manifest, values.tolist(), strict=True):
            missing = {name: store.index.missing[u.id] for name, store in stores.items() if u.id in store.index.missing}
            mean = sum(seeds) / len(seeds)
            results[u.id] = Predicted(u.id, mean, seeds, u.label, u.split, u.text, u.id in transcribed, missing)
        return [results[id_] for id_ in order]

    def _single(self, path: Path | None, text: str) -> _Inputs:
        if path and not path.is_file():
            raise SentifuseError(f"{path} is no file. Name a clip or a table, or give plain text with --text.")
        if not path and not text:
            raise SentifuseError("There is nothing to predict. Name a clip or a table, or give plain text with --text.")
        alone = Utterance(path.stem if path else "text", "1", "test", text=text, media=path.name if path else "")
        manifest = attending(Manifest([alone]), self.run.dataset.channel, self.run.dataset.side)
        recordings = find_recordings(MediaFolder(path.parent), manifest.utterances, self._describe) if path else {}
        return _Inputs(manifest, recordings, {}, {})

    def _table(self, path: Path, media: PathLike | None, columns: dict[str, str]) -> tuple[_Inputs, list[str]]:
        dataset = self.run.dataset
        table = read_label_table([path], dataset.columns | columns)
        usable = (r for r in dataset.columns if set(chosen_names(table, dataset.columns, r)) <= set(table.header))
        columns = {role: dataset.columns[role] for role in usable} | columns
        rows = LabelTable(table, columns).utterances
        corpus, is_own = None, False
        if self.run.workspace and self.run.workspace.find(dataset.labels).exists():
            corpus = Corpus(self.run.workspace, dataset, to_train=False)
            is_own = path.samefile(self.run.workspace.find(dataset.labels))
            rows = self._with_own_splits([u for u in rows if not (is_own and corpus.withdrawals.covers(u))], corpus)
        manifest = attending(Manifest(replace(u, split=u.split or "test") for u in rows), dataset.channel, dataset.side)
        folder = MediaFolder(Path(media) if media else path.parent)
        clips = find_recordings(folder, manifest.utterances, self._describe)
        if media and not clips:
            raise SentifuseError(f"{folder.nothing_found(manifest)} Or name another folder of clips.")
        # Another corpus may have the same ids, sentences and even labels. Only this table gets the workspace's clips.
        if not (is_own and columns == dataset.columns and self._is_own_media(media)):
            corpus = None
        return _Inputs(manifest, clips if media or not corpus else {}, {}, columns, corpus), [u.id for u in rows]

    def _is_own_media(self, media: PathLike | None) -> bool:
        workspace, own = self.run.workspace, self.run.dataset.media
        return not media or bool(workspace and own and Path(media).resolve() == locate_media(workspace, own).resolve())

    def _with_own_splits(self, rows: Sequence[Utterance], corpus: Corpus) -> list[Utterance]:
        """A row of the run's corpus keeps its drawn split, which decides its context and how it is scored."""
        own = {u.id: u for u in corpus.manifest}
        same = {
            u.id for u in rows if u.id in own and _is_same(u, own[u.id]) and u.split in ("", "train", own[u.id].split)
        }
        if (record := self.run.folder.with_name("predictions.csv")).exists():
            held_out = {(row.id, row.split) for row in read_predictions(record)}
            for u in (own[u.id] for u in rows if u.id in same and u.label is not None):
                if u.split != "train" and (u.id, u.split) not in held_out:
                    raise SentifuseError(
                        f"{u.id} is a {u.split} row now, but was none when {record.parent.name} was trained, so its "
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
        inputs.manifest = Manifest(replace(u, text=texts.get(u.id, u.text)) for u in inputs.manifest)
        return set(texts)

    def _store(self, name: str, inputs: _Inputs, folder: Path) -> Store:
        """The feature's rows: those that the run's workspace has cached, and the others encoded now."""
        recipe, workspace = self.run.recipes[name], self.run.workspace
        pool = Pool(Workspace(folder, folder), recipe)
        contents = self._contents(name, inputs)
        request = make_request(inputs.manifest, self.run.features[name], recipe, contents)
        keys = request.index.all_keys()
        if workspace and (workspace.cache(name) / INDEX_FILE).exists():
            cached = Store(workspace.cache(name))
            for rows in cached.find(keys) if cached.index.recipe == recipe else ():
                write_shard(pool.folder, recipe, rows, {})
            # A clip that is not on this machine can't be tried again, so it stays as missing as it was in training.
            if cached.index.recipe == recipe and any(content.value is None for content in contents.values()):
                write_shard(pool.folder, recipe, {}, {key: why for key, why in cached.reasons().items() if key in keys})
        lacking = {key for key in pool.lacking(keys, request.index.reader) if request.is_at_hand(key)}
        settings = self.run.located(name, self._memos / "hashes.json") if lacking else self.run.features[name]
        here = None if self.cluster and len(lacking) >= ROWS_FOR_A_CLUSTER else self._loaded
        index, shards, _ = fill(pool, name, settings, request, here)
        return Store.publish(folder / "store", index, shards)

    def _contents(self, name: str, inputs: _Inputs) -> Contents:
        settings, contents = self.run.features[name], {}
        if settings.reads == "text":
            return text_contents(inputs.manifest)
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


def remarks(results: Sequence[Predicted], dataset: Dataset) -> Iterator[str]:
    """What the user should know: which features were masked, and the scores where there are labels."""
    if transcribed := sum(result.transcribed for result in results):
        yield f"Transcribed {transcribed} of {len(results)} with Whisper."
    for (feature, reason), count in Counter(item for result in results for item in result.missing.items()).items():
        yield f"{feature} is masked for {count} of {len(results)}: {reason}."
    rows = [row for result in results for row in result.by_seed()]
    protocol = fitting_protocol((result.label for result in results), dataset.protocol, dataset.range)
    for split in SPLITS:
        if scores := titled_scores(rows, split, protocol):
            count = sum(result.split == split and result.label is not None for result in results)
            figures = ", ".join(f"{title} {value}" for title, value in scores.items())
            yield f"{count} labelled {split} rows: {figures}"


def _is_same(row: Utterance, own: Utterance) -> bool:
    content = [(u.text, u.media, u.start, u.end) for u in (row, own)]
    return content[0] == content[1] and row.label in (None, own.label)
