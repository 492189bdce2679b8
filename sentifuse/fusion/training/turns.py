"""The time axis of a head that reads turns: [pooled contexts ..., real turns ..., main].

NaN stands for 'no value' until the masks are made.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sentifuse.cache.shards import Array
from sentifuse.fusion.settings import MOST_TURNS, WHOLE_DIALOGUE, RunSettings, StreamName
from sentifuse.fusion.training.time_axis import NOTHING, TimeAxis
from sentifuse.manifests.utterances import Manifest, visible_splits
from sentifuse.numerics.pooling import mean_of_steps


class PooledStep(NamedTuple):
    """A step that holds the mean of several turns."""

    span: Literal["future", "past"]
    speakers: str  # all, own or others


class Turns:
    """Which turn or pooled context each step holds. That is the same in every stream."""

    def __init__(self, manifest: Manifest, run: RunSettings) -> None:
        self.manifest, self.run = manifest, run
        self.is_whole = run.context == "turns" and WHOLE_DIALOGUE in run.window.values()
        starts = np.flatnonzero(
            [i == 0 or u.dialogue != manifest.utterances[i - 1].dialogue for i, u in enumerate(manifest)]
        )
        before = np.arange(len(manifest)) - np.repeat(
            starts, np.diff([*starts, len(manifest)])
        )  # each one's earlier turns
        self.real = max(run.window.values(), default=1) if run.context == "turns" else 0
        # A whole dialogue is read turn by turn as far back as MOST_TURNS, and pooled beyond. So its cost is linear.
        self.real = min(MOST_TURNS, max(1, int(before.max(initial=0)))) if self.is_whole else self.real
        whose = ("others", "own") if run.speakers == "apart" else (run.speakers,)
        self.pooled = [PooledStep("future", speakers) for speakers in whose if run.future]
        self.pooled += [PooledStep("past", speakers) for speakers in whose if run.context != "turns" or self.is_whole]
        # How many real turns an utterance needs steps for. Only a whole dialogue's differ enough to matter.
        self.needed = np.clip(before, 1, self.real) if self.is_whole else np.full(len(manifest), self.real)

    def steps(self, real: int) -> list[int]:
        """The steps that are kept in a batch whose utterances need at most so many real turns."""
        last = len(self.pooled) + self.real
        return [*range(len(self.pooled)), *range(last - real, last + 1)]

    def same_speaker(self) -> NDArray[np.bool_]:
        """For each utterance and step, whether the step holds what that utterance's speaker said."""
        same, utterances = (
            np.ones((len(self.manifest), len(self.pooled) + self.real + 1), bool),
            self.manifest.utterances,
        )
        same[:, : len(self.pooled)] = [step.speakers == "own" for step in self.pooled]
        for position, main in enumerate(utterances):
            for back in range(1, self.real + 1):
                same[position, -1 - back] = back <= position and main.has_speaker_of(utterances[position - back])
        return same

    def layout(self, stream: StreamName, width: int, adapted: bool) -> tuple[TimeAxis, dict[PooledStep, Array]]:
        """A stream's empty values: first each utterance's own vector, then the pooled steps, which are returned too."""
        count, window = len(self.manifest), self.run.window.get(stream, 0)
        index = np.full((count, len(self.pooled) + self.real + 1), NOTHING)
        index[:, -1] = np.arange(count)
        for position in range(count) if self.real else ():
            for turn in self.manifest.context(position, min(window, self.needed[position]), adapted, self.run.speakers):
                index[position, turn - position - 1] = turn
        used = [step for step in self.pooled if step.span == "future" or window > self.real]
        for part, step in enumerate(used, start=1):
            index[:, self.pooled.index(step)] = part * count + np.arange(count)
        layout = TimeAxis.empty((1 + len(used)) * count, width, index)
        return layout, dict(zip(used, np.split(layout.values[:-1], 1 + len(used))[1:], strict=True))

    def pool(self, step: PooledStep, window: int, adapted: bool, own: Array, into: Array) -> None:
        """Fill a pooled step for every utterance, from the utterances' own vectors."""
        if step.span == "past" and window == WHOLE_DIALOGUE:
            self._running_means(step.speakers, adapted, own, into)
            return
        for position in range(len(own)):
            if step.span == "future":
                turns = self.manifest.context(position, -self.run.future, adapted, step.speakers)
            elif self.run.context == "random":
                turns = self.manifest.random_context(position, window, adapted)
            else:
                turns = self.manifest.context(position, window, adapted, step.speakers)
            if turns:
                into[position] = mean_of_steps(own[turns])

    def _running_means(self, speakers: str, adapted: bool, own: Array, into: Array) -> None:
        """The mean of all earlier turns that have no step of their own, in one pass over each dialogue."""
        totals: dict[tuple[str, str | None], NDArray[np.float64]] = {}  # sums and counts, by split and speaker or None
        zeros, utterances = np.zeros((2, own.shape[1])), self.manifest.utterances
        for position, main in enumerate(utterances):
            if (joining := position - self.real - 1) < 0 or utterances[joining].dialogue != main.dialogue:
                totals = {}
                continue
            turn, values = utterances[joining], np.stack([np.nan_to_num(own[joining]), ~np.isnan(own[joining])])
            for who in (None, turn.speaker.casefold()) if turn.speaker else (None,):
                totals[turn.split, who] = totals.get((turn.split, who), zeros) + values
            visible = visible_splits(main.split, adapted)
            everyone, mine = (
                sum((totals.get((split, who), zeros) for split in visible), zeros)
                for who in (None, main.speaker.casefold())
            )
            sums, counts = {"own": mine, "others": everyone - mine}.get(speakers, everyone)
            into[position] = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
