"""Scoring settings on validation data, to choose between them. The test split takes no part."""

from collections.abc import Mapping
from dataclasses import replace

from sentifuse.cache.store import Store
from sentifuse.fusion.data import Data
from sentifuse.fusion.folds import fold_manifests
from sentifuse.fusion.predictions import Prediction, Spread, summarise
from sentifuse.fusion.seeds import fit_seeds
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.trainer import default_device, predict
from sentifuse.manifests.utterances import UNSEEN, Manifest


def validate(manifest: Manifest, stores: Mapping[str, Store], run: RunSettings, protocol: str) -> dict[str, Spread]:
    """By cross-validation if the run has folds, and else on the validation split."""
    held_out = [(fold, "test") for fold in fold_manifests(manifest, run.folds, run.group)]
    without_test = Manifest(replace(u, split=UNSEEN) if u.split == "test" else u for u in manifest)
    predictions = []
    for fold, split in held_out or [(without_test, "valid")]:
        data = Data(fold, stores, run, default_device())
        rows = data.labelled[split]
        for fit in fit_seeds(data, run):
            values = zip(rows, predict(fit.head, data, rows), strict=True)
            predictions += [Prediction(data.ids[i], "", str(fit.seed), data.labels[i], value) for i, value in values]
    return summarise(predictions, "", protocol)
