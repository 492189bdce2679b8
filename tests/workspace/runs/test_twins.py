"""Each run is set against itself on text alone."""

import csv
import json

from sentifuse.files import write_file

PICKY = """
from torch import nn
from sentifuse.fusion.batch import Output

class Picky(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.inputs = nn.Linear(widths["audio"], 1)

    def forward(self, batch):
        return Output(self.inputs(batch.streams["audio"][:, -1])[:, 0])
"""


def rows_of(study, name):
    with (study.root / "reports" / f"{name}.csv").open() as file:
        return {row["variant"]: row for row in csv.DictReader(file)}


def test_a_twin_is_trained_once_and_shared_by_runs_ablations_and_clones(study, tmp_path):
    write_file(study.root / "picky.py", PICKY)
    with study.params() as params:
        runs, every = params["runs"], params["runs"]["all"]
        runs["no-face"] = dict(every, streams={"text": ["tuned", "lexicon"], "audio": "voice"})
        runs["plain"] = dict(runs["text"], streams={"text": "words", "face": "units"}, window={"text": 2})
        runs["again"] = dict(runs["text"])
        runs["picky"] = {"head": "picky.py:Picky", "streams": runs["no-face"]["streams"], "seeds": 1, "epochs": 1}
        params["ablations"]["alone"] = {"base": "all", "variants": {"text": {"streams": ["text"]}}}
    said = study.repro().output
    assert "text alone, seed" not in said
    assert all(
        part in said for part in ("alone: 0 trained", "again: the same as runs/text", "picky is not set against")
    )
    rows = rows_of(study, "test")
    bases = {name: row["base"] for name, row in rows.items() if row["base"]}
    assert bases == {"all": "all, text alone", "no-face": "all, text alone", "plain": "text"}
    assert f"{rows['all, text alone']['mae']}," in (study.root / "ablations/alone/table.csv").read_text()

    valid = {name: float(row["mae"]) for name, row in rows_of(study, "valid").items() if name in runs}
    assert {row["base"] for row in rows_of(study, "ranking").values()} == {"", min(valid, key=valid.get)}

    with study.params() as params:
        del params["ablations"]["alone"]
    study.share(tmp_path / "remote")
    clone = study.clone(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert ", seed 0" not in clone.repro("--force", "--single-item", "report").output


def test_the_folds_that_chose_the_settings_are_not_shown_as_held_out(study):
    with study.params() as params:
        params["runs"]["text"]["folds"] = 3
    study.run("sentifuse", "search", "text", "--trials", 2, "--seeds", 1, "--vary", "window=0:2", "--apply")
    study.repro()
    marks = {split: rows_of(study, split)["text"]["tuned_on"] for split in ("cv", "valid", "test")}
    assert marks == {"cv": "these rows", "valid": "these rows", "test": ""}
    assert "text (tuned on these rows)" in (study.root / "reports/index.html").read_text()
    assert json.loads((study.root / "runs/text/metrics.json").read_text())["tuned_on"] == "valid, cv"
    assert (study.root / "ablations/context/table.md").read_text().startswith("| Test |")
