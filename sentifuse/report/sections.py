"""The report's scores for one target: runs against their twins, run against run, and each fold and speaker."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sentifuse.fusion.evaluation.predictions import (
    CROSS_VALIDATED,
    MeanStd,
    Prediction,
    ensembled,
    scored_rows,
    summarise,
)
from sentifuse.manifests.ids import natural_key
from sentifuse.manifests.utterances import Manifest
from sentifuse.report.results import RunResults
from sentifuse.report.scores import ScoreRow, ScoreTable, score_table
from sentifuse.report.titles import CONSTANT, twin_title
from sentifuse.targets.base import Target

WORST_SHOWN, CONTEXT_SHOWN = 8, 2
MOST_PARTS = 60  # folds or speakers in a table. Those with the most rows are kept


class Breakdown(NamedTuple):
    """The main metric of each run, within each fold or for each speaker."""

    by: str
    parts: dict[str, tuple[int, dict[str, MeanStd]]]  # part -> its number of rows, and each run's score
    left_out: int


@dataclass(frozen=True)
class Section:
    target: Target
    manifest: Manifest  # with its transcripts
    runs: dict[str, RunResults]  # those that learn this target
    twins: dict[str, RunResults]

    @cached_property
    def tables(self) -> list[ScoreTable]:
        """A table of each run against its text-only twin, for each split that has scores. The main one is first."""
        has_folds = any(u.fold for u in self.manifest)
        splits = (CROSS_VALIDATED, "test", "valid") if has_folds else ("test", CROSS_VALIDATED, "valid")
        return [self._table(split) for split in splits if self._runs_with(split)]

    @property
    def chosen_on(self) -> str:
        return "valid" if self._runs_with("valid") else CROSS_VALIDATED

    @cached_property
    def leader(self) -> str:
        """The run with the best validation score, or else the best cross-validated one. No test score takes part."""

        def badness(name: str) -> float:
            mean = summarise(self.runs[name].predictions, self.chosen_on, self.target)[self.target.main_metric].mean
            return math.inf if mean is None else self.target.badness(mean)

        return min(self._runs_with(self.chosen_on), key=badness)

    @cached_property
    def ranking(self) -> ScoreTable | None:
        """A table of the runs' held-out scores against the leader's."""
        split = "test" if self.chosen_on == "valid" else CROSS_VALIDATED
        if len(runs := self._runs_with(split)) < 2:
            return None
        bases = {name: self.leader for name in runs if name != self.leader}
        return replace(score_table(runs, bases, split, self.target, self.manifest), compared_with=self.leader)

    @cached_property
    def breakdowns(self) -> list[Breakdown]:
        """Those of the cross-validated rows, where that is the main table."""
        if self.tables[0].split != CROSS_VALIDATED:
            return []
        speakers = {u.id: u.speaker for u in self.manifest}
        by_fold = self._breakdown("fold", lambda row: row.fold)
        by_speaker = self._breakdown("speaker", lambda row: speakers[row.id])
        return [by_fold, by_speaker] if by_speaker.parts and by_speaker.parts != by_fold.parts else [by_fold]

    def split_shown(self, run: str) -> str:
        """The first split, in the tables' order, on which this run has scores."""
        return next(table.split for table in self.tables if self.runs[run].has_scores(table.split, self.target))

    def worst_errors(self, run: str, split: str) -> list[dict[str, Any]]:
        (rows, values), utterances = self.runs[run].ensemble(split, self.target), self.manifest.utterances
        errors = np.nansum(np.abs(self.target.encode([row.label for row in rows]) - values), axis=1)
        positions = {utterance.id: position for position, utterance in enumerate(utterances)}
        return [
            {
                "utterance": utterances[positions[row.id]],
                "label": self.target.format(row.label),
                "prediction": self.target.format(row.prediction),
                "context": [utterances[turn].text for turn in self.manifest.context(positions[row.id], CONTEXT_SHOWN)],
            }
            for row in (rows[place] for place in np.argsort(-errors, kind="stable")[:WORST_SHOWN])
        ]

    def _runs_with(self, split: str) -> dict[str, RunResults]:
        return {name: run for name, run in self.runs.items() if run.has_scores(split, self.target)}

    def _table(self, split: str) -> ScoreTable:
        runs = self._runs_with(split)
        titles = {run.key: name for name, run in reversed(runs.items())}  # a twin may be a run, or another's twin
        rows: dict[str, RunResults] = {}
        bases = {}
        for name, run in runs.items():
            rows.setdefault(name, run)
            if twin := self.twins.get(name):
                bases[name] = titles.setdefault(twin.key, twin_title(name))
                rows.setdefault(bases[name], twin)
        table = score_table(rows, bases, split, self.target, self.manifest)
        constant = ScoreRow(CONSTANT, summarise(self._constant_guesses(split), split, self.target))
        return replace(table, rows=[*table.rows, constant], compared_with="its own text alone")

    def _constant_guesses(self, split: str) -> list[Prediction]:
        """The guess comes from the training rows. In cross-validation, it comes from the other folds."""
        rows = ensembled(
            scored_rows(next(iter(self._runs_with(split).values())).predictions, split, self.target), [self.target]
        )
        if split == CROSS_VALIDATED:
            folds = {row.fold for row in rows}
            guesses = {fold: self.target.constant([row.label for row in rows if row.fold != fold]) for fold in folds}
        else:
            labels = (self.manifest.label_of(u, self.target.name) for u in self.manifest.training)
            guesses = {"": self.target.constant([label for label in labels if label is not None])}
        return [row._replace(prediction=guesses[row.fold]) for row in rows]

    def _breakdown(self, by: str, part_of: Callable[[Prediction], str]) -> Breakdown:
        columns = {name: run.predictions for name, run in self._runs_with(CROSS_VALIDATED).items()}
        columns[CONSTANT] = self._constant_guesses(CROSS_VALIDATED)
        parts: dict[str, dict[str, list[Prediction]]] = defaultdict(lambda: defaultdict(list))
        for name, predictions in columns.items():
            for row in scored_rows(predictions, CROSS_VALIDATED, self.target):
                parts[part_of(row)][name].append(row)
        largest = sorted(filter(None, parts), key=lambda part: -len(parts[part][CONSTANT]))
        scores = {
            part: (
                len(parts[part][CONSTANT]),
                {name: self._main_score(parts[part][name]) for name in columns},
            )
            for part in sorted(largest[:MOST_PARTS], key=natural_key)
        }
        return Breakdown(by, scores, len(largest[MOST_PARTS:]))

    def _main_score(self, rows: Sequence[Prediction]) -> MeanStd:
        return summarise(rows, CROSS_VALIDATED, self.target).get(self.target.main_metric, MeanStd(None, None))
