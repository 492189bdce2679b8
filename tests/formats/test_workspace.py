"""A workspace that release 0.3.0 made and ran, with its own dvc.yaml. It is unpacked far from where it was made."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from sentifuse.cache.store import Store
from sentifuse.workspace.predicting import Predictor
from tests.workspace.commands.test_predict import recorded
from tests.workspace.driver import Driver
from tests.workspace.study import features


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("workspace-0.3.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (study := Driver(tmp_path / "project/study", forks=True)).run("git", "init", "--quiet")
    study.commit()
    return study


def splits(study):
    return [line.split(",")[:3] for line in (study.root / "manifests/utterances.csv").read_text().splitlines()]


def test_it_runs_and_encodes_only_what_a_fix_can_have_changed(old):
    before, drawn, stages = features(old), splits(old), (old.root / "dvc.yaml").read_text()
    repro = old.repro()
    # One cut seeks. The broken clip is tried again, and the adapter's transcripts are not known.
    assert repro.counts == {"words": (0, 24, 0), "tuned": (24, 0, 0), "voice": (1, 22, 1), "peak": (1, 22, 1)}
    assert "2/2 rows" in repro.output
    np.testing.assert_equal(features(old)["words"], before["words"])
    assert (splits(old), (old.root / "dvc.yaml").read_text()) == (drawn, stages)
    assert "late, text alone" in (old.root / "reports/test.md").read_text()
    assert old.repro().stages == set()


def test_its_model_predicts_what_it_did_and_its_adapter_can_be_pinned(old, monkeypatch):
    monkeypatch.chdir(old.root)
    expected = recorded(old.root / "runs/late")
    results = {result.id: result.prediction for result in Predictor("runs/late")("data/labels.csv")}
    assert {id_: results[id_] for id_ in expected} == pytest.approx(expected, abs=1e-4)
    with old.params() as params:
        params["features"]["tuned"]["adapter"] = Store("cache/tuned").index.recipe.settings["adapter"]
    assert old.repro("extract@tuned").counts == {"tuned": (0, 24, 0)}


def test_without_its_clips_it_stops_and_then_still_knows_which_file_is_which(old):
    shutil.rmtree(old.root.parent / "clips")
    assert "forget-missing" in old.repro("manifest", fails=True).output
    old.run("sentifuse", "forget-missing")
    before = features(old)["voice"][0]
    with old.labels() as rows:
        rows[3]["file"], rows[7]["file"] = rows[7]["file"], rows[3]["file"]
        del rows[2]  # the cut that has to be encoded again
    assert old.repro("extract@voice").counts == {"voice": (0, 22, 1)}
    np.testing.assert_equal(Store(old.root / "cache/voice").read("mean")["talk1/0"], before["talk2/1"])
