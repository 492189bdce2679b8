"""Cached features as a torch Dataset, for a training loop of your own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from sentifuse.cache.store import Rows
from sentifuse.errors import SentifuseError, suggest
from sentifuse.manifests.utterances import SPLITS, Manifest, Utterance

Item = dict[str, Any]


class UtteranceDataset(Dataset[Item]):
    """A torch Dataset of utterances with their preceding turns.

    An item holds `id`, `label` (NaN if there is none), and for each feature its values and its `<name>_mask`.
    The label is the first target's: a number for a score, and a 0 or 1 for each class or flag.

    Values are (window + 1, steps, width), oldest turn first and the utterance last, as they were stored: not scaled.
    The mask is (window + 1, steps). Rows are read from disk as they are asked for.
    """

    def __init__(
        self, features: Mapping[str, Rows], manifest: Manifest | None = None, split: str | None = None, window: int = 0
    ) -> None:
        """Without a manifest, the utterances are those that the features have, with no labels and no splits."""
        if split and (manifest is None or split not in SPLITS):
            raise SentifuseError(f"The split '{split}' needs a manifest that has it. {suggest(split, SPLITS)}")
        ids = (id_.rpartition("/") for id_ in set().union(*features.values()))
        self.manifest = manifest or Manifest(Utterance(dialogue, turn, "train") for dialogue, _, turn in ids)
        self.features, self.window = dict(features), window
        self.positions = [position for position, u in enumerate(self.manifest) if split in (None, u.split)]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, number: int) -> Item:
        position = self.positions[number]
        main = self.manifest.utterances[position]
        item: Item = {
            "id": main.id,
            "label": torch.from_numpy(self.manifest.targets[0].encode([main.label])[0]).squeeze(0),
        }
        for name, rows in self.features.items():
            turns = [*self.manifest.context(position, self.window, rows.recipe.saw_training_labels), position]
            ids = {self.window - (position - turn): self.manifest.utterances[turn].id for turn in turns}  # by slot
            values = np.full((self.window + 1, max(1, *map(rows.length, ids.values())), rows.width), np.nan, np.float32)
            for slot, id_ in ids.items():
                if id_ in rows:
                    values[slot, : rows.length(id_)] = rows[id_]
            item[name] = torch.from_numpy(np.nan_to_num(values))
            item[f"{name}_mask"] = torch.from_numpy(~np.isnan(values).all(axis=-1))
        return item

    @staticmethod
    def collate(items: Sequence[Item]) -> Item:
        """Pad the items' sequences to the longest and stack them. Pass this to a DataLoader as `collate_fn`."""
        batch: Item = {"id": [item["id"] for item in items], "label": torch.stack([item["label"] for item in items])}
        for name in items[0].keys() - batch.keys():
            batch[name] = pad_sequence([item[name].transpose(0, 1) for item in items], batch_first=True).transpose(1, 2)
        return batch
