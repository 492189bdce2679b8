import shutil

import pytest

from tests.media import DEMO
from tests.workspace.driver import Driver, demo_rows, shell, write_rows
from tests.workspace.study import make_study

DIALOGUES = {"synthetic01": "train", "synthetic02": "train", "synthetic03": "valid", "synthetic04": "test"}


@pytest.fixture(scope="session")
def finished(tmp_path_factory, tiny_bert):
    """A workspace of 20 utterances after its first `dvc repro`, and what that printed. Not to be changed."""
    root = tmp_path_factory.mktemp("finished") / "my workspace"
    for dialogue in DIALOGUES:
        shutil.copytree(DEMO / "clips" / dialogue, root / "clips" / dialogue)
    (root / "clips/synthetic02/3.mp4").write_bytes(b"not a clip")
    rows = [row | {"text": f"{row['text']} {'a ' * i}"} for i, row in enumerate(demo_rows(DIALOGUES))]
    labels = write_rows(root.parent / "labels.csv", rows)
    shell(root.parent, "sentifuse", "init", root, "--labels", labels, "--media", root / "clips")

    driver, quick = Driver(root, forks=True), {"seeds": 2, "epochs": 2, "model": {"width": 8}}
    with driver.params() as params:
        params["dataset"]["title"] = "<script>alert(1)</script>"
        params["features"] = {
            "words": {"extractor": "text", "model": tiny_bert, "pooling": ["mean", "sequence"], "context": 2},
            "librosa": params["features"]["librosa"],
        }
        both = {"text": "words", "audio": "librosa"}
        params["runs"] = {
            "gcmn": {"head": "gcmn", "streams": both, "context": "joined", "window": {"text": 2, "audio": 1}, **quick},
            "mcaf": {"head": "mcaf", "streams": {"audio": "librosa"}, **quick, "model": {"width": 8}},
        }
    first = driver.repro()
    driver.commit()
    return driver, first


@pytest.fixture
def workspace(finished, tmp_path):
    """A copy of the finished workspace, to change."""
    shell(tmp_path, "cp", "-a", finished[0].root, "copy")
    return Driver(tmp_path / "copy", forks=True)


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory, tiny_bert):
    """See study.py. It has been run and committed, and is not to be changed."""
    study = make_study(tmp_path_factory.mktemp("project"), tiny_bert)
    study.repro()
    study.commit()
    return study


@pytest.fixture
def study(finished_study, tmp_path):
    """A copy of the finished study with its clips, to change."""
    shell(tmp_path, "cp", "-a", finished_study.root.parent, "project")
    return Driver(tmp_path / "project/study", forks=True)
