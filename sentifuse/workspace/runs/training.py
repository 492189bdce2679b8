"""Training one set of settings for all its seeds and folds, and gathering the results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from sentifuse.cache.memory import AnyStore
from sentifuse.device import default_device
from sentifuse.files import link
from sentifuse.fusion.evaluation.inference import predict_rows
from sentifuse.fusion.evaluation.insights import Insights, gather_insights, measure_cost
from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, Prediction
from sentifuse.fusion.settings import Perturbation, RunSettings
from sentifuse.fusion.training.erasing import ErasedStore
from sentifuse.fusion.training.inputs import Positions, RunData
from sentifuse.fusion.training.progress import TrainingProgress
from sentifuse.fusion.training.saving import count_parameters, load_model, save_model
from sentifuse.fusion.training.trainer import TrainedSeed
from sentifuse.fusion.training.workers import for_each_seed, for_each_training
from sentifuse.machine import SCHEDULER_VARIABLE
from sentifuse.manifests.folds import fold_manifests, has_only_folds, with_validation_folds
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.report.results import RunResults
from sentifuse.report.scores import format_number, metric_title
from sentifuse.targets.objective import history_column
from sentifuse.workspace.features.adapters import adapter_in, stored_adapter
from sentifuse.workspace.runs.folder import RunFolder
from sentifuse.workspace.runs.plans import Planner


class FoldResults(NamedTuple):
    heads: list[nn.Module]
    predictions: list[Prediction]
    insights: Insights | None


class TrainingJob:
    def __init__(self, planner: Planner, title: str, settings: RunSettings) -> None:
        self.planner, self.title, self.settings = planner, title, settings
        self.stores, self._plan = planner.stores(settings), planner.plan(settings)
        self.adapters = {name: path for name, store in self.stores.items() if (path := stored_adapter(store))}
        self._fold_heads: list[list[nn.Module]] = []
        self._from_cluster: dict[int, list[TrainedSeed]] = {}  # by the fold's number. The main training comes last

    def train(self, folder: RunFolder) -> None:
        data, folds = self._data, self._folds  # read before the clock starts
        self._train_on_cluster(with_main=True)
        progress = TrainingProgress(self.title, self.settings, rounds=1 + len(folds))
        fits = self._fit(progress, data, len(folds), self.title)
        save_model(folder.model, self.settings, data, self.stores, fits, **self._provenance())
        for feature, adapter in self.adapters.items():
            link(adapter, adapter_in(folder.model, feature))
        folder.write(self._results([fit.head for fit in fits], [fit.history for fit in fits], Perturbation(), progress))

    def test(self, trained: RunFolder, perturbation: Perturbation, folder: RunFolder) -> None:
        """Score the heads in `trained` on perturbed streams.

        The folds' heads are not saved. So they are trained again, once for all the perturbations of this job.
        """
        heads = [head.to(self._data.device) for head in load_model(trained.model, self.settings.model).heads]
        if self._folds and not self._fold_heads:
            self._train_on_cluster(with_main=False)
        progress = TrainingProgress(self.title, self.settings, rounds=len(self._folds))
        folder.write(self._results(heads, trained.read().history, perturbation, progress))

    def _train_on_cluster(self, with_main: bool) -> None:
        if self.settings.model.closed_form or not (address := os.environ.get(SCHEDULER_VARIABLE)):
            return
        from sentifuse.workspace.runs.cluster_training import Round, fit_on_cluster  # here, since it needs Dask

        run, data = self.settings, self._data
        rounds = [Round.of(fold, self.planner.stores(run, number), run) for number, fold in enumerate(self._folds)]
        rounds += [Round.of(data.manifest, self.stores, data.run)] if with_main else []
        run.model.build(data.widths, data.objective.width)  # which loads the code of the heads that come back
        self._from_cluster = fit_on_cluster(address, self.title, rounds)

    def _fit(self, progress: TrainingProgress, data: RunData, number: int, title: str) -> list[TrainedSeed]:
        fits, targets = [], data.objective.targets
        metric, column = targets[0].main_metric, history_column(targets, targets[0])
        for fit in self._from_cluster.get(number) or progress.fit_seeds(data, number):
            score = f"{metric_title(metric)} {format_number(metric, fit.history[fit.best_epoch - 1][column])}"
            epochs = f"{fit.best_epoch} of {len(fit.history)}"
            print(f"{title}, seed {fit.seed}: validation {score} at epoch {epochs}, {fit.seconds:.1f} s", flush=True)
            fits.append(fit)
        return fits

    def _provenance(self) -> dict[str, Any]:
        """The entries of model.json that predicting needs besides the recipes."""
        params = self.planner.params
        return {
            "versions": self._plan["versions"],
            "dataset": {k: getattr(params.dataset, k) for k in ("protocol", "range", "columns", "channel", "side")},
            "encoders": {n: f.model for n in self.stores if isinstance(f := params.features[n], EncoderSettings)},
        }

    @cached_property
    def _folds(self) -> list[Manifest]:
        return list(fold_manifests(self.planner.manifest, self.settings.folds, self.settings.group))

    @cached_property
    def _data(self) -> RunData:
        """That of the model which is saved. It is refitted only if no validation score is taken from it."""
        if has_only_folds(manifest := self.planner.manifest):
            return RunData(with_validation_folds(manifest), self.stores, self.settings, default_device())
        return RunData(manifest, self.stores, replace(self.settings, refit=False), default_device())

    def _results(
        self,
        heads: Sequence[nn.Module],
        history: list[list[dict[str, float]]],
        test: Perturbation,
        progress: TrainingProgress,
    ) -> RunResults:
        data, only_folds = self._erased(self._data, test), has_only_folds(self.planner.manifest)
        unlabelled = [np.setdiff1d(data.splits[split], data.labelled[split]) for split in ("train", "valid")]
        if only_folds:
            predictions = _predict(data, heads, {"train": np.concatenate(unlabelled)}, test)
            insights = None
        else:
            rows = {"valid": data.splits["valid"], "test": data.splits["test"], "train": unlabelled[0]}
            predictions = _predict(data, heads, rows, test)
            insights = _insights(heads, data, test, "test" if len(data.labelled["test"]) else "valid")
        work = partial(self._fold_results, test, progress, only_folds)
        folds = for_each_training(work, [self.settings] * len(self._folds), data.device)
        self._fold_heads = [fold.heads for fold in folds]
        predictions += [row for fold in folds for row in fold.predictions]
        insights = insights or folds[0].insights
        assert insights is not None
        flops, microseconds = measure_cost(heads[0], data)
        return RunResults(
            key=self.planner.key(self.settings, test),
            targets=list(data.objective.targets),
            parameters=count_parameters(heads[0]),
            flops=flops,
            microseconds=microseconds,
            has_one_step=self.settings.model.axis != "turns" and bool(data.lengths.max() == 1),
            predictions=predictions,
            history=history,
            insights=insights.arrays,
            about_insights=insights.description,
            contributions=insights.contributions,
            probes=insights.probes,
            tuned=self.settings.tuned,
            withdrawn=next(iter(self.stores.values())).index.withdrawn,
        )

    def _fold_results(self, test: Perturbation, progress: TrainingProgress, explain: bool, number: int) -> FoldResults:
        """With `explain`, the first fold gives insights too."""
        data = RunData(self._folds[number], self.planner.stores(self.settings, number), self.settings, default_device())
        title = f"{self.title}, fold {data.manifest.utterances[data.splits['test'][0]].fold}"
        if self._fold_heads:
            heads = self._fold_heads[number]
        else:
            heads = [fit.head for fit in self._fit(progress, data, number, title)]
        data = self._erased(data, test, number)
        predictions = _predict(data, heads, {CROSS_VALIDATED: data.splits["test"]}, test)
        insights = _insights(heads, data, test, "test") if explain and number == 0 else None
        return FoldResults(heads, predictions, insights)

    def _erased(self, data: RunData, test: Perturbation, fold: int | None = None) -> RunData:
        """Erased tokens come from features of their own. Frames are erased as they are read."""
        if not test.erase:
            return data
        whole, training = self.planner.stores(self.settings, fold), [data.ids[row] for row in data.splits["train"]]
        erased = {
            name: ErasedStore(whole[name], stream, rate, training)
            for stream, rate in test.erase.items()
            for name in self.settings.features_of(stream)
        }
        stores: dict[str, AnyStore] = {**whole, **erased, **self.planner.erased_stores(self.settings, test, fold)}
        return RunData(data.manifest, stores, data.run, data.device, data.scalings)


def _insights(heads: Sequence[nn.Module], data: RunData, test: Perturbation, split: str) -> Insights:
    """Of a perturbed test, only the first seed's fused vectors are ever shown."""
    return gather_insights(heads if test == Perturbation() else heads[:1], data.perturbed(test, 0), split)


def _predict(
    data: RunData, heads: Sequence[nn.Module], rows: Mapping[str, Positions], test: Perturbation
) -> list[Prediction]:
    """Each seed's predictions for these rows, by the split to file them under. Each seed gets its own noise."""

    def of_seed(seed: int) -> list[Prediction]:
        own = data.perturbed(test, seed)
        return [row for split, part in rows.items() for row in predict_rows(heads[seed], own, part, seed, split)]

    return [row for seed in for_each_seed(of_seed, data.run, data.device) for row in seed]
