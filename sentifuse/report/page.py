"""The report as one page that needs no other file and no network."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import sentifuse
from sentifuse.cache.index import Index
from sentifuse.fusion.settings import MOST_TURNS, RunSettings
from sentifuse.manifests.audit import Audit
from sentifuse.manifests.benchmarks import BENCHMARKS, Benchmark
from sentifuse.manifests.utterances import Manifest
from sentifuse.report import plots, scores, tables
from sentifuse.report.rendering import templates
from sentifuse.report.results import RunResults
from sentifuse.report.scores import AblationResults
from sentifuse.report.sections import Section
from sentifuse.report.titles import CONSTANT, ONE_STEP


@dataclass(frozen=True)
class Report:
    title: str
    manifest: Manifest  # with its transcripts
    audit: Audit
    features: dict[str, Index]
    settings: dict[str, RunSettings]
    runs: dict[str, RunResults]
    twins: dict[str, RunResults]  # for each run with several streams, the same on its text alone
    no_twin: dict[str, str]  # run -> why its twin could not be trained
    ablations: dict[str, AblationResults]
    clips: dict[str, str]  # by id: where a browser finds the clip, on a machine that has it

    @cached_property
    def sections(self) -> list[Section]:
        """One for each target that some run learns."""
        learners = ({n: run for n, run in self.runs.items() if run.learns(target)} for target in self.manifest.targets)
        pairs = zip(self.manifest.targets, learners, strict=True)
        return [Section(target, self.manifest, runs, self.twins) for target, runs in pairs if runs]

    @cached_property
    def published(self) -> tuple[Benchmark, Section] | None:
        """The benchmark that this corpus is, by its splits' sizes or its title, and the target that has its scores."""
        benchmarks = (b for b in BENCHMARKS.values() if b.sizes == self.manifest.split_sizes or b.title == self.title)
        return next(((b, s) for b in benchmarks for s in self.sections if len(s.target.names) == b.classes), None)

    def render(self) -> str:
        pages = templates()
        pages.globals.update(plots=plots, scores=scores, tables=tables, CONSTANT=CONSTANT, MOST_TURNS=MOST_TURNS)
        pages.globals["ONE_STEP"] = ONE_STEP
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser draws the text, not matplotlib
            return pages.get_template("index.html").render(report=self, version=sentifuse.__version__)
