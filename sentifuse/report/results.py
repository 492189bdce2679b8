"""What a trial left in its folder."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from sentifuse.cache.shards import Array
from sentifuse.files import read_json
from sentifuse.fusion.predictions import Prediction, averaged, read_predictions

TRIAL_FILES = ("predictions.csv", "history.csv", "metrics.json", "insights.safetensors", "trial.json")


@dataclass(frozen=True)
class TrialResult:
    key: str
    parameters: dict[str, int]  # `fusion`, and `all` with the input and output layers
    flops: float
    microseconds: float
    predictions: list[Prediction]
    curves: list[list[float]]  # each seed's validation MAE, by epoch
    insights: dict[str, Array]
    tuned: bool = False  # whether its settings were chosen on the validation or cross-validated rows
    withdrawn: str = ""  # a hash of the withdrawals that had been made

    @classmethod
    def read(cls, folder: Path) -> "TrialResult":
        curves: dict[str, list[float]] = {}
        for row in csv.DictReader((folder / "history.csv").read_text().splitlines()):
            curves.setdefault(row["seed"], []).append(float(row["valid_mae"]))
        return cls(
            **read_json(folder / "trial.json"),
            predictions=read_predictions(folder / "predictions.csv"),
            curves=list(curves.values()),
            insights=safetensors.numpy.load_file(folder / "insights.safetensors"),
        )

    def mean_predictions(self, split: str) -> dict[str, tuple[float, float]]:
        """Each labelled utterance's label, and its prediction averaged over the seeds."""
        rows = averaged(row for row in self.predictions if row.split == split)
        return {row.id: (row.label, row.prediction) for row in rows if row.label is not None}

    def tsne(self) -> list[list[float]]:
        """[x, y, label] for each fused vector of the first seed. Empty where there is nothing to map."""
        from sklearn.manifold import TSNE  # here, since it is slow to import

        fused = self.insights["fused"]
        if min(fused.shape) < 2 or not np.ptp(fused, axis=0).any():
            return []
        places = TSNE(perplexity=min(30, (len(fused) - 1) / 3), random_state=0).fit_transform(fused)
        points: list[list[float]] = np.column_stack([places, self.insights["labels"]]).astype(float).round(3).tolist()
        return points
