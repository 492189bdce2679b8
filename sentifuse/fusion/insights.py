"""What goes on inside a trained run, and what it costs, for the report."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sentifuse.cache.shards import Array
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.data import Data, Positions
from sentifuse.fusion.heads.ridge import Ridge
from sentifuse.fusion.metrics import score
from sentifuse.fusion.settings import RidgeSettings
from sentifuse.fusion.trainer import PREDICTION_BATCH, evenly

MOST_ROWS = 1500  # of a split, evenly spaced: enough for a figure or a probe
TIMED_ROWS, TIMINGS = 64, 7


def gather_insights(heads: Sequence[nn.Module], data: Data, split: str) -> dict[str, Array]:
    """On a split's labelled rows: `labels`, and of the following what the head offers.

    fused      (rows, width), of the first seed: the seeds' spaces can't be averaged
    gates      (seeds, rows, layers, streams)
    routing    (seeds, rows, source, target)
    classes    (seeds, rows, 3), the probabilities of negative, neutral and positive
    * factor   (seeds,), the correlation with the label of a ridge probe on it, fitted on the training split
    """
    rows = {name: evenly(own, MOST_ROWS) for name, own in data.labelled.items()}
    by_seed: dict[str, list[Any]] = defaultdict(list)
    for head in heads:
        found = _insights(head, data, rows[split])
        if factors := [name for name in found if name.endswith(" factor")]:
            train, valid = (_insights(head, data, rows[name]) for name in ("train", "valid"))
            for name in factors:
                targets = data.targets[rows["train"]], data.targets[rows["valid"]]
                probed = _probe((train[name], targets[0]), (valid[name], targets[1]), found[name])
                found[name] = torch.tensor(score(data.labels[rows[split]], probed.cpu(), "mosi")["corr"])
        for name, values in found.items():
            by_seed[name].append(values.cpu().numpy())
    gathered = {name: seeds[0] if name == "fused" else np.stack(seeds) for name, seeds in by_seed.items()}
    gathered["labels"] = data.labels[rows[split]]
    return {name: np.ascontiguousarray(values, np.float32) for name, values in gathered.items()}


def measure_cost(head: nn.Module, data: Data) -> dict[str, float]:
    """For one prediction: the operations in matrix products, and the time within a batch."""
    rows = evenly(data.splits["valid"], TIMED_ROWS)
    batch, counter = data.batch(rows), FlopCounterMode(display=False)
    with counter, sdpa_kernel(SDPBackend.MATH):  # the counter can't see into fused attention
        head.eval()(batch)
    timings = []
    with torch.no_grad():
        for _ in range(TIMINGS):
            started = time.perf_counter()
            head(batch).prediction.cpu()
            timings.append(time.perf_counter() - started)
    return {"flops": counter.get_total_flops() / len(rows), "microseconds": 1e6 * min(timings) / len(rows)}


@torch.no_grad()
def _insights(head: nn.Module, data: Data, rows: Positions) -> dict[str, Tensor]:
    head.eval()
    order = np.argsort(data.lengths[rows], kind="stable")
    batches = (data.batch(rows[order[i : i + PREDICTION_BATCH]]) for i in range(0, len(rows), PREDICTION_BATCH))
    parts = [head(replace(batch, explain=True)).insights for batch in batches]
    return {name: torch.cat([part[name] for part in parts])[np.argsort(order)] for name in parts[0]}


@torch.no_grad()
def _probe(train: tuple[Tensor, Tensor], valid: tuple[Tensor, Tensor], unseen: Tensor) -> Tensor:
    spread = train[0].std(dim=0, correction=0) + 1e-6

    def as_batch(x: Tensor, targets: Tensor | None = None) -> Batch:
        return Batch({"x": (x / spread)[:, None]}, {"x": x.new_ones(len(x), 1, dtype=torch.bool)}, [], targets)

    ridge = Ridge({"x": unseen.shape[1]}, RidgeSettings()).to(unseen.device)
    ridge.solve(as_batch(*train), as_batch(*valid))
    prediction: Tensor = ridge(as_batch(unseen)).prediction
    return prediction
