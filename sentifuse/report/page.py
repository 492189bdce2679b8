"""The report as one page that needs no other file and no network."""

import statistics
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import sentifuse
from sentifuse.cache.index import Index
from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, Prediction, summarise
from sentifuse.fusion.settings import RunSettings
from sentifuse.manifests.audit import Audit
from sentifuse.manifests.benchmarks import BENCHMARKS, Benchmark
from sentifuse.manifests.utterances import Manifest
from sentifuse.report import plots, scores, tables
from sentifuse.report.results import RunResults
from sentifuse.report.scores import AblationResults, ScoreRow, ScoreTable, has_split, score_table
from sentifuse.report.titles import CONSTANT, twin_title

WORST_SHOWN, CONTEXT_SHOWN = 8, 2


@dataclass(frozen=True)
class Report:
    title: str
    protocol: str
    manifest: Manifest  # with its transcripts
    audit: Audit
    features: dict[str, Index]
    settings: dict[str, RunSettings]
    runs: dict[str, RunResults]
    twins: dict[str, RunResults]  # for each run with several streams, the same on its text alone
    no_twin: dict[str, str]  # run -> why its twin could not be trained
    ablations: dict[str, AblationResults]

    @cached_property
    def tables(self) -> list[ScoreTable]:
        """A table of each run against its text-only twin, for each split that has scores. The main one is first."""
        splits = ("test", CROSS_VALIDATED, "valid")
        return [self._table(s) for s in splits if any(has_split(run.predictions, s) for run in self.runs.values())]

    @cached_property
    def leader(self) -> str:
        """The run with the lowest validation MAE. No test score takes part in this choice."""
        return min(
            self.runs, key=lambda name: summarise(self.runs[name].predictions, "valid", "plain")["mae"].mean or 0
        )

    @cached_property
    def benchmark(self) -> Benchmark | None:
        """The benchmark that this corpus is, by its splits' sizes or by the title that `init --dataset` gave it."""
        return next((b for b in BENCHMARKS.values() if b.matches(self.manifest) or b.title == self.title), None)

    @cached_property
    def ranking(self) -> ScoreTable | None:
        """A table of the runs' test scores against those of the run with the lowest validation MAE."""
        runs = {name: run for name, run in self.runs.items() if has_split(run.predictions, "test")}
        if len(runs) < 2:
            return None
        base = self.leader
        table = score_table(runs, {n: base for n in runs if n != base}, "test", self.protocol, self.manifest)
        return replace(table, difference_title=f"ΔMAE from {base}")

    def worst_errors(self, run: str, split: str) -> list[dict[str, Any]]:
        means, utterances = self.runs[run].mean_predictions(split), self.manifest.utterances
        positions = {utterance.id: position for position, utterance in enumerate(utterances)}
        return [
            {
                "utterance": utterances[positions[id_]],
                "prediction": means[id_][1],
                "context": [utterances[turn].text for turn in self.manifest.context(positions[id_], CONTEXT_SHOWN)],
            }
            for id_ in sorted(means, key=lambda id_: -abs(means[id_][0] - means[id_][1]))[:WORST_SHOWN]
        ]

    def _table(self, split: str) -> ScoreTable:
        runs = {name: run for name, run in self.runs.items() if has_split(run.predictions, split)}
        titles = {run.key: name for name, run in reversed(runs.items())}  # a twin may be a run, or another's twin
        rows: dict[str, RunResults] = {}
        bases = {}
        for name, run in runs.items():
            rows.setdefault(name, run)
            if twin := self.twins.get(name):
                bases[name] = titles.setdefault(twin.key, twin_title(name))
                rows.setdefault(bases[name], twin)
        table = score_table(rows, bases, split, self.protocol, self.manifest)
        table = replace(table, difference_title="ΔMAE from its own text alone")
        # The median, because no other constant has a lower MAE.
        guess = statistics.median(u.label for u in self.manifest.training if u.label is not None)
        constant = summarise(
            (Prediction(u.id, u.split, "", u.label, guess) for u in self.manifest), split, self.protocol
        )
        return replace(table, rows=[*table.rows, ScoreRow(CONSTANT, constant)]) if constant else table

    def render(self) -> str:
        # Escaping is on for every value: transcripts, ids, titles and reasons come from users' files.
        templates = Environment(
            loader=PackageLoader("sentifuse.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        templates.globals.update(plots=plots, scores=scores, tables=tables, CONSTANT=CONSTANT)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser draws the text, not matplotlib
            return templates.get_template("index.html").render(report=self, version=sentifuse.__version__)
