"""Splitting a prediction among the streams and the context, as exact Shapley values over masking them.

What is split is a target's value: a score on its labels' scale, or a calibrated probability.

Shapes:
    N  utterances    P  players    W  the outputs of all targets
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from sentifuse.cache.shards import Array
from sentifuse.errors import SentifuseError
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.training.inputs import LABEL, Positions, RunData, evenly_spaced
from sentifuse.fusion.training.outputs import calibration_of

CONTEXT = "context"
ROWS_FOR_THE_MEAN = 300  # which the seeds share between them, since each row takes up to 16 predictions


class Unexplainable(SentifuseError):
    """A head of the user's own may insist on its streams."""

    def __str__(self) -> str:
        return f"This head can't be explained, since it fails when streams are masked ({self.args[0]})."


def players_of(data: RunData) -> list[str]:
    """Each stream of the utterance itself, and the other turns in all streams as one."""
    return [*data.widths, *([CONTEXT] if data.run.has_context else [])]


def shapley_values(heads: Sequence[nn.Module], data: RunData, rows: Positions) -> tuple[Array, Array]:
    """Return the heads' mean value with everything masked, (N, W), and each player's contribution, (N, P, W)."""
    players = players_of(data)
    coalitions = [{name for bit, name in enumerate(players) if n >> bit & 1} for n in range(2 ** len(players))]
    by_turns = data.run.model.axis == "turns"
    try:
        values = _values(heads, data, rows, lambda batch: [_only(batch, own, by_turns) for own in coalitions])
    except Exception as error:
        if not isinstance(data.run.model, CustomHeadSettings):
            raise
        raise Unexplainable(f"{type(error).__name__}: {error}") from error
    if not np.isfinite(values).all():
        raise Unexplainable("it gives no number")
    return values[:, 0], np.einsum("pc,ncw->npw", _weights(len(players)), values).astype(np.float32)


def mean_contributions(heads: Sequence[nn.Module], data: RunData, rows: Positions) -> dict[str, dict[str, float]]:
    """For each target and player, the mean size of its contribution. Empty if there is no split to show."""
    players, rows = players_of(data), evenly_spaced(rows, ROWS_FOR_THE_MEAN)
    if len(players) < 2:
        return {}
    try:
        parts = [shapley_values([head], data, rows[n :: len(heads)]) for n, head in enumerate(heads[: len(rows)])]
    except Unexplainable:
        return {}
    baseline, contributions = map(np.concatenate, zip(*parts, strict=True))
    split, values = {}, baseline + contributions.sum(axis=1)
    for target, own in data.objective.parts:
        predicted = contributions[np.arange(len(rows)), :, own.start + values[:, own].argmax(axis=1)]
        split[target.name] = dict(zip(players, np.abs(predicted).mean(axis=0).tolist(), strict=True))
    return split


def values_in_context(heads: Sequence[nn.Module], changed: RunData, data: RunData, origins: Positions) -> Array:
    """The heads' mean value, (N, W), for each utterance of `changed`, put in the place of the row `origins` names."""
    origin_of = dict(zip(changed.ids, origins, strict=True))

    def in_context(batch: Batch) -> list[Batch]:
        if not data.run.has_context:
            return [batch]
        around = data.batch(np.array([origin_of[id_] for id_ in batch.ids]))
        streams, masks = (
            {name: torch.cat([before[name][:, :-1], main[name][:, -1:]], dim=1) for name in main}
            for before, main in ((around.streams, batch.streams), (around.masks, batch.masks))
        )
        return [replace(around, streams=streams, masks=masks)]

    return _values(heads, changed, np.arange(len(origins)), in_context)[:, 0]


@torch.no_grad()
def _values(
    heads: Sequence[nn.Module], data: RunData, rows: Positions, variants: Callable[[Batch], list[Batch]]
) -> Array:
    """The heads' mean value for each variant of each row, (N, variants, W)."""
    heads = [head.eval() for head in heads]

    def predict(batch: Batch) -> Array:
        outputs = [head(own).prediction.reshape(len(batch.ids), -1) for own in variants(batch) for head in heads]
        return torch.stack(outputs, dim=1).unflatten(1, (-1, len(heads))).cpu().numpy()

    places, parts = zip(*data.map_batches(predict, rows), strict=True)
    outputs = data.scalings[LABEL].undo(np.concatenate(parts)[np.argsort(np.concatenate(places))])
    for number, head in enumerate(heads):
        calibration, flat = calibration_of(head, data), outputs[:, :, number].reshape(-1, outputs.shape[-1])
        values = [target.values(flat[:, own], calibration[:, own]) for target, own in data.objective.parts]
        outputs[:, :, number] = np.hstack(values).reshape(len(rows), -1, flat.shape[1])
    mean: Array = outputs.mean(axis=2)
    return mean


def _only(batch: Batch, coalition: set[str], by_turns: bool) -> Batch:
    masks = {}
    for name, mask in batch.masks.items():
        is_own = torch.arange(mask.shape[1], device=mask.device) >= (mask.shape[1] - 1 if by_turns else 0)
        masks[name] = mask & torch.where(is_own, name in coalition, CONTEXT in coalition)
    return replace(batch, streams={name: x * masks[name][..., None] for name, x in batch.streams.items()}, masks=masks)


@cache
def _weights(players: int) -> NDArray[np.float64]:
    """(P, coalitions), where a coalition's number has a bit for each player. This times their values is Shapley's."""
    weights = np.empty((players, 2**players))
    for player, coalition in np.ndindex(weights.shape):
        is_in = coalition >> player & 1
        weights[player, coalition] = (2 * is_in - 1) / players / math.comb(players - 1, coalition.bit_count() - is_in)
    return weights
