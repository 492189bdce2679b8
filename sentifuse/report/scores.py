"""Tables of scores: each row's mean and spread over seeds, and its difference from a base row."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sentifuse.fusion.evaluation.bootstrap import Difference, compare
from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, MeanStd, Prediction, count_zeros, summarise
from sentifuse.manifests.utterances import Manifest
from sentifuse.report.results import RunResults
from sentifuse.targets.base import DEFAULT_NAME, PART, Target
from sentifuse.targets.score_metrics import WITHOUT_ZEROS

# In the order of a table's columns. A target's main metric comes before its others.
TITLES = {
    "mae": "MAE",
    "corr": "r",
    "acc2_non0": "Acc-2",
    "f1_non0": "F1",
    "acc2_has0": "Acc-2 with zeros",
    "f1_has0": "F1 with zeros",
    "acc2": "Acc-2",
    "f1": "F1",
    "acc3": "Acc-3",
    "f1_3": "F1 of 3 classes",
    "ccc": "CCC",
    "acc5": "Acc-5",
    "acc7": "Acc-7",
    "f1_micro": "Micro F1",
    "f1_weighted": "Weighted F1",
    "f1_macro": "Macro F1",
    "accuracy": "Accuracy",
    "mean_recall": "Mean recall",
}
PER_CLASS = {"f1": "F1", "recall": "Recall"}  # as in f1:joy
UNITLESS = ("mae", "corr", "ccc")  # the others are shown as percentages
SPLIT_TITLES = {CROSS_VALIDATED: "cross-validation", "test": "test", "valid": "validation"}


def metric_title(metric: str, zeros: int = 0) -> str:
    """A score's column title. It says which rows the score leaves out, so that a copied table keeps that fact."""
    kind, _, name = metric.partition(PART)
    if name:
        return f"{PER_CLASS[kind]} of {name}"
    if metric in WITHOUT_ZEROS and zeros:
        return f"{TITLES[metric]} (without {zeros} {'row' if zeros == 1 else 'rows'} labelled 0)"
    return TITLES[metric]


def titled_scores(
    predictions: Sequence[Prediction], split: str, target: Target, per_class: bool = True
) -> dict[str, str]:
    """Each score of a split as text, by its title. Empty if no row of it has a label."""
    scores, zeros = summarise(predictions, split, target), count_zeros(predictions, split, target)
    return {metric_title(m, zeros): format_score(m, scores[m]) for m in _in_order(scores) if per_class or PART not in m}


def _in_order(metrics: Collection[str]) -> list[str]:
    return [*(metric for metric in TITLES if metric in metrics), *(metric for metric in metrics if PART in metric)]


def format_number(metric: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.3f}" if metric in UNITLESS else f"{100 * value:{sign}.1f}"


def format_score(metric: str, score: MeanStd) -> str:
    return " ± ".join(format_number(metric, value) for value in score if value is not None) or "n/a"


def format_difference(metric: str, difference: Difference) -> str:
    value, low, high = (number if number is None else format_number(metric, number, "+") for number in difference)
    return "" if value is None else value if low is None else f"{value} [{low}, {high}]"


def is_gain(metric: str, difference: Difference) -> bool:
    return ((difference.value or 0) < 0) == (metric == "mae")


@dataclass(frozen=True)
class ScoreRow:
    title: str
    scores: dict[str, MeanStd]
    differences: dict[str, Difference] = field(default_factory=dict)  # from the base's scores
    costs: dict[str, float] = field(default_factory=dict)
    base: str | None = None  # the title of the row that it is set against
    tuned_on: bool = False  # whether its settings were chosen on the rows that it is scored on

    @property
    def note(self) -> str:
        """What follows the title in every table."""
        return " (tuned on these rows)" if self.tuned_on else ""


@dataclass(frozen=True)
class ScoreTable:
    split: str
    rows: list[ScoreRow]
    zeros: int = 0  # the rows labelled 0, which some scores leave out
    compared_with: str = ""  # in the title of the differences
    target: str = DEFAULT_NAME

    @property
    def metrics(self) -> list[str]:
        """Those of the whole target. The first is its main one."""
        return [metric for metric in TITLES if metric in self.rows[0].scores]

    @property
    def main(self) -> str:
        return self.metrics[0]

    def per_class(self, kind: str = "") -> list[str]:
        return [metric for metric in self.rows[0].scores if PART in metric and metric.startswith(kind)]

    @property
    def difference_title(self) -> str:
        return f"Δ{TITLES[self.main]}" + (f" from {self.compared_with}" if self.compared_with else "")

    @property
    def bases(self) -> set[str]:
        return {row.base for row in self.rows if row.base is not None}

    def row(self, title: str) -> ScoreRow:
        return next(row for row in self.rows if row.title == title)

    def is_best(self, row: ScoreRow, metric: str) -> bool:
        """Whether no other row shows a better mean. A row that was tuned on these utterances takes no part."""
        means = {r.title: r.scores[metric].mean for r in self.rows if not r.tuned_on}
        shown = {title: float(format_number(metric, mean)) for title, mean in means.items() if mean is not None}
        return len(shown) > 1 and shown.get(row.title) == (min if metric == "mae" else max)(shown.values())

    def titles_by_verdict(self) -> dict[str, list[str]]:
        """The rows that have a base, grouped by their verdict."""
        titles: dict[str, list[str]] = {}
        for row in self.rows:
            if row.base is not None:
                titles.setdefault(self.verdict(row), []).append(row.title)
        return titles

    def verdict(self, row: ScoreRow) -> str:
        """Whether the row beats its base. Only the main metric decides, as one of many would often pass by chance."""
        if not (difference := row.differences.get(self.main)):
            return "base" if row.title in self.bases else ""
        if any(other.tuned_on for other in self.rows if other.title in (row.title, row.base)):
            return "not held out"
        if difference.low is None:
            return "too few groups to tell"
        return ("better" if is_gain(self.main, difference) else "worse") if difference.beyond_noise else "within noise"

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "ScoreTable":
        rows = [
            replace(
                ScoreRow(**row),
                scores={metric: MeanStd(*values) for metric, values in row["scores"].items()},
                differences={metric: Difference(*values) for metric, values in row["differences"].items()},
            )
            for row in data["rows"]
        ]
        return replace(cls(**data), rows=rows)


def shared_split(results: Collection[RunResults], target: Target) -> str:
    """The split to show: cross-validation if all have it, else test, else validation. Test, if any run was tuned."""
    shared = [split for split in SPLIT_TITLES if all(result.has_scores(split, target) for result in results)]
    return "test" if "test" in shared and any(result.tuned for result in results) else shared[0]


def score_table(
    results: Mapping[str, RunResults],
    bases: Mapping[str, str],
    split: str,
    target: Target,
    manifest: Manifest,
    costs: bool = False,
) -> ScoreTable:
    """Score each result. `bases` maps a row's title to the title of the row that it is compared with."""
    groups, rows = {u.id: u.group or u.dialogue for u in manifest}, []
    for title, result in results.items():
        base = bases.get(title)
        scores = summarise(result.predictions, split, target)
        row = ScoreRow(title, scores, base=base, tuned_on=result.tuned and split != "test")
        if base is not None:
            row.differences.update(compare(result.predictions, results[base].predictions, split, target, groups))
        if costs:
            row.costs.update(
                parameters=result.parameters["fusion"],
                all_parameters=result.parameters["all"],
                flops=result.flops,
                microseconds=result.microseconds,
            )
        rows.append(row)
    return ScoreTable(
        split, rows, count_zeros(next(iter(results.values())).predictions, split, target), target=target.name
    )


@dataclass(frozen=True)
class AblationResults:
    about: str
    tables: list[ScoreTable]  # one for each target
    tsne: dict[str, list[list[float]]]
    curves: dict[str, dict[float, str]]  # for each set of erased streams, the rows' titles by rate
