"""The results of a trained run or ablation variant, as the tables and the report read them."""

from dataclasses import dataclass

import numpy as np

from sentifuse.cache.shards import Array
from sentifuse.fusion.evaluation.predictions import MeanStd, Prediction, averaged


@dataclass(frozen=True)
class RunResults:
    key: str  # a hash of all that the results depend on
    parameters: dict[str, int]  # `fusion`, and `all` with the input and output layers
    flops: float  # of one prediction
    microseconds: float
    predictions: list[Prediction]
    history: list[list[dict[str, float]]]  # for each seed and epoch: the training losses and the validation MAE
    insights: dict[str, Array]
    probes: dict[str, MeanStd]
    tuned: bool  # whether its settings were chosen on the validation or cross-validated rows
    withdrawn: str  # a hash of the withdrawals that had been made

    def mean_predictions(self, split: str) -> dict[str, tuple[float, float]]:
        """Each labelled utterance's label, and its prediction averaged over the seeds."""
        rows = averaged(row for row in self.predictions if row.split == split)
        return {row.id: (row.label, row.prediction) for row in rows if row.label is not None}

    def tsne(self) -> list[list[float]]:
        """Map the first seed's fused vectors by t-SNE, as [x, y, label]. Empty if there is nothing to map."""
        from sklearn.manifold import TSNE  # here, since it is slow to import

        fused = self.insights["fused"]
        if min(fused.shape) < 2 or not np.ptp(fused, axis=0).any():
            return []
        places = TSNE(perplexity=min(30, (len(fused) - 1) / 3), random_state=0).fit_transform(fused)
        points: list[list[float]] = np.column_stack([places, self.insights["labels"]]).astype(float).round(3).tolist()
        return points
