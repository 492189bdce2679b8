"""Sharing features between real git clones, through a folder and through S3."""

import shutil
import subprocess

import boto3
import pytest
from moto.server import ThreadedMotoServer

from sentifuse.cache.store import Store
from tests.media import DEMO, save_tiny_bert
from tests.workspace.driver import demo_rows


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def shared(request, workspace, tmp_path, monkeypatch):
    """Pushes the workspace to a remote, and gives a function that lists the remote's files."""
    if request.param == "folder":
        workspace.share(tmp_path / "remote")
        yield lambda: {path.parent.name + path.name for path in (tmp_path / "remote").rglob("*") if path.is_file()}
        return
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    for name, value in (keys | {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    bucket = boto3.resource("s3", endpoint_url=address).create_bucket(Bucket=tmp_path.name.replace("_", "-"))
    workspace.share(f"s3://{bucket.name}/features", endpointurl=address)
    yield lambda: {"".join(item.key.split("/")[-2:]) for item in bucket.objects.all()}
    server.stop()


def add_dialogues(driver, *dialogues):
    with driver.labels() as rows:
        rows += [
            row | {"text": f"{row['text']} {row['video_id']} {row['clip_id']}"}
            for row in demo_rows(dict.fromkeys(dialogues, "train"))
        ]
    for dialogue in dialogues:
        shutil.copytree(DEMO / "clips" / dialogue, driver.root / "clips" / dialogue)


def md5s(files):
    return {subprocess.check_output(["md5sum", file], text=True).split()[0] for file in files}


def test_a_clone_that_forgot_to_pull_encodes_and_pushes_only_its_ten_new_utterances(workspace, shared, tmp_path):
    clone, before = workspace.clone(tmp_path / "clone"), shared()
    add_dialogues(clone, "synthetic05", "synthetic06")  # the only clips that it has
    assert clone.repro("extract").counts == {"words": (10, 20, 0), "librosa": (10, 19, 1)}
    clone.run("dvc", "push", "extract")
    old, now = (md5s(driver.root.glob("cache/*/*.h5")) for driver in (workspace, clone))
    assert old < now
    assert {name for name in shared() - before if not name.endswith(".dir")} == now - old | md5s(
        clone.root.glob("cache/*/index.json")
    )


def test_a_clone_with_no_clips_and_no_encoder_trains(workspace, shared, tmp_path, tiny_bert):
    clone = workspace.clone(tmp_path / "clone")
    clone.run("dvc", "pull")
    with clone.params() as params:
        params["runs"]["gcmn"]["lr"] = 0.002
    shutil.move(tiny_bert, tmp_path / "hidden")
    try:
        assert clone.repro().stages == {"plan", "train@gcmn", "report"}
    finally:
        shutil.move(tmp_path / "hidden", tiny_bert)


def test_after_a_merge_nothing_is_encoded_again(workspace, shared, tmp_path):
    """The steps of docs/team.md."""
    clone = workspace.clone(tmp_path / "clone")
    for driver, dialogue in ((workspace, "synthetic05"), (clone, "synthetic06")):
        add_dialogues(driver, dialogue)
        driver.repro("extract")
        driver.commit()
        driver.run("dvc", "push", "extract")
    clone.run("git", "pull", "--no-rebase", fails=True)
    clone.run("git", "checkout", "--ours", "dvc.lock", "manifests/features")
    assert clone.repro("extract").counts == {"words": (0, 30, 0), "librosa": (0, 29, 1)}


def test_new_weights_redo_their_feature_alone(workspace, tmp_path, tiny_bert):
    with workspace.params() as params:
        params["features"]["words"]["model"] = str(shutil.copytree(tiny_bert, tmp_path / "model"))
    assert workspace.repro("extract").counts == {"words": (0, 20, 0)}  # moved, but the same
    save_tiny_bert(tmp_path / "model", seed=1)
    assert workspace.repro("extract").counts == {"words": (20, 0, 0)}


@pytest.mark.slow
def test_experiments_share_what_is_encoded_and_two_at_once_encode_it_once(workspace):
    workspace.forks = False
    with workspace.params() as params:
        params["features"]["librosa"]["mfccs"] = 13
        params["runs"]["mcaf"]["lr"] = 0.001
    workspace.commit()
    run = ["dvc", "exp", "run", "train@mcaf", "--set-param"]
    both = [
        workspace.start(
            *run, f"runs.mcaf.lr={lr}", "--temp", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for lr in (0.002, 0.003)
    ]
    outputs = [process.communicate()[0] for process in both]
    assert [process.returncode for process in both] == [0, 0], outputs
    assert sorted("librosa: 19 encoded" in output for output in outputs) == [False, True]

    pooled = set(workspace.root.glob(".sentifuse/pool/*/*.h5"))
    workspace.run(*run, "runs.mcaf.lr=0.004", "--queue", "--name", "queued")
    workspace.run("dvc", "exp", "run", "--run-all")
    workspace.run("dvc", "exp", "apply", "queued")
    assert set(workspace.root.glob(".sentifuse/pool/*/*.h5")) == pooled
    assert Store(workspace.root / "cache/librosa").read("mean")["synthetic01/1"].shape == (1, 13 + 8)
    workspace.run("sentifuse", "store", "verify")
