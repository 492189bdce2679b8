"""The feature pickles of the MMSA toolkit: for each split, ids, transcripts, labels and padded sequences."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sentifuse.errors import SentifuseError
from sentifuse.manifests.pickles import read_pickle
from sentifuse.manifests.splits import split_named_in
from sentifuse.manifests.tables import format_csv

ID = re.compile(r"(.+)(?:\$_\$|/)(.+)|(.+)\[(\d+)\]|(.+)_(\d+)")
STREAMS = {"text": "text", "audio": "audio", "vision": "face"}  # MMSA's name, and ours
# CH-SIMS also labels each stream. No head reads these, but MMSA wants them back.
OWN_LABELS = {"label_T": "regression_labels_T", "label_A": "regression_labels_A", "label_V": "regression_labels_V"}


class MMSAPickle:
    def __init__(self, path: Path) -> None:
        self.path, content = path, read_pickle(path)
        parts = content.items() if isinstance(content, dict) else ()
        self.splits = {split: part for name, part in parts if (split := split_named_in(str(name)))}
        if not self.splits or not all(isinstance(part, dict) and "id" in part for part in self.splits.values()):
            raise SentifuseError(
                f"{path} is not laid out as MMSA's features are: train, valid and test, each with 'id'."
            )
        self.ids = {split: [_split_id(_text(id_)) for id_ in part["id"]] for split, part in self.splits.items()}
        seen: dict[tuple[str, str], str] = {}
        for split, ids in self.ids.items():
            for number, id_ in enumerate(ids):
                if seen.setdefault(id_, place := f"{split}[{number}]") != place:
                    raise SentifuseError(f"{path}: {'/'.join(id_)} is both {seen[id_]} and {place}. Remove one.")

    def has(self, key: str) -> bool:
        return all(key in part for part in self.splits.values())

    def label_table(self) -> str:
        """As CSV, in the layout of MMSA's label.csv."""
        if not self.has("regression_labels"):
            raise SentifuseError(
                f"{self.path} has no regression_labels. Make a workspace with --labels, then import it."
            )
        numbers = {name: key for name, key in ({"label": "regression_labels"} | OWN_LABELS).items() if self.has(key)}
        rows = []
        for split, ids in self.ids.items():
            texts = map(_text, self._column(split, "raw_text")) if self.has("raw_text") else [""] * len(ids)
            labels = zip(*(self._numbers(split, key, axes=1) for key in numbers.values()), strict=True)
            rows += [[*id_, text, *map(str, own), split] for id_, text, own in zip(ids, texts, labels, strict=True)]
        return format_csv(["video_id", "clip_id", "text", *numbers, "mode"], rows)

    def width(self, key: str) -> int:
        widths = {self._numbers(split, key, axes=3).shape[2] for split, ids in self.ids.items() if ids}
        if len(widths) != 1:
            raise SentifuseError(f"{self.path}: '{key}' has the widths {sorted(widths)}. Give every split the same.")
        return int(widths.pop())

    def sequences(self, key: str) -> Iterator[tuple[str, NDArray[np.float32]]]:
        """Each id's steps without their padding. MMSA's -inf, a value that could not be measured, becomes NaN."""
        for split, ids in self.ids.items():
            has_lengths = f"{key}_lengths" in self.splits[split]
            lengths = self._numbers(split, f"{key}_lengths", axes=1).tolist() if has_lengths else [None] * len(ids)
            for id_, steps, length in zip(ids, self._numbers(split, key, axes=3), lengths, strict=True):
                filled = np.flatnonzero(steps.any(axis=1))
                if not len(filled):
                    continue
                if length is None or filled[0] >= length:  # aligned files say no length, and some pad in front
                    steps = steps[filled[0] : filled[-1] + 1]
                else:
                    steps = steps[: int(length)]
                yield "/".join(id_), np.where(np.isfinite(steps), steps, np.nan).astype(np.float32)

    def _column(self, split: str, key: str) -> Any:
        values, count = self.splits[split][key], len(self.ids[split])
        if not hasattr(values, "__len__") or len(values) != count:
            raise SentifuseError(f"{self.path}: '{key}' of {split} does not have a row for each of its {count} ids.")
        return values

    def _numbers(self, split: str, key: str, axes: int) -> NDArray[Any]:
        try:
            values = np.asarray(self._column(split, key))
        except ValueError:
            values = np.array(None)
        if axes == 1 and values.ndim and values.size == len(values):
            values = values.ravel()
        elif axes == 3 and values.ndim == 2:
            values = values[:, None]
        if values.size and (values.ndim != axes or values.dtype.kind not in "fiu"):
            shape = "a number" if axes == 1 else "a (steps, width) array of numbers, padded alike,"
            raise SentifuseError(f"{self.path}: '{key}' of {split} must hold {shape} for each id.")
        return values


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _split_id(id_: str) -> tuple[str, str]:
    dialogue, turn = filter(None, match.groups()) if (match := ID.fullmatch(id_)) else (id_, "1")
    return dialogue, turn
