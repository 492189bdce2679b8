"""Scoring settings on validation data, to choose between them. The test split takes no part."""

from collections.abc import Mapping
from dataclasses import replace

from sentifuse.cache.store import Store
from sentifuse.fusion.evaluation.folds import fold_manifests
from sentifuse.fusion.evaluation.predictions import MeanStd, Prediction, summarise
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.progress import TrainingProgress
from sentifuse.fusion.training.trainer import default_device, predict
from sentifuse.manifests.utterances import UNSEEN, Manifest


def validate(
    manifest: Manifest, stores: Mapping[str, Store], run: RunSettings, protocol: str, title: str
) -> dict[str, MeanStd]:
    """Train the run and score it: by cross-validation if it has folds, and otherwise on the validation split."""
    held_out = [(fold, "test") for fold in fold_manifests(manifest, run.folds, run.group)]
    without_test = Manifest(replace(u, split=UNSEEN) if u.split == "test" else u for u in manifest)
    predictions, progress = [], TrainingProgress(title, run, rounds=len(held_out) or 1)
    for fold, split in held_out or [(without_test, "valid")]:
        data = RunData(fold, stores, run, default_device())
        rows = data.labelled[split]
        for fit in progress.fit_seeds(data):
            values = zip(rows, predict(fit.head, data, rows), strict=True)
            predictions += [Prediction(data.ids[i], "", str(fit.seed), data.labels[i], value) for i, value in values]
    return summarise(predictions, "", protocol)
