"""What goes on inside a trained run, and what it costs, for the report."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sentifuse.cache.shards import Array
from sentifuse.fusion.evaluation.explanations import mean_contributions
from sentifuse.fusion.evaluation.predictions import MeanStd
from sentifuse.fusion.training.inputs import Positions, RunData, evenly_spaced
from sentifuse.fusion.training.workers import for_each_seed
from sentifuse.targets.score_metrics import score

MOST_ROWS = 1500  # of a split, evenly spaced: enough for a figure or a probe
TIMED_ROWS, TIMINGS = 64, 7
AXES = {
    "labels": ("row",),
    "fused": ("row", "width"),
    "gates": ("seed", "row", "layer", "stream"),
    "routing": ("seed", "row", "source stream", "target stream"),
}


class Insights(NamedTuple):
    """What the heads of a run offer in their `Output`, on the labelled rows of one split."""

    # `labels` is (rows,), of the first target. `fused` is the first seed's, since the seeds' spaces differ.
    # The rest are (seeds, rows, ...).
    arrays: dict[str, Array]
    description: dict[str, Any]  # the rows' `ids`, the `streams`, and each array's `axes`
    contributions: dict[str, dict[str, float]]  # see `mean_contributions`
    probes: dict[str, MeanStd]  # the correlation with the label of a ridge probe that was fitted on the training split


def gather_insights(heads: Sequence[nn.Module], data: RunData, split: str) -> Insights:
    rows = {name: evenly_spaced(own, MOST_ROWS) for name, own in data.labelled.items()}
    first, columns = data.objective.parts[0]
    labels = data.labels[rows[split], columns]

    def of_seed(seed: int) -> tuple[dict[str, Array], dict[str, float]]:
        insights, vectors = _explain(heads[seed], data, rows[split])
        correlations = _probe(heads[seed], data, rows, split, vectors) if vectors else {}
        return {name: values.cpu().numpy() for name, values in insights.items()}, correlations

    insights, probes = zip(*for_each_seed(of_seed, replace(data.run, seeds=len(heads)), data.device), strict=True)
    arrays = {n: own if n == "fused" else np.stack([seed[n] for seed in insights]) for n, own in insights[0].items()}
    arrays["labels"] = np.nan_to_num(first.colours(labels))
    axes = {name: [*AXES.get(name, ("seed", "row")), *[""] * x.ndim][: x.ndim] for name, x in arrays.items()}
    return Insights(
        {name: np.ascontiguousarray(values, np.float32) for name, values in arrays.items()},
        {"ids": [data.ids[row] for row in rows[split]], "streams": list(data.widths), "axes": axes},
        mean_contributions(heads, data, data.labelled[split]),
        {name: MeanStd.of([seed[name] for seed in probes]) for name in probes[0]},
    )


def measure_cost(head: nn.Module, data: RunData) -> tuple[float, float]:
    """The FLOPs in matrix products, and the microseconds, that one prediction takes within a batch."""
    rows = evenly_spaced(data.splits["valid"], TIMED_ROWS)
    batch, counter = data.batch(rows), FlopCounterMode(display=False)
    with counter, sdpa_kernel(SDPBackend.MATH):  # the counter can't see into fused attention
        head.eval()(batch)
    timings = []
    with torch.no_grad():
        for _ in range(TIMINGS):
            started = time.perf_counter()
            head(batch).prediction.cpu()
            timings.append(time.perf_counter() - started)
    return counter.get_total_flops() / len(rows), 1e6 * min(timings) / len(rows)


@torch.no_grad()
def _explain(head: nn.Module, data: RunData, rows: Positions) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The head's insights and its vectors to probe, in the order of `rows`."""
    head.eval()
    batches = data.map_batches(lambda batch: head(replace(batch, explain=True)), rows)
    order = np.argsort(np.concatenate([places for places, _ in batches]))

    def joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        return {name: torch.cat([part[name] for part in parts])[order] for name in parts[0]}

    return joined([output.insights for _, output in batches]), joined([output.probes for _, output in batches])


def _probe(
    head: nn.Module, data: RunData, rows: Mapping[str, Positions], split: str, unseen: dict[str, Tensor]
) -> dict[str, float]:
    """Fit the first target linearly on each vector, and give the correlation with the label on the `unseen` ones."""
    target, own = data.objective.parts[0]
    targets = data.targets.reshape(len(data.targets), -1)[:, own]
    train, valid = (evenly_spaced(data.known(data.labelled[name], own), MOST_ROWS) for name in ("train", "valid"))
    (_, train_x), (_, valid_x) = _explain(head, data, train), _explain(head, data, valid)
    truth, correlations = data.labels[rows[split], own], {}
    for name, x in train_x.items():
        std = x.std(dim=0, correction=0) + 1e-6
        weights, bias = target.fit_linear((x / std, targets[train]), (valid_x[name] / std, targets[valid]), "l1", False)
        values, known = (unseen[name] / std @ weights.T + bias).cpu().numpy(), ~np.isnan(truth)
        correlations[name] = score(truth[known], values[known], "plain")["corr"] if known.any() else math.nan
    return correlations
