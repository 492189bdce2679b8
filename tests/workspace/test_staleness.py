"""Commands that must not go on from what is out of date. test_history.py tries such things at random."""

import shutil

import numpy as np
import pytest

from sentifuse.cache.shards import write_shard
from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import Clip
from sentifuse.pipeline import cluster
from sentifuse.pipeline.extractors.acoustics import AcousticSettings
from sentifuse.pipeline.tasks import run_jobs
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.requests import corpus_request
from sentifuse.workspace.features.shard_pool import ShardPool
from sentifuse.workspace.features.stores import build_store
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.predicting import Predictor
from sentifuse.workspace.runs import training
from sentifuse.workspace.stages import train
from tests.media import tone, write_clip
from tests.workspace.study import features, table
from tests.workspace.test_history import reorder_the_variants

COMMANDS = [("train", "all"), ("search", "all", "--trials", 1), ("store", "export", "out.pkl"), ("stage", "report")]


def test_another_channel_stops_every_command_that_reads_the_store(study):
    with study.params() as params:
        params["dataset"]["channel"] = "left"
    for command in COMMANDS:
        assert "cache/voice is behind the corpus" in study.run("sentifuse", *command, fails=True)


def test_a_moved_dialogue_is_trained_on_as_it_is_now_and_never_scored_by_the_old_model(study):
    with study.labels() as rows:
        rows[:] = [row | {"split": "test"} if row["dialogue"] == "talk0" else row for row in rows]
    assert "was none when text was trained" in study.run(
        "sentifuse", "predict", "runs/text", "data/labels.csv", fails=True
    )
    study.run("sentifuse", "train", "text")
    assert "talk0/1,test" in (study.root / "runs/text/predictions.csv").read_text()
    assert "cache/tuned is behind" in study.run("sentifuse", "train", "all", fails=True)


def test_a_report_is_never_made_from_a_run_that_is_behind(study):
    with study.params() as params:
        params["runs"]["all"]["lr"] = 0.05
    assert "runs/all is behind" in study.repro("--single-item", "--force", "report", fails=True).output


def test_an_interrupted_training_leaves_the_old_run_whole(study, monkeypatch):
    def files():
        return {path: path.read_bytes() for path in (study.root / "runs").rglob("*.*")}

    def interrupt(*_):
        raise KeyboardInterrupt

    before = files()
    with study.params() as params:
        params["runs"]["all"]["lr"] = 0.05
    monkeypatch.chdir(study.root)
    monkeypatch.setattr(training, "measure_cost", interrupt)  # after the model is written
    with pytest.raises(KeyboardInterrupt):
        train.run(Workspace(study.root, study.root), "all")
    assert files() == before


def test_missing_clips_stop_a_machine_that_had_them_until_it_is_told(study):
    before = table(study.root / "runs/all/predictions.csv")
    study.repro("manifest")
    with study.params() as params:
        params["dataset"]["media"] = "../clisp"
    assert "none of the clips of the 18 utterances that this machine had" in study.repro(fails=True).output
    study.run("sentifuse", "forget-missing")
    repro = study.repro()
    assert ("known by their hashes" in repro.output, repro.counts) == (True, {})
    assert table(study.root / "runs/all/predictions.csv") == before


@pytest.mark.parametrize("whole_path", [False, True])
def test_a_workspace_finds_its_clips_after_moving_with_them_or_without(study, tmp_path, whole_path):
    with study.params() as params:
        params["dataset"]["media"] = str(tmp_path / "project/clips") if whole_path else "../clips"
    study.repro("manifest")
    study.root = (tmp_path / "project").rename(tmp_path / "renamed") / "study"
    write_clip(tmp_path / "renamed/clips/Boris1.wav", tone(0.3, 777))
    assert study.repro("extract").counts == {"voice": (1, 17, 0)}
    if not whole_path:
        study.root = study.root.rename(tmp_path / "alone")
        write_clip(tmp_path / "renamed/clips/Boris2.wav", tone(0.3, 888))
        assert study.repro("extract").counts == {"voice": (1, 17, 0)}


def test_a_model_folder_that_was_here_is_missed(study, tmp_path, tiny_bert):
    with study.params() as params:
        params["features"]["words"]["model"] = str(shutil.copytree(tiny_bert, tmp_path / "model"))
    study.repro("manifest")
    shutil.rmtree(tmp_path / "model")
    assert "forget-missing" in study.repro("manifest", fails=True).output


def test_swapped_file_cells_count_on_a_clone_with_no_clips(study, tmp_path):
    study.share(tmp_path / "remote")
    clone, before = study.clone(tmp_path / "clone"), features(study)["voice"][0]
    with clone.labels() as rows:
        rows[0]["file"], rows[4]["file"] = rows[4]["file"], rows[0]["file"]
    assert clone.repro("extract@voice").counts == {"voice": (0, 18, 0)}
    swapped = before | {"talk0/1": before["talk1/2"], "talk1/2": before["talk0/1"]}
    np.testing.assert_equal(Store(clone.root / "cache/voice").read("mean"), swapped)


def test_a_clip_that_another_reader_gave_up_on_is_tried_again_once(study):
    (study.root.parent / "clips/Boris1.wav").write_bytes(b"not a clip")
    index = Store(study.root / "cache/voice").index
    shutil.rmtree(pool := study.root / ".sentifuse/pool" / index.recipe.id)
    write_shard(pool, index.recipe, {}, {index.rows["talk0/1"]: "can't be decoded"}, "an older reader")
    (study.root / "dvc.lock").unlink()
    shutil.rmtree(study.root / ".git")
    study.run("git", "init", "--quiet")
    assert study.repro("extract@voice").counts == {"voice": (17, 0, 1)}
    shards = set(pool.iterdir())
    assert "rows" not in study.repro("--force", "extract@voice").output  # which a progress bar would say
    assert set(pool.iterdir()) == shards


def test_a_clip_that_changes_while_it_is_encoded_is_stored_under_no_key(study, monkeypatch):
    monkeypatch.chdir(study.root)
    paths, settings = Workspace(study.root, study.root), AcousticSettings(measures=("energy",))
    request, extractor = corpus_request(Corpus(paths, read_params(paths.params).dataset), settings), settings.load()
    read = extractor.read

    def replace_then_read(turns: list[Clip]):
        write_clip(turns[0].path, tone(0.2))
        return read(turns)

    extractor.read = replace_then_read
    monkeypatch.setattr(cluster, "run_tasks", lambda _, tasks: (run_jobs(extractor, jobs) for jobs in tasks))
    with pytest.raises(SentifuseError, match="changed while voice was encoded"):
        build_store(paths, "voice", settings, request, study.root / "store")
    assert ShardPool(paths, request.index.recipe).lacking(request.index.all_keys()) == request.index.all_keys()


def test_a_copy_of_the_table_borrows_no_clip_and_no_table_row(study, tmp_path, monkeypatch):
    monkeypatch.chdir(study.root)
    predictor = Predictor("runs/all")
    own = predictor("data/labels.csv")
    other = predictor(shutil.copy("data/labels.csv", tmp_path))
    assert {tuple(result.missing) for result in own} == {()}
    assert {tuple(result.missing) for result in other} == {("units", "voice")}
    assert all(a.prediction != b.prediction for a, b in zip(own, other, strict=True))


def test_a_run_hears_the_channel_that_it_was_trained_on(study, monkeypatch):
    monkeypatch.chdir(study.root)
    [before] = Predictor("runs/all")("../clips/Boris1.wav", "good")
    with study.params() as params:
        params["dataset"]["channel"] = "left"
    assert Predictor("runs/all")("../clips/Boris1.wav", "good") == [before]


def test_an_edited_about_and_a_new_order_of_variants_reach_the_report(study):
    with study.params() as params:
        params["ablations"]["context"]["about"] = "Written again."
    assert "context: 0 trained" in study.repro().output
    assert "Written again." in (study.root / "reports/index.html").read_text()
    reorder_the_variants(study, None)
    assert "context: 0 trained" in study.repro().output
    page = (study.root / "reports/index.html").read_text()
    assert page.index("one turn") < page.index("no context")
