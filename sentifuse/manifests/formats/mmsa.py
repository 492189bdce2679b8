"""The feature pickles of MMSA, MulT and MultiBench: for each split, ids, transcripts, labels and padded sequences."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.pickles import read_pickle
from sentifuse.manifests.formats.tables import format_csv, parse_number
from sentifuse.manifests.ids import turn_at
from sentifuse.manifests.splits import split_called, split_named_in

ID = re.compile(r"(.+)(?:\$_\$|/)(.+)|(.+)\[(\d+)\]|(.+)_(\d+)")
MMSA_STREAMS = {"text": "text", "audio": "audio", "vision": "face"}  # MMSA's name, and ours
LABELS = ("regression_labels", "labels")  # MMSA's name, and that of MulT and MultiBench
MOSEI_LABELS = 7  # in MultiBench: the sentiment, then six emotions
# CH-SIMS also labels each stream. No head reads these, but MMSA wants them back.
OWN_LABELS = {"label_T": "regression_labels_T", "label_A": "regression_labels_A", "label_V": "regression_labels_V"}


class MMSAPickle:
    def __init__(self, path: Path) -> None:
        self.path, content = path, read_pickle(path)
        parts = {_text(name): part for name, part in content.items()} if isinstance(content, dict) else {}
        self.splits: dict[str, dict[Any, Any]] = {}
        for split in dict.fromkeys(filter(None, map(split_named_in, parts))):
            # CH-SIMS v2 also has train_mix, with placeholders for the labels of its unlabelled clips.
            names = [name for name in parts if split_called(name) == split] or [
                n for n in parts if split_named_in(n) == split
            ]
            if len(names) > 1:
                raise SentifuseError(f"{path} has both '{names[0]}' and '{names[1]}' for the split {split}. Keep one.")
            self.splits[split] = parts[names[0]]
        if not self.splits or not all(
            isinstance(part, dict) and _is_list(part.get("id")) for part in self.splits.values()
        ):
            raise SentifuseError(
                f"{path} is not laid out as MMSA's or MulT's features are: train, valid and test, each with 'id'."
            )
        self.ids = {split: list(map(self._id, part["id"])) for split, part in self.splits.items()}
        seen: dict[tuple[str, str], str] = {}
        for split, ids in self.ids.items():
            for number, id_ in enumerate(ids):
                if seen.setdefault(id_, place := f"{split}[{number}]") != place:
                    raise SentifuseError(f"{path}: {'/'.join(id_)} is both {seen[id_]} and {place}. Remove one.")

    def _id(self, id_: Any) -> tuple[str, str]:
        """Split an id into dialogue and turn. In MulT's and MultiBench's, the start time names the turn."""
        parts = [_text(part) for part in id_] if _is_list(id_) else [_text(id_)]
        if len(parts) == 1:
            return _split_id(parts[0])
        if len(parts) == 2:
            return parts[0], parts[1]
        if len(parts) != 3 or (start := parse_number(parts[1])) is None or not abs(start) < 1e15:
            raise SentifuseError(f"{self.path}: an id is neither a name, nor a video with a start and an end.")
        return parts[0], turn_at(start)

    def has(self, key: str) -> bool:
        return all(key in part for part in self.splits.values())

    def label_table(self) -> str:
        """The ids, transcripts, labels and splits as CSV, in the layout of MMSA's label.csv."""
        if not (label := next(filter(self.has, LABELS), None)):
            raise SentifuseError(
                f"{self.path} has no {' or '.join(LABELS)}. Make a workspace with --labels, then import it."
            )
        numbers = {name: key for name, key in ({"label": label} | OWN_LABELS).items() if self.has(key)}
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
                if length is None or not 0 < length < np.inf:  # aligned files say no length
                    steps = steps[filled[0] : filled[-1] + 1]
                elif filled[0] and filled[-1] >= length:  # padded in front
                    steps = steps[max(0, min(filled[0], len(steps) - int(length))) : filled[-1] + 1]
                else:
                    steps = steps[: int(length)]
                yield "/".join(id_), np.where(np.isfinite(steps), steps, np.nan).astype(np.float32)

    def _column(self, split: str, key: str) -> Any:
        values, count = self.splits[split][key], len(self.ids[split])
        if not _is_list(values) or len(values) != count:
            raise SentifuseError(f"{self.path}: '{key}' of {split} does not have a row for each of its {count} ids.")
        return values

    def _numbers(self, split: str, key: str, axes: int) -> NDArray[Any]:
        try:
            values = np.asarray(self._column(split, key))
        except ValueError:
            values = np.array(None)
        if key == "labels" and values.ndim > 1 and values.size == MOSEI_LABELS * len(values):
            values = values.reshape(len(values), MOSEI_LABELS)[:, 0]
        if axes == 1 and values.ndim and values.size == len(values):
            values = values.ravel()
        elif axes == 3 and values.ndim == 2:
            values = values[:, None]
        if values.size and (values.ndim != axes or values.dtype.kind not in "fiu"):
            shape = "a number" if axes == 1 else "a (steps, width) array of numbers, padded alike,"
            raise SentifuseError(f"{self.path}: '{key}' of {split} must hold {shape} for each id.")
        return values


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _text(value: object) -> str:
    """Convert a value to text. Nested containers give '', since a small pickle could expand beyond memory."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if _is_list(value) and all(isinstance(word, str | bytes) for word in value):  # type: ignore[attr-defined]
        return " ".join(map(_text, value))  # type: ignore[call-overload]
    return str(value).encode(errors="replace").decode() if isinstance(value, str | int | float | np.generic) else ""


def _split_id(id_: str) -> tuple[str, str]:
    dialogue, turn = filter(None, match.groups()) if (match := ID.fullmatch(id_)) else (id_, "1")
    return dialogue, turn
