"""What goes on inside a trained run, and what it costs, for the report."""

import time
from collections.abc import Sequence
from dataclasses import replace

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
from sentifuse.fusion.seeds import for_each_seed
from sentifuse.fusion.settings import RidgeSettings
from sentifuse.fusion.trainer import evenly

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

    def of_seed(seed: int) -> dict[str, Array]:
        found = _insights(heads[seed], data, rows[split])
        if factors := [name for name in found if name.endswith(" factor")]:
            train, valid = (_insights(heads[seed], data, rows[name]) for name in ("train", "valid"))
            for name in factors:
                targets = data.targets[rows["train"]], data.targets[rows["valid"]]
                probed = _probe((train[name], targets[0]), (valid[name], targets[1]), found[name])
                found[name] = torch.tensor(score(data.labels[rows[split]], probed.cpu(), "mosi")["corr"])
        return {name: values.cpu().numpy() for name, values in found.items()}

    seeds = list(for_each_seed(of_seed, len(heads), data))
    gathered = {n: first if n == "fused" else np.stack([seed[n] for seed in seeds]) for n, first in seeds[0].items()}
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
    places, parts = zip(
        *((own, head(replace(batch, explain=True)).insights) for own, batch in data.in_parts(rows)), strict=True
    )
    return {name: torch.cat([part[name] for part in parts])[np.argsort(np.concatenate(places))] for name in parts[0]}


@torch.no_grad()
def _probe(train: tuple[Tensor, Tensor], valid: tuple[Tensor, Tensor], unseen: Tensor) -> Tensor:
    spread = train[0].std(dim=0, correction=0) + 1e-6

    def as_batch(x: Tensor, targets: Tensor | None = None) -> Batch:
        return Batch({"x": (x / spread)[:, None]}, {"x": x.new_ones(len(x), 1, dtype=torch.bool)}, [], targets)

    ridge = Ridge({"x": unseen.shape[1]}, RidgeSettings()).to(unseen.device)
    ridge.solve(as_batch(*train), as_batch(*valid))
    prediction: Tensor = ridge(as_batch(unseen)).prediction
    return prediction
