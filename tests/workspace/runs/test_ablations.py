import csv
import json
import re

import pytest

from sentifuse.errors import SentifuseError
from sentifuse.fusion.settings import Perturbation
from sentifuse.workspace.commands.add_ablations import add_ablation_set
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.config.ablation_sets import ABLATION_SETS
from sentifuse.workspace.config.params import read_params
from tests.media import DEMO

PARAMS = """
dataset: {labels: labels.csv}
features: {a: {extractor: table, file: a.csv}}
runs:
  mine: {head: gcmn, streams: {text: a, audio: a}, window: 2, lr: 0.005, model: {width: 8}}
ablations:
  study: {base: mine, variants: {changed: %s}}
"""


def variant(saved, changes):
    return read_params(saved(PARAMS % changes, "params.yaml")).ablations["study"].variants["changed"]


def trained(repro):
    return {name: int(count) for name, count in re.findall(r"^(\S+): (\d+) trained", repro.output, re.MULTILINE)}


def test_a_variant_changes_only_what_it_names(saved):
    run, test = variant(saved, "{model: {layers: 1}, window: {audio: 0}, test: {drop: audio}}")
    assert (run.model.width, run.model.layers, run.window, run.lr) == (8, 1, {"text": 2}, 0.005)
    assert test == Perturbation(drop=("audio",))
    run, _ = variant(saved, "{head: mult, streams: [audio]}")
    assert (run.model.width, run.window, run.streams) == (None, {}, {"audio": ("a",)})


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ("{modle: {}}", "'modle' in ablations.study.variants.changed. Did you mean 'model'"),
        ("{streams: [face]}", "is 'face', which is not known"),
        ("{test: {drop: face}}", "is 'face', which is not known"),
        ("{head: 'absent.py:Head'}", "absent.py, which is no file"),
    ],
)
def test_a_mistake_in_a_variant_is_named(saved, changes, complaint):
    with pytest.raises(SentifuseError, match=complaint):
        variant(saved, changes)


@pytest.mark.parametrize("preset", ["light", "paper"])
@pytest.mark.parametrize("media", [DEMO / "clips", None])
def test_the_papers_studies_fit_any_workspace_and_keep_its_comments(tmp_path, preset, media):
    init_workspace(tmp_path, DEMO / "labels.csv", media, preset=preset)
    path = tmp_path / "params.yaml"
    before = path.read_text()
    notes = [note for study in ABLATION_SETS for note in add_ablation_set(path, study)]
    ablations, once = read_params(path).ablations, path.read_text()
    assert re.sub(r".*copy_of.*\n", "", once).startswith(before.removesuffix(" {}\n"))
    assert list(ablations["missing-mcaf"].curves["text"]) == [n / 10 for n in range(10)]
    for name in ("layers", "modules"):
        assert {(run.stream_dropout, run.linear_path) for run, _ in ablations[name].variants.values()} == {(0, 0)}
    assert list(ablations["layers"].variants) == ["1 layer", "2 layers", "3 layers"]
    assert len(ablations["windows"].variants) >= (8 if media else 4)
    assert ("gates" in ablations) == bool(media) != any("Left out gates" in note for note in notes)
    assert "Kept layers, which is there already." in add_ablation_set(path, "cagmamba")
    assert path.read_text() == once


def test_only_new_variants_are_trained_here_and_on_a_clone(workspace, tmp_path):
    variants = {"=fixed & <b>": {"model": {"gate": "fixed"}}, "no audio": {"test": {"drop": "audio"}}}
    with workspace.params() as params:
        params["ablations"] = {"first": {"base": "gcmn", "tsne": True, "costs": True, "variants": variants}}
    repro = workspace.repro()
    assert (repro.stages, trained(repro)) == ({"plan", "ablate@first", "report"}, {"first": 1})
    with (workspace.root / "ablations/first/table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["variant"] for row in rows] == ["gcmn", "'=fixed & <b>", "no audio"]
    assert (
        float(rows[0]["mae"])
        == json.loads((workspace.root / "runs/gcmn/metrics.json").read_text())["test"]["mae"]["mean"]
    )
    assert float(rows[2]["mae_diff"]) == pytest.approx(float(rows[2]["mae"]) - float(rows[0]["mae"])) != 0
    assert "=fixed &amp; &lt;b&gt;" in (workspace.root / "reports/index.html").read_text()

    workspace.share(tmp_path / "remote")
    clone = workspace.clone(tmp_path / "clone")
    clone.run("dvc", "pull")
    with clone.params() as params:
        params["ablations"]["first"]["variants"]["ridge"] = {"head": "ridge"}
        params["ablations"]["second"] = {"base": "gcmn", "variants": {"again": {"head": "ridge"}}}
    repro = clone.repro()
    assert (repro.counts, sorted(trained(repro).values())) == ({}, [0, 1])


def test_erased_text_is_a_feature_with_the_same_adapter_and_the_report_draws_the_curves(workspace):
    variants = {
        "some text": {"test": {"erase": {"text": 0.5}}},
        "all text": {"test": {"erase": {"text": 1}}},
        "some audio": {"test": {"erase": {"audio": 0.5}}},
    }
    with workspace.params() as params:
        params["features"]["words"]["adapt"] = {"rank": 2, "epochs": 1}
        params["runs"]["mcaf"]["streams"] = {"audio": "librosa:mean"}
        params["ablations"] = {"lost": {"base": "gcmn", "variants": variants}}
    with pytest.raises(SentifuseError, match=r"Add `words_erased_50: {copy_of: words, erase: 0\.5}` to features"):
        read_params(workspace.root / "params.yaml")
    with workspace.params() as params:
        for name, rate in (("half", 0.5), ("none", 1)):  # first, so that one of them has to tune the adapter
            params["features"].insert(0, name, {"copy_of": "words", "erase": rate})
    repro = workspace.repro()
    assert (repro.output.count("tuned on 10"), trained(repro)) == (1, {"lost": 0})
    assert [repro.counts[name] for name in ("words", "half", "none")] == [(20, 0, 0)] * 3
    with (workspace.root / "ablations/lost/table.csv").open() as file:
        assert len({row["mae"] for row in csv.DictReader(file)}) == 4
    page = (workspace.root / "reports/index.html").read_text()
    assert "as more of each stream is erased" in page
    assert re.findall(r"(\w+) reads the steps within an utterance, but", page + repro.output) == ["mcaf", "mcaf"]


def test_cross_validation_predicts_every_row_outside_the_test_split_once(workspace):
    with workspace.params() as params:
        params["runs"]["gcmn"]["folds"] = 3
    assert workspace.repro().stages == {"plan", "train@gcmn", "report"}
    with (workspace.root / "runs/gcmn/predictions.csv").open() as file:
        held_out = [row["id"] for row in csv.DictReader(file) if (row["split"], row["seed"]) == ("cv", "0")]
    assert sorted(held_out) == [f"synthetic0{dialogue}/{turn}" for dialogue in (1, 2, 3) for turn in range(1, 6)]
    assert "Cross-validation scores" in (workspace.root / "reports/index.html").read_text()
