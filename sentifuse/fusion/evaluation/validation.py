"""Scoring settings on validation data, to choose between them. The test split takes no part."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sentifuse.cache.store import Store
from sentifuse.device import default_device
from sentifuse.fusion.evaluation.inference import predict_rows
from sentifuse.fusion.evaluation.predictions import MeanStd, Prediction, summarise
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.progress import TrainingProgress
from sentifuse.fusion.training.workers import for_each_training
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
    rounds = [(fold, stores_of(number)) for number, fold in enumerate(fold_manifests(manifest, run.folds, run.group))]
    split = "test" if rounds else "valid"
    if not rounds:
        without_test = manifest.changed(replace(u, split=UNSEEN) if u.split == "test" else u for u in manifest)
        rounds, run = [(without_test, stores_of(None))], replace(run, refit=False)
    progress = TrainingProgress(title, run, len(rounds))

    def predictions(number: int) -> list[Prediction]:
        data = RunData(*rounds[number], run, default_device())
        fits = progress.fit_seeds(data, number)
        return [row for fit in fits for row in predict_rows(fit.head, data, data.labelled[split], fit.seed, "valid")]

    each = for_each_training(predictions, [run] * len(rounds), default_device())
    return summarise([row for rows in each for row in rows], "valid", target)
