"""Training one set of settings for all its seeds and folds, and gathering the results."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from sentifuse.files import link
from sentifuse.fusion.evaluation.folds import fold_manifests
from sentifuse.fusion.evaluation.insights import gather_insights, measure_cost
from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, Prediction
from sentifuse.fusion.settings import Perturbation, RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.progress import TrainingProgress
from sentifuse.fusion.training.saving import count_parameters, load_model, save_model
from sentifuse.fusion.training.seeds import for_each_seed
from sentifuse.fusion.training.trainer import TrainedSeed, default_device, predict
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.report.results import RunResults
from sentifuse.workspace.features.adapters import adapter_in, stored_adapter
from sentifuse.workspace.runs.folder import RunFolder
from sentifuse.workspace.runs.plans import Planner

SCORED_SPLITS = ("valid", "test")


class TrainingJob:
    def __init__(self, planner: Planner, title: str, settings: RunSettings) -> None:
        self.planner, self.title, self.settings = planner, title, settings
        self.stores, self._plan = planner.stores(settings), planner.plan(settings)
        self.adapters = {name: path for name, store in self.stores.items() if (path := stored_adapter(store))}

    def train(self, folder: RunFolder) -> None:
        folds = list(fold_manifests(self.planner.manifest, self.settings.folds, self.settings.group))
        data = self._data  # read before the clock starts
        progress = TrainingProgress(self.title, self.settings, rounds=1 + len(folds))
        fits = _fit(progress, data, self.title)
        predictions = self._predictions(self._data, [fit.head for fit in fits])
        for number, manifest in enumerate(folds, start=1):
            data = self._load(manifest)
            heads = [fit.head for fit in _fit(progress, data, f"{self.title}, fold {number}")]
            predictions += [
                p._replace(split=CROSS_VALIDATED) for p in self._predictions(data, heads) if p.split == "test"
            ]

        save_model(folder.model, self.settings, self._data, self.stores, fits, **self._provenance())
        for feature, adapter in self.adapters.items():
            link(adapter, adapter_in(folder.model, feature))
        heads, history = [fit.head for fit in fits], [fit.history for fit in fits]
        folder.write(self._results(self._data, heads, predictions, history, Perturbation()), self.planner.protocol)

    def test(self, trained: RunFolder, perturbation: Perturbation, folder: RunFolder) -> None:
        """Score the heads in `trained` on perturbed streams. Each seed gets its own noise."""
        model = load_model(trained.model, self.settings.model)
        heads = [head.to(self._data.device) for head in model.heads]
        predictions = [
            prediction._replace(seed=str(seed))
            for seed, head in enumerate(heads)
            for prediction in self._predictions(self._data.perturbed(perturbation, seed), [head])
        ]
        data, history = self._data.perturbed(perturbation, 0), trained.read().history
        folder.write(self._results(data, heads[:1], predictions, history, perturbation), self.planner.protocol)

    def _provenance(self) -> dict[str, Any]:
        """The entries of model.json that predicting needs besides the recipes."""
        params = self.planner.params
        return {
            "versions": self._plan["versions"],
            "dataset": {k: getattr(params.dataset, k) for k in ("protocol", "range", "columns", "channel", "side")},
            "encoders": {n: f.model for n in self.stores if isinstance(f := params.features[n], EncoderSettings)},
        }

    @cached_property
    def _data(self) -> RunData:
        return self._load(self.planner.manifest)

    def _load(self, manifest: Manifest) -> RunData:
        return RunData(manifest, self.stores, self.settings, default_device())

    def _predictions(self, data: RunData, heads: Sequence[nn.Module]) -> list[Prediction]:
        unlabelled = np.setdiff1d(data.splits["train"], data.labelled["train"])
        rows = {split: data.splits[split] for split in SCORED_SPLITS} | {"train": unlabelled}
        seeds = for_each_seed(lambda seed: [predict(heads[seed], data, own) for own in rows.values()], len(heads), data)
        return [
            Prediction(data.ids[row], split, str(seed), data.manifest.utterances[row].label, value)
            for seed, splits in enumerate(seeds)
            for (split, own), values in zip(rows.items(), splits, strict=True)
            for row, value in zip(own, values, strict=True)
        ]

    def _results(
        self,
        data: RunData,
        heads: Sequence[nn.Module],
        predictions: list[Prediction],
        history: list[list[dict[str, float]]],
        test: Perturbation,
    ) -> RunResults:
        insights = gather_insights(heads, data, "test" if len(data.labelled["test"]) else "valid")
        flops, microseconds = measure_cost(heads[0], data)
        return RunResults(
            key=self.planner.key(self.settings, test),
            parameters=count_parameters(heads[0]),
            flops=flops,
            microseconds=microseconds,
            predictions=predictions,
            history=history,
            insights=insights.arrays,
            probes=insights.probes,
            tuned=self.settings.tuned,
            withdrawn=next(iter(self.stores.values())).index.withdrawn,
        )


def _fit(progress: TrainingProgress, data: RunData, title: str) -> list[TrainedSeed]:
    fits = []
    for fit in progress.fit_seeds(data):
        mae, epochs = fit.history[fit.best_epoch - 1]["valid_mae"], f"{fit.best_epoch} of {len(fit.history)}"
        print(f"{title}, seed {fit.seed}: validation MAE {mae:.3f} at epoch {epochs}, {fit.seconds:.1f} s", flush=True)
        fits.append(fit)
    return fits
