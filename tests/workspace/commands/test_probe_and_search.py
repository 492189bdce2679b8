"""Probing layers and searching settings."""

import csv

import pytest

from sentifuse.errors import SentifuseError
from sentifuse.workspace.commands import search as command
from sentifuse.workspace.commands.search import search_run
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.paths import Workspace


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_a_probe_scores_a_layer_as_a_ridge_run_on_it_does(workspace):
    with workspace.params() as params:
        params["features"]["words"] |= {"keep_layers": [2], "precision": "exact"}
        params["runs"] = {"ridge": {"head": "ridge", "streams": {"text": "words:mean@2"}, "seeds": 1}}
    assert "The best MAE is that of mean at layer" in workspace.run("sentifuse", "probe", "words")
    rows = table(workspace.root / "probes/words.csv")
    assert [row["layer"] for row in rows] == ["0", "1", "2", "3"]
    assert (workspace.root / "probes/words.png").read_bytes().startswith(b"\x89PNG")
    workspace.repro("train@ridge")
    [epoch] = table(workspace.root / "runs/ridge/history.csv")
    assert float(rows[2]["mae"]) == pytest.approx(float(epoch["valid_mae"]), abs=1e-3)


def test_a_search_sees_no_test_label_goes_on_where_it_was_and_applies_the_best(workspace, monkeypatch):
    paths, validate, calls = Workspace(workspace.root, workspace.root), command.validate, []
    monkeypatch.setattr(command, "validate", lambda *arguments: calls.append(1) or validate(*arguments))

    def search(trials, apply=False):
        ranges = ["lr=0.003:0.05", "model.layers=1,3", "window.audio=0:1"]
        return list(search_run(paths, "gcmn", ranges, trials, {"seeds": 1}, apply))

    first = search(2)
    assert (search(4)[:2], len(calls)) == (first[:2], 4)
    with workspace.labels() as rows:
        for row in rows:
            row["label"] = "3" if row["mode"] == "test" else row["label"]
    workspace.run("sentifuse", "stage", "manifest")
    assert search(4, apply=True)[:2] == first[:2]
    best, run = table(workspace.root / "searches/gcmn.csv")[0], read_params(paths.params).runs["gcmn"]
    assert (run.lr, run.model.layers, run.model.width, run.window["text"]) == (
        float(best["lr"]),
        int(best["model.layers"]),
        8,
        2,
    )


@pytest.mark.parametrize(
    ("option", "complaint"),
    [("lr", "name a setting and its values"), ("lr=2:1", "the lower one first"), ("rl=0.1:0.2", "unknown key 'rl'")],
)
def test_a_bad_range_is_named(workspace, option, complaint):
    with pytest.raises(SentifuseError, match=complaint):
        list(search_run(Workspace(workspace.root, workspace.root), "mcaf", [option], 2, {"seeds": 1}, False))
