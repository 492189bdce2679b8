"""Each kind of table: it runs the stages that it needs, and gives Markdown."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.results.workspaces import call
from benchmarks.timing import whole_process
from sentifuse.files import read_json, write_json
from sentifuse.fusion.evaluation.predictions import MeanStd, summarise
from sentifuse.manifests.utterances import Manifest
from sentifuse.report.scores import ScoreTable, format_number, format_score, score_table, shared_split
from sentifuse.report.tables import as_markdown
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.runs.folder import RunFolder

ROOT = Path(__file__).parents[2]
PEERS_VARIABLE = "MMSA_PYTHON"


def report(workspace: Path, split: str) -> str:
    call(workspace, "dvc", "repro")
    return (workspace / "reports" / f"{split}.md").read_text()


def runs(workspace: Path, *names: str) -> str:
    """Without the twins, which the report would train."""
    call(workspace, "dvc", "repro", *(f"train@{name}" for name in names))
    results = {name: RunFolder(workspace / "runs" / name).read() for name in names}
    target = results[names[0]].targets[0]
    return as_markdown(score_table(results, {}, shared_split(results.values(), target), target, Manifest([])))


def ablation(workspace: Path, name: str, stem: str = "table") -> str:
    call(workspace, "dvc", "repro", f"ablate@{name}")
    return (workspace / "ablations" / name / f"{stem}.md").read_text()


def curves(workspace: Path, name: str) -> str:
    """The mean of the main score, by what is erased and at which rate."""
    ablation(workspace, name)
    table = ScoreTable.from_json(read_json(workspace / "ablations" / name / "results.json")["tables"][0])
    found = read_params(workspace / "params.yaml").ablations[name].curves
    rows = []
    for streams, titles in found.items():
        means = [table.row(title).scores[table.main].mean for title in titles.values()]
        rows.append([streams, *(format_number(table.main, mean) for mean in (*means, fmean(means)))])
    return _markdown(["Erased", *map(str, next(iter(found.values()))), "Mean"], rows)


def mmsa(workspace: Path, *heads: str) -> str:
    """Each run beside MMSA's model of that name, which gets the same features. `almt:1` gives MMSA only one seed."""
    call(workspace, "dvc", "repro", "plan")
    if not (pickle := workspace / "features.pkl").exists():
        call(workspace, "sentifuse", "store", "export", pickle)
    rows = []
    for head, _, seeds in (own.partition(":") for own in heads):
        seconds = whole_process(workspace, "sentifuse", "train", head).seconds
        ours = RunFolder(workspace / "runs" / head).read()
        scores, epochs = summarise(ours.predictions, "test", ours.targets[0]), list(map(len, ours.history))
        rows.append(_row(f"`{head}`", scores, epochs, seconds))
        theirs = [_mmsa_seed(workspace, pickle, head, seed) for seed in range(int(seeds or len(epochs)))]
        scores = {metric: MeanStd.of([seed[metric] for seed in theirs]) for metric in ("mae", "corr")}
        rows.append(_row("MMSA's", scores, [seed["epochs"] for seed in theirs], sum(s["seconds"] for s in theirs)))
    return _markdown(["", "Seeds", "MAE", "r", "Epochs", "Seconds a seed", "Seconds an epoch"], rows)


def _mmsa_seed(workspace: Path, pickle: Path, head: str, seed: int) -> dict:
    if not (found := workspace / "mmsa" / f"{head}-{seed}.json").exists():
        write_json(job := found.with_name("job.json"), {"head": head, "pickle": str(pickle), "seed": seed})
        command = [os.environ[PEERS_VARIABLE], ROOT / "benchmarks/speed/peers.py", "mmsa_scores", job]
        whole_process(job.parent, *command)
        job.rename(found)
    return json.loads(found.read_text())


def _row(title: str, scores: dict[str, MeanStd], epochs: Sequence[int], seconds: float) -> list[str]:
    times = [f"{fmean(epochs):.0f}", f"{seconds / len(epochs):.0f}", f"{seconds / sum(epochs):.1f}"]
    return [title, str(len(epochs)), *(format_score(metric, scores[metric]) for metric in ("mae", "corr")), *times]


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows))


KINDS = {kind.__name__: kind for kind in (report, runs, ablation, curves, mmsa)}
