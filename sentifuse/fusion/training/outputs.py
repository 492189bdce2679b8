"""A head's outputs for some utterances: computing them, calibrating them, and scoring them for early stopping."""

import numpy as np
import torch
from torch import nn

from sentifuse.cache.shards import Array
from sentifuse.fusion.training.inputs import LABEL, Positions, RunData
from sentifuse.fusion.training.linear_path import CALIBRATION
from sentifuse.targets.objective import VALID_ERROR, history_column


@torch.no_grad()
def predict_outputs(head: nn.Module, data: RunData, rows: Positions) -> Array:
    """(rows, W): each score on its labels' own scale, and the logits of each class or flag."""
    head.eval()
    scaled = np.empty((len(rows), data.objective.width), dtype=np.float32)
    for places, prediction in data.map_batches(lambda batch: head(batch).prediction, rows):
        scaled[places] = prediction.reshape(len(places), -1).cpu().numpy()
    return data.scalings[LABEL].undo(scaled)


def calibration_of(head: nn.Module, data: RunData) -> Array:
    """(3, W). A head that predicts only scores has none, and needs none."""
    if data.objective.has_probabilities:
        return head.get_buffer(CALIBRATION).cpu().numpy()
    return np.zeros((3, data.objective.width), np.float32)


def validate_and_calibrate(head: nn.Module, data: RunData, outputs: Array) -> dict[str, float]:
    """Give the head the calibration that fits its outputs on the validation rows, and return its scores there."""
    valid, scores, error, calibrations = data.labelled["valid"], {}, 0.0, []
    for target, own in data.objective.parts:
        known = np.isin(valid, data.known(valid, own))
        values, truth = outputs[known, own], data.labels[valid[known], own]
        training = data.labels[data.known(data.labelled["train"], own), own]
        calibrations.append(target.calibrate(values, truth, training))
        guess = target.encode(target.decode(values, calibrations[-1])[0])
        main = target.metrics(truth, guess, np.ones((1, len(truth))))[target.main_metric]
        scores[history_column(data.objective.targets, target)] = main.item()
        error += target.validation_error(values, truth) / float(data.scalings[LABEL].std[own].mean())
    if data.objective.has_probabilities:
        head.get_buffer(CALIBRATION).copy_(torch.from_numpy(np.hstack(calibrations)))
    return scores | {VALID_ERROR: error}
