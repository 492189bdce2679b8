"""The stage graph, with real DVC, git and Dask."""

import csv
import json
import shutil

import numpy as np
import pytest

from sentifuse.cache.store import Store
from tests.media import DEMO, tone, write_clip
from tests.workspace.test_manual import blocks, follow


def test_the_first_run_encodes_everything_and_masks_the_broken_clip(finished):
    driver, first = finished
    assert first.counts == {"words": (20, 0, 0), "librosa": (19, 0, 1)}
    assert "synthetic02/3 is masked: can't be decoded" in first.output
    assert "synthetic02/3" not in Store(driver.root / "cache/librosa").read("mean")


def test_a_runs_outputs(finished):
    driver, _ = finished
    with (driver.root / "runs/gcmn/predictions.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "split", "seed", "label", "prediction"]
    assert [row[:3] for row in rows] == [
        [f"{dialogue}/{turn}", split, seed]
        for seed in "01"
        for dialogue, split in (("synthetic03", "valid"), ("synthetic04", "test"))
        for turn in range(1, 6)
    ]
    scores = json.loads(driver.run("sentifuse", "score", "runs/gcmn/predictions.csv", "--protocol", "mosi", "--json"))
    metrics = json.loads(driver.run("dvc", "metrics", "show", "--json"))[""]["data"]["runs/gcmn/metrics.json"]["data"]
    assert scores == {name: spread["mean"] for name, spread in metrics["test"].items()}
    assert scores["mae"] == pytest.approx(sum(abs(float(r[3]) - float(r[4])) for r in rows if r[1] == "test") / 10)
    ensemble = json.loads(driver.run("sentifuse", "score", "runs/gcmn/predictions.csv", "--ensemble", "--json"))
    errors = np.reshape([float(r[3]) - float(r[4]) for r in rows if r[1] == "test"], (2, 5))
    assert ensemble["mae"] == pytest.approx(np.abs(errors.mean(axis=0)).mean())


def test_the_report_has_every_run_and_keeps_users_text_as_text(finished):
    page = (finished[0].root / "reports/index.html").read_text()
    assert all(
        part in page for part in ("<th>gcmn", "<th>mcaf", "<th>constant guess", "synthetic02/3", "&lt;script&gt;")
    )
    assert "<script" not in page
    assert "http" not in page.replace("http-equiv", "")


def test_git_holds_no_clip_and_the_manifests_no_transcript(finished):
    driver, _ = finished
    assert ".mp4" not in driver.run("git", "ls-files")
    assert driver.run("git", "grep", "--files-with-matches", "a a a").split() == ["data/labels.csv"]


def test_a_second_run_does_nothing_even_if_files_moved(workspace):
    assert workspace.repro().stages == set()
    (workspace.root / "clips").rename(workspace.root / "moved")
    with workspace.params() as params:
        params["dataset"]["media"] = "moved"
    assert workspace.repro().stages == {"report"}


def test_a_runs_setting_trains_that_run_alone(workspace):
    with workspace.params() as params:
        params["runs"]["gcmn"] |= {"lr": 0.01, "context": "turns", "window": 3}
    assert workspace.repro().stages == {"plan", "train@gcmn", "report"}


def test_a_label_trains_again_and_encodes_nothing(workspace):
    workspace.repro("manifest")
    with workspace.labels() as rows:
        rows[0]["label"] = "0.5"
    assert workspace.repro().stages == {"plan", "train@gcmn", "train@mcaf", "report"}


def test_a_corrected_transcript_redoes_its_row_and_those_it_is_context_for(workspace):
    with workspace.labels() as rows:
        rows[1]["text"] = "very good"
    repro = workspace.repro()
    assert repro.counts == {"words": (3, 17, 0)}
    assert "train@mcaf" not in repro.stages


def test_a_replaced_clip_is_noticed(workspace):
    workspace.repro("manifest")
    shutil.copyfile(DEMO / "clips/synthetic09/1.mp4", workspace.root / "clips/synthetic02/3.mp4")
    assert workspace.repro("extract").counts == {"librosa": (1, 19, 0)}


def test_a_deleted_clip_is_masked(workspace):
    workspace.repro("manifest")
    (workspace.root / "clips/synthetic01/1.mp4").unlink()
    assert workspace.repro("extract").counts == {"librosa": (0, 18, 2)}


def test_a_new_split_encodes_only_the_joined_contexts_that_it_changes(workspace):
    with workspace.labels() as rows:
        rows[1]["mode"] = "test"  # the next two turns may no longer see it, so each sees one turn, whose row exists
    assert workspace.repro("extract").counts == {"words": (0, 20, 0)}


def test_a_recipe_that_changes_back_encodes_nothing(workspace):
    for mfccs, counts in ((13, (19, 0, 1)), (20, (0, 19, 1))):
        with workspace.params() as params:
            params["features"]["librosa"]["mfccs"] = mfccs
        assert workspace.repro("--no-run-cache", "extract").counts == {"librosa": counts}


def test_training_again_gives_the_same_numbers_with_any_count_of_workers(workspace, monkeypatch):
    monkeypatch.setenv("SENTIFUSE_WORKERS", "1")
    before = (workspace.root / "runs/gcmn/predictions.csv").read_text()
    workspace.run("sentifuse", "train", "gcmn")
    assert (workspace.root / "runs/gcmn/predictions.csv").read_text() == before


def test_most_clips_failing_stops_the_run_and_says_why(workspace):
    for clip in sorted((workspace.root / "clips").rglob("*.mp4"))[:15]:
        clip.write_bytes(b"")
    output = workspace.repro(fails=True).output
    assert "librosa is missing for 15 of 20 utterances" in output
    assert "15 x the file is empty, such as synthetic01/1" in output


def test_dvcs_own_views_show_the_runs(workspace):
    with workspace.params() as params:
        params["runs"]["gcmn"]["lr"] = 0.001
    assert "test.mae.mean" in follow(workspace, blocks("docs/ablations.md", "sh")[0])
    [show] = (line for line in blocks("docs/ablations.md", "sh")[0].splitlines() if "exp show" in line)
    columns = follow(workspace, f"{show} --csv").splitlines()[0].split(",")
    scores = [
        f"runs/gcmn/metrics.json:{split}.{score}.mean" for split in ("valid", "test") for score in ("mae", "corr")
    ]
    assert columns[columns.index("Created") + 1 :] == [*scores, "runs.gcmn.lr"]
    assert "runs/mcaf/metrics.json:test.mae.mean" in workspace.run("dvc", "exp", "show", "--csv")
    assert "mcaf: validation error of every seed" in (workspace.root / "dvc_plots/index.html").read_text()


def test_stretches_of_a_recording_are_redone_one_by_one_and_unlabelled_rows_are_predicted(workspace):
    write_clip(workspace.root / "clips/talk.wav", np.concatenate([tone(1, hertz) for hertz in (110, 220, 440)]))
    with workspace.labels() as rows:
        rows[:] = [row | {"start": "", "end": ""} for row in rows]
        new = rows[0] | {"video_id": "talk", "label": ""}
        rows += [new | {"clip_id": n, "start": f"0:0{n}", "end": n + 1} for n in range(3)]
    assert workspace.repro("train@mcaf").counts["librosa"] == (3, 19, 1)
    means = Store(workspace.root / "cache/librosa").read("mean")
    assert [means[f"talk/{n}"][0, 20] for n in range(3)] == pytest.approx([24, 36, 48], abs=0.5)  # in semitones
    assert "talk/2,train,1,," in (workspace.root / "runs/mcaf/predictions.csv").read_text()
    with workspace.labels() as rows:
        rows[-1]["end"] = "2.5"
    assert workspace.repro("extract").counts == {"librosa": (1, 21, 1)}


def test_an_extractors_new_version_redoes_its_feature_alone(workspace, tmp_path, monkeypatch):
    upgraded = shutil.copytree(DEMO.parent / "sentifuse", tmp_path / "upgraded/sentifuse")
    register = upgraded / "pipeline/extractors/acoustics.py"
    register.write_text(register.read_text().replace('name = "acoustics"', 'name = "acoustics"; version = 99'))
    monkeypatch.setenv("PYTHONPATH", str(upgraded.parent))
    workspace.forks = False
    assert workspace.repro("extract").counts == {"librosa": (19, 0, 1)}
