"""The folder of a trained run or ablation variant. No other module knows the names of its files."""

import csv
import io
import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from sentifuse.files import link, read_json, remove, write_file, write_json
from sentifuse.fusion.evaluation.prediction_files import read_predictions, write_predictions
from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, MeanStd, Prediction, summarise
from sentifuse.manifests.formats.tables import format_csv, unguard
from sentifuse.report.results import RunResults
from sentifuse.targets import target_from_json
from sentifuse.targets.base import Target

PREDICTIONS = "predictions.csv"
HISTORY = "history.csv"
METRICS = "metrics.json"
INSIGHTS = "insights.safetensors"
ABOUT = "about"  # in its header
SUMMARY = "trial.json"  # written last, so a folder that has it is complete
RESULT_FILES = (PREDICTIONS, HISTORY, METRICS, INSIGHTS, SUMMARY)
MODEL = "model"
SUMMARY_FIELDS = (
    "key",
    "parameters",
    "flops",
    "microseconds",
    "has_one_step",
    "contributions",
    "probes",
    "tuned",
    "withdrawn",
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def all_under(cls, parent: Path) -> list["RunFolder"]:
        return [cls(summary.parent) for summary in sorted(parent.rglob(SUMMARY))]

    @staticmethod
    def holds(path: Path) -> bool:
        """Whether this file is the predictions of a run's folder."""
        return path.name == PREDICTIONS and path.with_name(SUMMARY).exists()

    @property
    def model(self) -> Path:
        return self.path / MODEL

    @property
    def key(self) -> str | None:
        """The key of the results that it holds, if it holds any."""
        return self._summary().get("key")

    @property
    def withdrawn(self) -> str | None:
        """The mark of the withdrawals that its results were made after."""
        return self._summary().get("withdrawn")

    @property
    def targets(self) -> list[Target]:
        return [target_from_json(saved) for saved in self._summary().get("targets", ())]

    def is_complete(self, with_model: bool = False) -> bool:
        has_results = all((self.path / name).exists() for name in RESULT_FILES)
        return has_results and (not with_model or any(self.model.glob("*.json")))

    def write(self, results: RunResults) -> None:
        """Write every file but the model's."""
        write_predictions(self.path / PREDICTIONS, results.predictions, results.targets)
        write_file(self.path / HISTORY, _format_history(results.history))
        write_json(self.path / METRICS, _metrics(results))
        about = {ABOUT: json.dumps(results.about_insights)}  # one entry, since several are saved in any order
        write_file(self.path / INSIGHTS, safetensors.numpy.save(results.insights, about))
        summary = {name: getattr(results, name) for name in SUMMARY_FIELDS}
        write_json(self.path / SUMMARY, summary | {"targets": [target.as_json() for target in results.targets]})

    def read(self) -> RunResults:
        summary = self._summary()
        summary["probes"] = {name: MeanStd(*values) for name, values in summary["probes"].items()}
        summary["targets"] = self.targets
        with safetensors.safe_open(self.path / INSIGHTS, "numpy") as file:
            about = json.loads(file.metadata()[ABOUT])
        return RunResults(
            **summary,
            predictions=read_predictions(self.path / PREDICTIONS, self.targets)[0],
            history=_parse_history((self.path / HISTORY).read_text(encoding="utf-8")),
            insights=safetensors.numpy.load_file(self.path / INSIGHTS),
            about_insights=about,
        )

    def predictions(self) -> list[Prediction] | None:
        """Read the predictions. None if only the model is there."""
        return read_predictions(path, self.targets)[0] if (path := self.path / PREDICTIONS).exists() else None

    def link_from(self, source: "RunFolder", with_model: bool = False) -> None:
        """Link the files of another folder into this one. JSON files go last, since they mark a folder as complete."""
        model = sorted(source.model.glob("[!.]*"), key=lambda file: file.suffix == ".json") if with_model else []
        for file in (*model, *(source.path / name for name in RESULT_FILES)):
            link(file, self.path / file.relative_to(source.path))

    def clear(self) -> None:
        """Remove our files, and leave any that the user has put there."""
        for name in (*reversed(RESULT_FILES), MODEL):
            remove(self.path / name)

    def _summary(self) -> dict[str, Any]:
        return read_json(path) if (path := self.path / SUMMARY).exists() else {}


def _metrics(results: RunResults) -> dict[str, Any]:
    """By split, then by target if there are several, then by metric."""
    metrics: dict[str, Any] = {}
    for split, target in itertools.product(("valid", "test", CROSS_VALIDATED), results.targets):
        if scores := {name: x._asdict() for name, x in summarise(results.predictions, split, target).items()}:
            metrics.setdefault(split, {}).update({target.name: scores} if len(results.targets) > 1 else scores)
    if results.tuned:
        metrics["tuned_on"] = ", ".join(split for split in metrics if split != "test")
    return metrics


def _format_history(history: list[list[dict[str, float]]]) -> str:
    columns = list(dict.fromkeys(name for epochs in history for epoch in epochs for name in epoch))
    rows = (
        [seed, number, *map(epoch.get, columns)]
        for seed, epochs in enumerate(history)
        for number, epoch in enumerate(epochs, start=1)
    )
    return format_csv(["seed", "epoch", *columns], rows)


def _parse_history(text: str) -> list[list[dict[str, float]]]:
    seeds: dict[str, list[dict[str, float]]] = defaultdict(list)
    for row in csv.DictReader(io.StringIO(text)):
        seed, _ = row.pop("seed"), row.pop("epoch")
        seeds[seed].append({unguard(name): float(value) for name, value in row.items() if value})
    return list(seeds.values())
