"""The results of a trained run or ablation variant, as the tables and the report read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sentifuse.cache.shards import Array
from sentifuse.fusion.evaluation.predictions import MeanStd, Prediction, ensembled, scored_rows
from sentifuse.targets.base import Matrix, Target


@dataclass(frozen=True)
class RunResults:
    key: str  # a hash of all that the results depend on
    targets: list[Target]
    parameters: dict[str, int]  # `fusion`, and `all` with the input and output layers
    flops: float  # of one prediction
    microseconds: float
    has_one_step: bool  # the head reads the steps within an utterance, but no utterance has more than one
    predictions: list[Prediction]
    history: list[list[dict[str, float]]]  # for each seed and epoch: the training losses and the validation scores
    insights: dict[str, Array]
    about_insights: dict[str, Any]  # their rows' ids, and the names of their axes
    contributions: dict[str, dict[str, float]]  # by target: the mean size of each stream's, and the context's
    probes: dict[str, MeanStd]
    tuned: bool  # whether its settings were chosen on the validation or cross-validated rows
    withdrawn: str  # a hash of the withdrawals that had been made

    def learns(self, target: Target) -> bool:
        return any(own.name == target.name for own in self.targets)

    def has_scores(self, split: str, target: Target) -> bool:
        return bool(scored_rows(self.predictions, split, target))

    def ensemble(self, split: str, target: Target) -> tuple[list[Prediction], Matrix]:
        """Each labelled utterance's prediction from all seeds. Also its probabilities, or else its value."""
        rows = ensembled(scored_rows(self.predictions, split, target), [target])
        if target.names:
            return rows, np.array([row.probabilities for row in rows], np.float32)
        return rows, target.encode([row.prediction for row in rows])

    def tsne(self) -> list[list[float]]:
        """Map the first seed's fused vectors by t-SNE, as [x, y, label]. Empty if there is nothing to map."""
        from sklearn.manifold import TSNE  # here, since it is slow to import

        fused = self.insights["fused"]
        if min(fused.shape) < 2 or not np.ptp(fused, axis=0).any():
            return []
        places = TSNE(perplexity=min(30, (len(fused) - 1) / 3), random_state=0).fit_transform(fused)
        points: list[list[float]] = np.column_stack([places, self.insights["labels"]]).astype(float).round(3).tolist()
        return points
