"""A run's inputs: read from the stores, standardised, and arranged along the head's time axis.

They are kept on the device. Sequences that are too large for that stay on disk, and are read a batch at a time.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sentifuse.cache.keys import AT_LAYER
from sentifuse.cache.memory import AnyStore
from sentifuse.cache.shards import Array
from sentifuse.device import BatchSize
from sentifuse.errors import SentifuseError
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.settings import STREAMS, FeatureView, Perturbation, RunSettings, StreamName
from sentifuse.fusion.training import time_axis
from sentifuse.fusion.training.cuda_graphs import is_replayed, padded_length
from sentifuse.fusion.training.scaling import Scaling
from sentifuse.fusion.training.time_axis import TimeAxis
from sentifuse.fusion.training.turns import Turns
from sentifuse.manifests.utterances import SPLITS, Manifest
from sentifuse.numerics.pooling import mean_of_steps
from sentifuse.targets.base import PART
from sentifuse.targets.objective import Objective

SEQUENCE = "sequence"
LABEL = "label"
PREDICTION_BATCH = 128
MOST_CPU_BYTES = 2 * 2**30  # of sequences; a GPU may give them half of its free memory

Positions = NDArray[np.intp]
Result = TypeVar("Result")


def choose_views(names: Sequence[str], stores: Mapping[str, AnyStore], axis: str) -> list[FeatureView]:
    """Resolve a stream's entries.

    A bare feature name means its sequence for a head that reads steps, and its pooled vectors for any other.
    """
    sources = []
    for name in names:
        feature, view = FeatureView.parse(name)
        stored = [view for view in stores[feature].index.views if AT_LAYER not in view]  # one layer has to be named
        suitable = [v for v in stored if (v == SEQUENCE) == (axis != "turns")]
        sources += [FeatureView(feature, v) for v in ([view] if view else suitable or stored)]
    return sources


class RunData:
    """A run's features and labels as tensors. Pass a trained run's `scalings`, or they are fitted on `train`."""

    def __init__(
        self,
        manifest: Manifest,
        stores: Mapping[str, AnyStore],
        run: RunSettings,
        device: torch.device,
        scalings: Mapping[str, Scaling] | None = None,
    ) -> None:
        self.manifest, self.device = manifest, device
        self._stores, self.run = stores, run
        self.ids = [utterance.id for utterance in manifest]
        self.objective = Objective(tuple(map(manifest.target, run.targets)) or manifest.targets, run.loss)
        self.labels = np.hstack([target.encode(manifest.labels(target.name)) for target in self.objective.targets])
        self.splits = {split: np.flatnonzero([u.split == split for u in manifest]) for split in SPLITS}
        self.labelled = {split: rows[~np.isnan(self.labels[rows]).all(axis=1)] for split, rows in self.splits.items()}
        self.scalings = dict(scalings or {LABEL: self._label_scaling()})
        self.targets = self._standardised(self.labels)
        own_labels = {stream for target in self.objective.targets for stream in target.streams}
        self._stream_targets: dict[str, Tensor] = {s: self._standardised(self._stream_labels(s)) for s in own_labels}

        self._views = {s: choose_views(run.streams[s], stores, run.model.axis) for s in STREAMS if s in run.streams}
        self._rows = {s: stores[s.feature].rows(s.view) for own in self._views.values() for s in own}
        # A trained run knows the width even of a feature that none of these rows has.
        self._widths = {s: len(scalings[str(s)].mean) if scalings else rows.width for s, rows in self._rows.items()}
        self._stream_widths = {name: sum(self._widths[s] for s in own) for name, own in self._views.items()}
        # With the speakers apart, a step's first half is for the others' turns, and its second half for the speaker's.
        halves = 2 if run.speakers == "apart" else 1
        self.widths: dict[str, int] = {name: halves * width for name, width in self._stream_widths.items()}
        self._same_speaker: Tensor | None = None
        on_cpu = PREDICTION_BATCH // 4 if run.model.axis != "turns" else PREDICTION_BATCH  # where padding costs time
        self._prediction_batch = BatchSize(device, cpu=on_cpu, gpu=8 * PREDICTION_BATCH)
        self._perturbation, self._noise = Perturbation(), torch.Generator()
        self._resident: dict[StreamName, tuple[Tensor, Tensor, Tensor]] = {}
        self._turns = Turns(manifest, run) if run.model.axis == "turns" else None
        if turns := self._turns:
            self._resident = {stream: self._to_device(self._turns_of(stream, turns)) for stream in self._views}
            self.lengths = turns.needed
            if run.speakers == "apart":
                self._same_speaker = torch.from_numpy(turns.same_speaker()).to(device)
            return

        training = [self.ids[row] for row in self.splits["train"]]
        for source, rows in self._rows.items():
            self._fit(source, (rows[id_] for id_ in training if id_ in rows))
        self._step_counts = self._count_steps()
        self.lengths = np.max(list(self._step_counts.values()), axis=0)
        size = sum(4 * self._stream_widths[stream] * counts.sum() for stream, counts in self._step_counts.items())
        if size <= (torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else MOST_CPU_BYTES):
            rows_and_length = np.arange(len(manifest)), self.lengths.max()
            self._resident = {s: self._to_device(self._steps(s, *rows_and_length)) for s in self._views}

    def batch(self, rows: Positions, epoch: float | None = None) -> Batch:
        """A batch of these utterances. Passing `epoch` marks it as a training batch, which includes the targets."""
        on_device = torch.from_numpy(rows).to(self.device, non_blocking=True)
        steps: Tensor | slice = slice(None)
        if self._turns and self._turns.is_whole:
            steps = torch.tensor(self._turns.steps(self._length(self.lengths, rows))).to(self.device, non_blocking=True)
        streams: dict[str, Tensor] = {}
        masks: dict[str, Tensor] = {}
        for name in self._views:
            is_unaligned = self.run.model.axis == "unaligned"
            length = self._length(self._step_counts[name] if is_unaligned else self.lengths, rows)
            steps = steps if self._turns else slice(length)
            values, index, mask = self._resident.get(name) or self._to_device(self._steps(name, rows, length))
            if self._resident:
                index, mask = index[on_device][:, steps], mask[on_device][:, steps]
            streams[name], masks[name] = self._perturb(name, torch.embedding(values, index), mask)
        same = None if self._same_speaker is None else self._same_speaker[on_device][:, steps]
        if same is not None:
            streams = {name: torch.cat([x * ~same[..., None], x * same[..., None]], -1) for name, x in streams.items()}
        ids = [self.ids[row] for row in rows]
        batch = Batch(
            streams, masks, ids, objective=self.objective, same_speaker=same, has_context=self.run.has_context
        )
        if epoch is None:
            return batch
        own = {stream: targets[on_device] for stream, targets in self._stream_targets.items()}
        return replace(batch, targets=self.targets[on_device], stream_targets=own, epoch=epoch)

    def known(self, rows: Positions, columns: slice) -> Positions:
        """The rows that have the target with these columns."""
        own: Positions = rows[~np.isnan(self.labels[rows, columns]).all(axis=1)]
        return own

    def map_batches(self, work: Callable[[Batch], Result], rows: Positions) -> list[tuple[Positions, Result]]:
        """Call `work` on batches of utterances with similar lengths. Each result comes with its indices into `rows`."""
        order = np.argsort(self.lengths[rows], kind="stable")

        def in_batches(size: int) -> list[tuple[Positions, Result]]:
            batches = (order[start : start + size] for start in range(0, len(rows), size))
            return [(places, work(self.batch(rows[places]))) for places in batches]

        return self._prediction_batch.run(in_batches)

    def perturbed(self, perturbation: Perturbation, seed: int) -> "RunData":
        """A copy in which some streams are masked and others are noisy, in the context turns too."""
        data = copy.copy(self)
        data._perturbation, data._noise = perturbation, torch.Generator().manual_seed(seed)
        return data

    def _length(self, lengths: Positions, rows: Positions) -> int:
        longest = int(lengths[rows].max())
        return min(padded_length(longest), int(lengths.max())) if is_replayed(self.run, self.device) else longest

    def _label_scaling(self) -> Scaling:
        parts = []
        for target, own in self.objective.parts:
            for split in ("train", "valid"):
                if not len(self.known(self.splits[split], own)):
                    raise SentifuseError(
                        f"No {split} row has a value of the target '{target.name}'. Add some, or ask for fewer folds."
                    )
            parts.append(target.scaling(self.labels[self.known(self.splits["train"], own), own]))
        return Scaling(*map(np.concatenate, zip(*parts, strict=True)))

    def _standardised(self, labels: Array) -> Tensor:
        scaling = self.scalings[LABEL]
        return torch.from_numpy((labels - scaling.mean) / scaling.std).squeeze(1).to(self.device)

    def _stream_labels(self, stream: str) -> Array:
        """A stream's own labels. Where it has none, the target's stand in."""
        own = np.hstack([t.encode(self.manifest.labels(f"{t.name}{PART}{stream}")) for t in self.objective.targets])
        return np.where(np.isnan(own), self.labels, own)

    def _perturb(self, stream: StreamName, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if stream in self._perturbation.drop:
            return torch.zeros_like(values), torch.zeros_like(mask)
        if level := self._perturbation.noise.get(stream):
            values = values + level * torch.randn(values.shape, generator=self._noise).to(self.device) * mask[..., None]
        return values, mask

    def _fit(self, source: FeatureView, training: Iterable[Array]) -> Scaling:
        if str(source) not in self.scalings:
            if not any(self.ids[row] in self._rows[source] for row in self.splits["train"]):
                raise SentifuseError(f"No training utterance has {source}. Take that feature out of the run.")
            self.scalings[str(source)] = Scaling.of_features(training, self._widths[source])
        return self.scalings[str(source)]

    def _vectors(self, stream: StreamName, into: Array, joined: int = 0) -> None:
        """Fill `into`, (utterances, the stream's width), with each utterance's standardised vector."""
        column = 0
        for source in self._views[stream]:
            rows = self._stores[source.feature].rows(source.view, joined)
            part = into[:, column : (column := column + self._widths[source])]
            for position, id_ in enumerate(self.ids):
                if id_ in rows:
                    part[position] = mean_of_steps(rows[id_])
            scaling = self._fit(source, (part[row : row + 1] for row in self.splits["train"]))
            for block in np.array_split(part, 1 + len(part) // 4096):
                block[:] = scaling.apply(block)

    def _turns_of(self, stream: StreamName, turns: Turns) -> TimeAxis:
        adapted, window = (
            any(self._rows[s].recipe.saw_training_labels for s in self._views[stream]),
            self.run.window.get(stream, 0),
        )
        layout, pooled = turns.layout(stream, self._stream_widths[stream], adapted)
        self._vectors(stream, own := layout.values[: len(self.manifest)])
        for step, values in pooled.items():
            if step.span == "past" and self.run.joined_turns(stream):
                self._joined_context(stream, values, window)
            else:
                turns.pool(step, window, adapted, own, values)
        return layout

    def _joined_context(self, stream: StreamName, into: Array, window: int) -> None:
        self._vectors(stream, into, joined=window)
        if original := self.manifest.original:  # the turns were joined by its splits, and a fold may hide some
            for position in range(len(into)):
                if not set(original.context(position, window)) <= set(self.manifest.context(position, window)):
                    into[position] = np.nan

    def _count_steps(self) -> dict[StreamName, Positions]:
        """Each stream's number of steps for each utterance.

        To align them, audio and face are resampled to the utterance's token count, so no speech is paired with padding.
        An utterance with no tokens takes the length of its longest sequence.
        """
        stored = {
            stream: np.max([list(map(self._rows[source].length, self.ids)) for source in own], axis=0)
            for stream, own in self._views.items()
        }
        if self.run.model.axis == "unaligned" and not self.run.stretch:
            return {stream: np.clip(counts, 1, self.run.steps) for stream, counts in stored.items()}
        longest = np.max(list(stored.values()), axis=0)
        tokens = stored.get("text", longest)
        counts = np.clip(np.where(tokens > 1, tokens, longest), 1, self.run.steps)
        stretched = np.full_like(counts, self.run.steps) if self.run.stretch else counts
        return {stream: counts if stream == "text" else stretched for stream in self._views}

    def _steps(self, stream: StreamName, positions: Positions, length: int) -> TimeAxis:
        """Put a stream's views side by side for these utterances, each resampled to the utterance's length."""
        counts = self._step_counts[stream][positions]
        layout, column = time_axis.with_steps(counts, self._stream_widths[stream], length), 0
        for source in self._views[stream]:
            rows, scaling = self._rows[source], self.scalings[str(source)]
            part = layout.values[:, column : (column := column + self._widths[source])]
            for position, start, count in zip(positions, layout.index[:, 0], counts, strict=True):
                if (id_ := self.ids[position]) in rows:
                    part[start : start + count] = time_axis.resample(scaling.apply(rows[id_]), count)
        return layout

    def _to_device(self, layout: TimeAxis) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values, index and mask. A NaN becomes 0, the training mean. An all-NaN step is masked."""
        present = ~np.isnan(np.fmax.reduce(layout.values, axis=1))
        index = layout.index % len(layout.values)
        values = torch.from_numpy(layout.values).nan_to_num_().to(self.device)
        return values, torch.from_numpy(index).to(self.device), torch.from_numpy(present[index]).to(self.device)


def evenly_spaced(rows: Positions, most: int) -> Positions:
    return rows[:: max(1, math.ceil(len(rows) / most))]
