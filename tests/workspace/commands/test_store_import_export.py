"""MMSA's pickles and OpenFace's tables, in and out."""

import pickle

import numpy as np
import pytest

from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.face_tables import FaceTable
from sentifuse.manifests.formats.mmsa import MMSAPickle
from sentifuse.workspace.commands.init import init_from_mmsa
from sentifuse.workspace.commands.store_export import export_pickle
from sentifuse.workspace.commands.store_import import import_features
from sentifuse.workspace.paths import Workspace
from tests.workspace.driver import Driver, shell

OPENFACE = """frame, face_id, timestamp, success, x_0, AU12_r
1, 0, 0.0, 1, 9, 2.5
1, 1, 0.0, 1, 9, 0
2, 0, 0.1, 0, 0, 0
3, 0, 0.2, 1, 9, 1
"""


def features(aligned):
    """Each sequence has 3 real steps of 6. Aligned ones start after a step of 0, as MMSA's do."""
    content, rng = {}, np.random.default_rng(0)
    for split in ("train", "valid", "test"):
        audio, vision = np.zeros((4, 6, 2)), np.zeros((4, 6, 3))
        audio[:, aligned : aligned + 3], vision[1:, aligned : aligned + 3] = (
            rng.normal(size=s) for s in ((4, 3, 2), (3, 3, 3))
        )
        audio[0, 1, 0] = -np.inf
        content[split] = {
            "id": np.array([f"-{split}$_${turn}" for turn in range(4)]),
            "raw_text": np.array(["IT WAS GOOD", "bad, very bad", "fine", "=good"]),
            "audio": audio,
            "vision": vision,
            "regression_labels": np.float32([2.2, -1, 0, 1]),
        } | ({} if aligned else {"audio_lengths": [3] * 4, "vision_lengths": [3] * 4})
    return content


def dumped(path, content):
    path.write_bytes(pickle.dumps(content))
    return path


@pytest.mark.parametrize("aligned", [False, True])
def test_padding_and_minus_infinity_are_not_taken_for_values(tmp_path, aligned):
    content = features(aligned)
    read = MMSAPickle(dumped(tmp_path / "a.pkl", content))
    expected = content["test"]["audio"][0, aligned : aligned + 3].astype(np.float32)
    np.testing.assert_equal(dict(read.sequences("audio"))["-test/0"], np.where(np.isinf(expected), np.nan, expected))
    assert len(dict(read.sequences("vision"))) == 9


def test_a_pickle_makes_a_workspace_that_a_clone_can_train_in(tmp_path, tiny_bert):
    content = features(aligned=False)
    shell(tmp_path, "sentifuse", "init", "new", "--from-mmsa", dumped(tmp_path / "a.pkl", content), "--dataset", "mosi")
    driver = Driver(tmp_path / "new", forks=True)
    assert "-train,0,IT WAS GOOD,2.2,train" in (driver.root / "data/labels.csv").read_text()
    with driver.params() as params:
        del params["features"]["roberta"], params["features"]["bert"]
        params["runs"] = {"ridge": {"head": "ridge", "streams": {"audio": "mmsa_audio", "face": "mmsa_vision"}}}
    assert driver.repro("extract").counts == {"mmsa_audio": (12, 0, 0), "mmsa_vision": (9, 0, 3)}
    stored = Store(driver.root / "cache/mmsa_vision").read("sequence")["-valid/2"]
    np.testing.assert_equal(stored, content["valid"]["vision"][2, :3].astype(np.float32))
    driver.share(tmp_path / "remote")
    assert ".h5" not in driver.run("git", "ls-files")
    clone = driver.clone(tmp_path / "clone")
    assert "train@ridge" in clone.repro().stages


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"audio": np.zeros((3, 6, 2))}, "'audio' of test does not have a row for each of its 4 ids"),
        ({"vision": np.ones((4, 6, 9))}, r"'vision' has the widths \[3, 9\]"),
        ({"id": ["a$_$1"] * 4}, r"a/1 is both test\[0\] and test\[1\]"),
        ({"regression_labels": ["good"] * 4}, "must hold a number for each id"),
    ],
)
def test_a_bad_pickle_is_named_and_leaves_nothing(tmp_path, change, complaint):
    content = features(aligned=True)
    content["test"] |= change
    with pytest.raises(SentifuseError, match=complaint):
        init_from_mmsa(tmp_path / "new", dumped(tmp_path / "a.pkl", content))
    assert not (tmp_path / "new").exists()


def test_an_export_has_mmsas_layout_and_imports_again(workspace, tmp_path):
    paths = Workspace(workspace.root, workspace.root)
    export_pickle(paths, tmp_path / "out.pkl", "gcmn")
    test = pickle.loads((tmp_path / "out.pkl").read_bytes())["test"]
    shapes = {key: test[key].shape for key in ("text", "text_bert", "audio", "vision")}
    assert shapes == {"text": (5, 50, 16), "text_bert": (5, 3, 50), "audio": (5, 50, 28), "vision": (5, 50, 1)}
    assert (test["id"][0], test["text_bert"][0, 0, 0]) == ("synthetic04$_$1", 101)
    assert test["audio_lengths"] == test["audio"].any(axis=2).sum(axis=1).tolist()
    np.testing.assert_allclose(test["text"][0, -1], test["text"][0, : test["text_lengths"][0]].mean(axis=0))
    with pytest.raises(SentifuseError, match="exists already"):
        export_pickle(paths, tmp_path / "out.pkl", None)

    workspace.run("sentifuse", "store", "import", tmp_path / "out.pkl")
    assert workspace.repro("extract").counts == {"mmsa_text": (20, 0, 0), "mmsa_audio": (19, 0, 1)}
    again = Store(workspace.root / "cache/mmsa_audio").read("sequence")["synthetic04/1"]
    np.testing.assert_equal(again, test["audio"][0, : test["audio_lengths"][0]])


def test_openface_tables_give_one_face_and_mask_lost_frames(workspace, tmp_path):
    paths, before = Workspace(workspace.root, workspace.root), (workspace.root / "params.yaml").read_text()
    (folder := tmp_path / "processed").mkdir()
    (folder / "synthetic01_1.csv").write_text(OPENFACE)
    with pytest.raises(SentifuseError, match="only 1 of the 20"):
        import_features(paths, folder, None)
    assert (workspace.root / "params.yaml").read_text() == before
    for dialogue in "123":
        for turn in "12345":
            (folder / f"synthetic0{dialogue}_{turn}.csv").write_text(OPENFACE)
    import_features(paths, folder, None)
    assert workspace.repro("extract").counts == {"openface": (15, 0, 5)}
    np.testing.assert_equal(Store(paths.cache("openface")).read("sequence")["synthetic02/4"], [[2.5], [np.nan], [1]])


def test_padding_in_front_a_second_training_split_and_an_empty_string_are_no_trouble(tmp_path):
    steps = np.float32([[0, 0, 0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 0, 0, 0, 0, 0, 0]])[..., None]
    part = {"id": ["a_1", "a_2"], "audio": steps, "audio_lengths": [7, 4], "raw_text": [np.str_(""), "b"]}
    content = {"train": part | {"regression_labels": [1, 2]}, "train_mix": part | {"regression_labels": [0, 0]}}
    read = MMSAPickle(dumped(tmp_path / "a.pkl", content))
    assert [own.ravel().tolist() for _, own in read.sequences("audio")] == [[1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4]]
    assert read.label_table().splitlines()[1:] == ["a,1,,1,train", "a,2,b,2,train"]


@pytest.mark.parametrize("columns", [1, 7])
def test_mults_and_multibenchs_layout_is_read(tmp_path, columns):
    labels = np.arange(2.0 * columns).reshape(2, 1, columns)
    content = {"train": {"id": np.array([[b"v", b"2.5", b"4"], [b"v", b"0.0", b"2"]]), "labels": labels}}
    rows = MMSAPickle(dumped(tmp_path / "a.pkl", content)).label_table().splitlines()[1:]
    assert rows == ["v,2500,,0.0,train", f"v,0,,{columns:.1f},train"]


@pytest.mark.parametrize(
    "text",
    [
        "frame, face_id, success, x_0, AU12_r\n1, 0, 1, 500, 1\n1, 1, 1, 100, 3\n2, 0, 1, 500, -nan\n2, 1, 1, 100, 3\n",
        "FaceRectX,FaceRectWidth,AU12,frame\n500,90,1,0\n100,50,3,0\n100,50,3,1\n500,90,,1\n",
    ],
    ids=["OpenFace", "py-feat"],
)
def test_the_face_on_the_side_that_is_named_is_taken(saved, text):
    steps = {side: FaceTable(saved(text)).steps(None, None, side).ravel() for side in ("", "left", "right")}
    np.testing.assert_equal(steps, {"": [1, np.nan], "left": [3, 3], "right": [1, np.nan]})
