"""Stores and batches of made-up features."""

import numpy as np
import torch

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import write_shard
from sentifuse.cache.store import Store
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.head import heads_in
from sentifuse.targets.classes import Classes
from sentifuse.targets.flags import Flags
from sentifuse.targets.score import Score

CPU = torch.device("cpu")
WIDTHS = {"text": 7, "audio": 5, "face": 3}
EVERY_KIND = (
    Score(name="valence"),
    Classes(name="emotion", classes=("anger", "joy", "neutral")),
    Flags(name="acts", columns=("asks", "laughs")),
)


def make_store(folder, rows, view="mean", joined=None, settings=None):
    """`rows` maps ids to vectors or sequences. `joined` holds the same for a joined context of 2 turns."""
    recipe = Recipe("table", 1, settings or {})
    keys = [{id_: recipe.key([kind, id_]) for id_ in own} for kind, own in (("own", rows), ("joined", joined or {}))]
    arrays = {keys[0][id_]: rows[id_] for id_ in rows} | {key: joined[id_] for id_, key in keys[1].items()}
    shard = write_shard(folder, recipe, {key: {view: np.atleast_2d(np.float32(a))} for key, a in arrays.items()}, {})
    return Store.publish(folder, Index(recipe, [view], keys[0], {2: keys[1]} if joined else {}, {}), [shard])


def ready_to_train(network, rows):
    for head in heads_in(network):
        head.start_training(rows)
    return network.train()


def random_batch(widths, rows, steps, seed=0, present=0.7, training=False):
    generator = torch.Generator().manual_seed(seed)
    masks = {name: torch.rand(rows, steps, generator=generator) < present for name in widths}
    streams = {n: torch.randn(rows, steps, w, generator=generator) * masks[n][..., None] for n, w in widths.items()}
    targets = torch.randn(rows, generator=generator) if training else None
    return Batch(streams, masks, [str(row) for row in range(rows)], targets, rows=torch.arange(rows))
