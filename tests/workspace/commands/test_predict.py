import csv
import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from safetensors import safe_open

from sentifuse.errors import SentifuseError
from sentifuse.workspace.predicting import Predictor
from tests.media import DEMO, TINY_WHISPER, demo_speech, joined, save_tiny_bert, shared_words, write_clip
from tests.workspace.driver import forked, shell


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
    monkeypatch.setattr("sentifuse.workspace.prediction.features.ROWS_AT_ONCE", 3)  # fewer than a dialogue has
    monkeypatch.setattr("h5py.File", None)
    parts = predictor(root / "data/labels.csv", media=root / "clips")
    assert [r.prediction for r in parts] == pytest.approx([r.prediction for r in whole], abs=1e-3)


def test_a_long_recording_gets_a_timeline_that_is_explained_and_shown(elsewhere, tmp_path):
    texts, sounds = zip(*demo_speech("synthetic01", (2, 3, 4)), strict=True)
    sound, times = joined(sounds, 7)
    path, options = write_clip(tmp_path / "talk.wav", sound), f"--whisper {TINY_WHISPER} --language en"
    command = f"predict {elsewhere}/gcmn talk.wav {options} --json --html out/page.html --output out.csv"
    said = forked(tmp_path, "sentifuse", *command.split())
    results = json.loads(next(line for line in said.splitlines() if line.startswith("[")))
    np.testing.assert_allclose([(row["start"], row["end"]) for row in results], times, atol=0.4)
    for row, text in zip(results, texts, strict=True):
        assert row["baseline"] + sum(row["contributions"].values()) == pytest.approx(row["prediction"], abs=1e-4)
        assert shared_words(row["text"], text) > 0.7 and [w["word"] for w in row["words"]] == row["text"].split()
    assert [abs(row["contributions"]["context"]) > 1e-6 for row in results] == [False, True, True]
    assert '"files": ["../talk.wav"]' in (tmp_path / "out/page.html").read_text()
    assert (tmp_path / "out.csv").read_text().startswith("id,split,seed,label,prediction,start,end\n")

    predictor = Predictor(elsewhere / "gcmn", whisper=None)
    assert [(r.start, r.end) for r in predictor(path, timeline=False)] == [(0, pytest.approx(len(sound) / 16e3, 0.01))]
    assert [len(predictor(path, **x)) for x in ({"text": "good"}, {"end": 20}, {"end": 20, "timeline": True})] == [
        1,
        1,
        2,
    ]
    with pytest.raises(SentifuseError, match=r"No speech was heard .* --whole"):
        predictor(path, end=5, timeline=True)


def test_a_words_effect_is_what_is_lost_without_it_in_the_same_context(elsewhere, saved):
    def last(text, **options):
        table = saved(f"dialogue,turn,file,text\na,1,1.mp4,very bad\na,2,2.mp4,{text}\n")
        return predictor(table, media=DEMO / "clips/synthetic04", **options)[1]

    predictor = Predictor(elsewhere / "gcmn")
    whole = last("not good film", explain=True)
    lost = [whole.prediction - last(text).prediction for text in ("good film", "not film", "not good")]
    assert [word["effect"] for word in whole.words] == pytest.approx(lost, abs=2e-3) and np.ptp(lost) > 4e-3


def test_lists_give_what_their_items_give_alone(elsewhere):
    predictor, clip = Predictor(elsewhere / "gcmn"), DEMO / "clips/synthetic04/1.mp4"
    items = [(clip, "good", 0.2, 0.9), (clip, "bad", 0.9, None), (None, "fine", None, None)]
    alone = [predictor(source, text, start=start, end=end)[0] for source, text, start, end in items]
    sources, texts, starts, ends = zip(*items, strict=True)
    together = predictor(sources, texts, start=starts, end=ends)
    assert [r.prediction for r in together] == pytest.approx([r.prediction for r in alone], abs=2e-3)
    assert [r.start for r in together] == [0.2, 0.9, None] and together[1].end > 1 and predictor(text=[]) == []
    for wrong, fault in (({"text": ["a"]}, "1 and 2 items"), ({"start": 2, "end": 1}, "no stretch")):
        with pytest.raises(SentifuseError, match=fault):
            predictor([clip, clip], **wrong)


def test_a_row_with_nothing_to_go_on_gets_no_number_and_no_score(elsewhere, saved, tmp_path):
    saved("dialogue,turn,text,label\na,1,good,1\na,2,,-3\n")
    said = forked(tmp_path, "sentifuse", "predict", elsewhere / "gcmn", "table.csv", "--explain", "--output", "out.csv")
    assert "\nn/a  a/2\n" in said and "1 of 2 have nothing to go on" in said and "1 labelled test rows" in said
    assert "a/2,test,0,-3.0,,,\n" in (tmp_path / "out.csv").read_text() and "label = baseline" in said


def test_the_insights_name_their_rows_and_axes(elsewhere):
    with safe_open(elsewhere / "gcmn/insights.safetensors", "numpy") as file:
        about, gates = json.loads(file.metadata()["about"]), file.get_tensor("gates")
    assert about["ids"] == [f"synthetic04/{turn}" for turn in range(1, 6)] and about["streams"] == ["text", "audio"]
    sizes = dict(zip(about["axes"]["gates"], gates.shape, strict=True))
    assert (sizes["seed"], sizes["row"], sizes["stream"]) == (2, 5, 2)
