"""Using a trained run on new recordings, clips, tables or text."""

import shutil
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sentifuse.device import default_device
from sentifuse.errors import SentifuseError
from sentifuse.fusion.evaluation.explanations import players_of, shapley_values
from sentifuse.fusion.evaluation.inference import predict_rows
from sentifuse.fusion.training.inputs import RunData
from sentifuse.manifests.formats.reader import OTHER_FORMATS, RECORDING
from sentifuse.manifests.formats.tables import TABLE_SUFFIXES
from sentifuse.manifests.labels import clean_text
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.settings import WHISPER
from sentifuse.pipeline.transcribing.clips import unload_transcriber
from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.corpus.recordings import describe_files
from sentifuse.workspace.prediction.bundle import ModelBundle
from sentifuse.workspace.prediction.features import Features, Stores
from sentifuse.workspace.prediction.inputs import InputReader, Inputs, Item, PathLike
from sentifuse.workspace.prediction.predicted import Explanation, Predicted
from sentifuse.workspace.prediction.words import word_effects

Seconds = float | Sequence[float | None] | None


class Predictor:
    """Predicts with a trained run, such as `runs/gcmn`. It keeps its encoders loaded from one call to the next."""

    def __init__(
        self,
        run: PathLike,
        encoders: Mapping[str, PathLike] | None = None,
        whisper: str | None = WHISPER,
        language: str | None = None,
        cluster: bool = False,
        code: str | Sequence[str] = (),
    ) -> None:
        """With `whisper=None`, a clip with no transcript has its text masked. `cluster` lets Dask do large jobs.

        `code` names the classes of the user's own that the run may use, each as `path/to/file.py:Class`.
        """
        self._memos = Path(tempfile.mkdtemp())  # so that a clip, or a model's folder, is read once
        weakref.finalize(self, shutil.rmtree, self._memos, ignore_errors=True)
        folders = {name: Path(path) for name, path in (encoders or {}).items()}
        self.run = ModelBundle(Path(run), folders, [code] if isinstance(code, str) else code, self._memos)
        self.targets, self._device = self.run.model.objective.targets, default_device()
        self._heads = [head.to(self._device) for head in self.run.model.heads]
        self._reader = InputReader(self.run, whisper, language, partial(describe_files, self._memos))
        self._features = Features(self.run, self._memos, cluster)

    def __call__(
        self,
        source: PathLike | Sequence[PathLike | None] | None = None,
        text: str | Sequence[str | None] | None = None,
        media: PathLike | None = None,
        tables: Mapping[str, PathLike] | None = None,
        columns: Mapping[str, str] | None = None,
        *,
        start: Seconds = None,
        end: Seconds = None,
        timeline: bool | None = None,
        explain: bool = False,
    ) -> list[Predicted]:
        """Predict a clip, a text, both, each utterance of a recording, or each row of a table in its order.

        `source`, `text`, `start` and `end` may be lists, whose items are no context for each other. `timeline` forces
        or forbids cutting a file into utterances. `tables` holds ready-made features.
        """
        items = _items(source, text, start, end)
        if table := next((item.path for item in items if item.path and _is_table(item.path)), None):
            if items != [Item(table, "", None, None)] or timeline:
                raise SentifuseError("A table holds its own transcripts and times. Give it alone, or name a clip.")
            inputs = self._reader.table(table, media, dict(columns or {}))
        else:
            inputs = self._reader.items(items, False if timeline is None and tables else timeline)
        inputs.tables = tables or {}
        for name in inputs.tables:
            lookup({n: f for n, f in self.run.features.items() if f.reads == "table"}, name, "The feature of a table")
        self._check_speakers(inputs.manifest, bool(table))
        self._reader.transcribe(inputs)
        if self._features.cluster:  # its workers need the memory
            unload_transcriber()
        parts = self._features.in_parts(inputs) if items else ()
        results = {one.id: one for part, stores in parts for one in self._predict(inputs, part, stores, explain)}
        if results and all(result.prediction is None for result in results.values()):
            reasons = "; ".join(f"{name}: {reason}" for name, reason in results[inputs.order[0]].missing.items())
            raise SentifuseError(f"There is nothing here that this run reads. {reasons}.")
        return [results[id_] for id_ in inputs.order]

    def _predict(self, inputs: Inputs, part: Manifest, stores: Stores, explain: bool) -> Iterator[Predicted]:
        model = self.run.model
        data, rows = RunData(part, stores, model.settings, self._device, model.scalings), defaultdict(list)
        for seed, head in enumerate(self._heads):
            for row in predict_rows(head, data, np.arange(len(part)), seed):
                rows[row.id].append(row)
        explanations = self._explanations(data, stores) if explain else {}
        for u in part:
            missing = {name: s.index.missing[u.id] for name, s in stores.items() if u.id in s.index.missing}
            yield Predicted.of_utterance(
                u,
                inputs.clip_of(u.id),
                rows[u.id],
                model.objective,
                explanations.get(u.id),
                transcribed=u.id in inputs.transcribed,
                missing=missing,
                is_blank=len(missing) == len(stores),
            )

    def _explanations(self, data: RunData, stores: Stores) -> dict[str, Explanation]:
        baselines, contributions = shapley_values(self._heads, data, np.arange(len(data.ids)))
        words = word_effects(self._heads, data, self._features, stores)
        return {
            id_: Explanation(baseline, dict(zip(players_of(data), own, strict=True)), words.get(id_, []))
            for id_, baseline, own in zip(data.ids, baselines, contributions, strict=True)
        }

    def _check_speakers(self, manifest: Manifest, is_table: bool) -> None:
        turns = Counter(u.dialogue for u in manifest)
        unknown = next((u.id for u in manifest if not u.speaker and turns[u.dialogue] > 1), None)
        if unknown and self.run.model.settings.speakers != "all":
            remedy = "Fill that column in, or name it with --column speaker=NAME."
            raise SentifuseError(
                f"This run tells the speaker's turns from the others', and {unknown} has no speaker. "
                + (
                    remedy
                    if is_table
                    else "Make a table with `sentifuse segment`, add a column speaker, and give that."
                )
            )


def _items(source: Any, text: Any, start: Any, end: Any) -> list[Item]:
    """A value that is no list holds for every item."""
    given = [
        x if x is None or isinstance(x, str) or not np.iterable(x) else list(x) for x in (source, text, start, end)
    ]
    if len(lengths := {len(x) for x in given if isinstance(x, list)}) > 1:
        raise SentifuseError(f"The lists have {' and '.join(map(str, sorted(lengths)))} items. Give each as many.")
    columns = (x if isinstance(x, list) else [x] * min(lengths, default=1) for x in given)
    return [
        Item(Path(path) if path else None, clean_text(words or ""), *(None if t is None else float(t) for t in times))
        for path, words, *times in zip(*columns, strict=True)
    ]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES or OTHER_FORMATS.get(path.suffix.lower(), RECORDING) != RECORDING
