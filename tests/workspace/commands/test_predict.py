import csv
import json
import shutil
from collections import defaultdict

import numpy as np
import pytest

from sentifuse.errors import SentifuseError
from sentifuse.workspace.predicting import Predictor
from tests.media import DEMO, save_tiny_bert
from tests.workspace.driver import shell


def recorded(run):
    seeds = defaultdict(list)
    with (run / "predictions.csv").open() as file:
        for row in csv.DictReader(file):
            seeds[row["id"]].append(float(row["prediction"]))
    return {id_: np.mean(values) for id_, values in seeds.items()}


@pytest.fixture
def elsewhere(finished, tmp_path):
    """The runs alone, as on another machine."""
    return shutil.copytree(finished[0].root / "runs", tmp_path / "models")


@pytest.mark.parametrize("run", ["gcmn", "mcaf"])
def test_a_run_that_is_copied_away_predicts_what_it_did(finished, elsewhere, run):
    root, expected = finished[0].root, recorded(elsewhere / run)
    results = {r.id: r for r in Predictor(elsewhere / run)(root / "data/labels.csv", media=root / "clips")}
    assert {id_: results[id_].prediction for id_ in expected} == pytest.approx(expected, abs=0.01)
    assert {id_: list(r.missing) for id_, r in results.items() if r.missing} == {"synthetic02/3": ["librosa"]}


def test_in_its_workspace_it_reads_the_cache_and_scores_the_labels(workspace, tmp_path):
    shutil.rmtree(workspace.root / "clips")
    workspace.run("sentifuse", "forget-missing")
    command = f"sentifuse predict runs/gcmn data/labels.csv --json --output {tmp_path}/out.csv 2>{tmp_path}/said"
    results = {row["id"]: row["prediction"] for row in json.loads(workspace.run("sh", "-c", command))}
    expected = recorded(workspace.root / "runs/gcmn")
    assert {id_: results[id_] for id_ in expected} == pytest.approx(expected, abs=1e-5)
    mae = json.loads(workspace.run("sentifuse", "score", tmp_path / "out.csv", "--json"))["mae"]
    assert f"5 labelled test rows: MAE {mae:.3f}" in (tmp_path / "said").read_text()


def test_earlier_turns_are_context_and_a_clip_alone_has_none(finished, elsewhere, saved):
    predictor, clips = Predictor(elsewhere / "gcmn"), DEMO / "clips/synthetic04"
    table = saved("dialogue,turn,file,text\na,2,2.mp4,good\na,1,1.mp4,very bad\n")
    second, first = predictor(table, media=clips)
    assert predictor(clips / "1.mp4", "very bad")[0].prediction == pytest.approx(first.prediction, abs=1e-3)
    assert predictor(clips / "2.mp4", "good")[0].prediction != pytest.approx(second.prediction, abs=1e-3)
    assert predictor(text="good")[0].missing == {"librosa": "no clip found"}


def test_another_corpus_with_the_same_ids_borrows_no_clip(finished, saved):
    [result] = Predictor(finished[0].root / "runs/gcmn")(saved("video_id,clip_id,text\nsynthetic01,1,other words\n"))
    assert result.missing == {"librosa": "no clip found"}


def test_a_clip_with_no_transcript_is_transcribed(elsewhere):
    [result] = Predictor(elsewhere / "gcmn", whisper="openai/whisper-tiny", language="en")(
        DEMO / "clips/synthetic01/1.mp4"
    )
    with (DEMO / "labels.csv").open() as file:
        spoken = next(csv.DictReader(file))["text"]
    assert result.transcribed and not result.missing
    assert len(set(result.text.lower().split()) & set(spoken.lower().split())) > len(spoken.split()) / 2


def test_other_weights_are_never_swapped_in(elsewhere, tmp_path, tiny_bert):
    with pytest.raises(SentifuseError, match="--encoder words=FOLDER"):
        Predictor(elsewhere / "gcmn", {"words": save_tiny_bert(tmp_path / "other", seed=1)})(text="good")
    moved = Predictor(elsewhere / "gcmn", {"words": shutil.copytree(tiny_bert, tmp_path / "moved")})
    assert moved(text="good") == Predictor(elsewhere / "gcmn")(text="good")


def test_what_cannot_be_predicted_is_explained(elsewhere):
    with pytest.raises(SentifuseError, match=r"nothing here that this run reads\. librosa: no clip found"):
        Predictor(elsewhere / "mcaf")(text="good")
    with pytest.raises(SentifuseError, match="is no file"):
        Predictor(elsewhere / "gcmn")("It was good")
    assert "holds no trained run" in shell(elsewhere, "sentifuse", "predict", ".", "--text", "good", fails=True)
    (elsewhere / "gcmn/model/seed-1.safetensors").unlink()
    (elsewhere / "gcmn/model/seed-1.safetensors").write_bytes(b"cut")
    with pytest.raises(SentifuseError, match="is damaged"):
        Predictor(elsewhere / "gcmn")


def test_a_large_table_is_predicted_in_parts_with_the_same_context_and_writes_no_shard(
    finished, elsewhere, monkeypatch
):
    root, predictor = finished[0].root, Predictor(elsewhere / "gcmn")
    whole = predictor(root / "data/labels.csv", media=root / "clips")
    monkeypatch.setattr("sentifuse.workspace.predicting.ROWS_AT_ONCE", 3)  # fewer than a dialogue has
    monkeypatch.setattr("h5py.File", None)
    parts = predictor(root / "data/labels.csv", media=root / "clips")
    assert [r.prediction for r in parts] == pytest.approx([r.prediction for r in whole], abs=1e-3)
