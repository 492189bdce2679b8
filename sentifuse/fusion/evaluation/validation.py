"""Scoring settings on validation data, to choose between them. The test split takes no part."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sentifuse.cache.store import Store
from sentifuse.device import default_device
from sentifuse.fusion.evaluation.inference import predict_rows
from sentifuse.fusion.evaluation.predictions import MeanStd, summarise
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.progress import TrainingProgress
from sentifuse.manifests.folds import fold_manifests
from sentifuse.manifests.utterances import UNSEEN, Manifest
from sentifuse.targets.base import Target


def validate(
    manifest: Manifest,
    stores_of: Callable[[int | None], Mapping[str, Store]],
    run: RunSettings,
    target: Target,
    title: str,
) -> dict[str, MeanStd]:
    """Train the run and score one target: by cross-validation if there are folds, and else on the validation split.

    `stores_of` gives the features for a fold's number, or for None.
    """
    held_out: dict[int | None, Manifest] = dict(enumerate(fold_manifests(manifest, run.folds, run.group)))
    split = "test" if held_out else "valid"
    if not held_out:
        held_out = {None: manifest.changed(replace(u, split=UNSEEN) if u.split == "test" else u for u in manifest)}
        run = replace(run, refit=False)
    predictions, progress = [], TrainingProgress(title, run, rounds=len(held_out))
    for number, fold in held_out.items():
        data = RunData(fold, stores_of(number), run, default_device())
        for fit in progress.fit_seeds(data):
            predictions += predict_rows(fit.head, data, data.labelled[split], fit.seed, "valid")
    return summarise(predictions, "valid", target)
