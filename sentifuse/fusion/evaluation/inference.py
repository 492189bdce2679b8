"""Turning a head's outputs into predictions."""

from torch import nn

from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, Prediction
from sentifuse.fusion.training.inputs import Positions, RunData
from sentifuse.fusion.training.outputs import calibration_of, predict_outputs


def predict_rows(head: nn.Module, data: RunData, rows: Positions, seed: int, split: str = "") -> list[Prediction]:
    """One prediction for each utterance and target. It has the utterance's split, unless one is given."""
    outputs, calibration = predict_outputs(head, data, rows), calibration_of(head, data)
    utterances, predictions = [data.manifest.utterances[row] for row in rows], []
    for target, own in data.objective.parts:
        labels, probabilities = target.decode(outputs[:, own], calibration[:, own])
        predictions += [
            Prediction(
                u.id,
                split or u.split,
                str(seed),
                data.manifest.label_of(u, target.name),
                label,
                target.name,
                tuple(values),
                u.fold if split == CROSS_VALIDATED else "",
            )
            for u, label, values in zip(utterances, labels, probabilities.tolist(), strict=True)
        ]
    return predictions
