"""A trial: one set of settings, trained for all its seeds and written to a folder. Runs and variants are trials."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from torch import nn

from sentifuse.files import link, write_file, write_json
from sentifuse.fusion.data import Data
from sentifuse.fusion.folds import fold_manifests
from sentifuse.fusion.insights import gather_insights, measure_cost
from sentifuse.fusion.predictions import CROSS_VALIDATED, Prediction, summarise, write_predictions
from sentifuse.fusion.saving import count_parameters, load_model, save_model
from sentifuse.fusion.seeds import fit_seeds, for_each_seed
from sentifuse.fusion.settings import Disturbance, RunSettings
from sentifuse.fusion.trainer import Fit, default_device, predict
from sentifuse.manifests.tables import format_csv
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.workspace.adapters import adapter_in, stored_adapter
from sentifuse.workspace.plans import Planner

SCORED_SPLITS = ("valid", "test")


class Trial:
    def __init__(self, planner: Planner, title: str, settings: RunSettings) -> None:
        self.planner, self.title, self.settings = planner, title, settings
        self.stores, self._plan = planner.stores(settings), planner.plan(settings)
        self.adapters = {name: path for name, store in self.stores.items() if (path := stored_adapter(store))}

    def train(self, folder: Path) -> None:
        folds = list(fold_manifests(self.planner.manifest, self.settings.folds, self.settings.group))
        fits = self._fit(self._data, self.title)
        predictions = self._predictions(self._data, [fit.head for fit in fits])
        for number, manifest in enumerate(folds, start=1):
            data = self._load(manifest)
            heads = [fit.head for fit in self._fit(data, f"{self.title}, fold {number}")]
            predictions += [
                p._replace(split=CROSS_VALIDATED) for p in self._predictions(data, heads) if p.split == "test"
            ]

        save_model(folder / "model", self.settings, self._data, self.stores, fits, **self._provenance())
        for feature, adapter in self.adapters.items():
            link(adapter, adapter_in(folder / "model", feature))
        history = ([fit.seed, epoch, *row.values()] for fit in fits for epoch, row in enumerate(fit.history, start=1))
        write_file(folder / "history.csv", format_csv(["seed", "epoch", *fits[0].history[0]], history))
        self._write(folder, self._data, [fit.head for fit in fits], predictions, Disturbance())

    def test(self, trained: Path, disturbance: Disturbance, folder: Path) -> None:
        """Score the heads in `trained` on disturbed streams. Each seed meets its own noise."""
        model = load_model(trained / "model", self.settings.model)
        heads = [head.to(self._data.device) for head in model.heads]
        predictions = [
            prediction._replace(seed=str(seed))
            for seed, head in enumerate(heads)
            for prediction in self._predictions(self._data.disturbed(disturbance, seed), [head])
        ]
        self._write(folder, self._data.disturbed(disturbance, 0), heads[:1], predictions, disturbance)

    def _provenance(self) -> dict[str, Any]:
        """What predicting needs besides the recipes, which name no path."""
        params = self.planner.params
        return {
            "versions": self._plan["versions"],
            "dataset": {k: getattr(params.dataset, k) for k in ("protocol", "range", "columns", "channel", "side")},
            "encoders": {n: f.model for n in self.stores if isinstance(f := params.features[n], EncoderSettings)},
        }

    @cached_property
    def _data(self) -> Data:
        return self._load(self.planner.manifest)

    def _load(self, manifest: Manifest) -> Data:
        return Data(manifest, self.stores, self.settings, default_device())

    def _fit(self, data: Data, title: str) -> list[Fit]:
        fits = []
        for fit in fit_seeds(data, self.settings):
            mae, epochs = fit.history[fit.best_epoch - 1]["valid_mae"], f"{fit.best_epoch} of {len(fit.history)}"
            print(
                f"{title}, seed {fit.seed}: validation MAE {mae:.3f} at epoch {epochs}, {fit.seconds:.1f} s", flush=True
            )
            fits.append(fit)
        return fits

    def _predictions(self, data: Data, heads: Sequence[nn.Module]) -> list[Prediction]:
        unlabelled = np.setdiff1d(data.splits["train"], data.labelled["train"])
        rows = {split: data.splits[split] for split in SCORED_SPLITS} | {"train": unlabelled}
        seeds = for_each_seed(lambda seed: [predict(heads[seed], data, own) for own in rows.values()], len(heads), data)
        return [
            Prediction(data.ids[row], split, str(seed), data.manifest.utterances[row].label, value)
            for seed, splits in enumerate(seeds)
            for (split, own), values in zip(rows.items(), splits, strict=True)
            for row, value in zip(own, values, strict=True)
        ]

    def _write(
        self, folder: Path, data: Data, heads: Sequence[nn.Module], predictions: list[Prediction], test: Disturbance
    ) -> None:
        write_predictions(folder / "predictions.csv", predictions)
        scores = {
            split: summarise(predictions, split, self.planner.protocol) for split in (*SCORED_SPLITS, CROSS_VALIDATED)
        }
        metrics = {split: {m: spread._asdict() for m, spread in own.items()} for split, own in scores.items() if own}
        tuned_on = {"tuned_on": ", ".join(split for split in metrics if split != "test")} if self.settings.tuned else {}
        write_json(folder / "metrics.json", metrics | tuned_on)
        insights = gather_insights(heads, data, "test" if scores["test"] else "valid")
        write_file(folder / "insights.safetensors", safetensors.numpy.save(insights))
        summary = {"parameters": count_parameters(heads[0]), **measure_cost(heads[0], data)}
        marks = {"tuned": self.settings.tuned, "withdrawn": next(iter(self.stores.values())).index.withdrawn}
        write_json(folder / "trial.json", {"key": self.planner.key(self.settings, test), **summary, **marks})
