import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import Clip, ListedFolder, MediaFolder
from sentifuse.manifests.utterances import Utterance


@pytest.mark.parametrize(
    ("files", "utterance", "expected"),
    [
        (["v/2.mp4", "v/20.mp4"], ("v", "2"), "v/2.mp4"),
        (["Raw/v/2.MOV", "Raw/v/2.txt"], ("v", "2"), "Raw/v/2.MOV"),
        (["v/2.wav", "v/2.mp4"], ("v", "2"), "v/2.mp4"),
        (["v/0002.mp4"], ("v", "2"), "v/0002.mp4"),
        (["v/02.mp4", "v/2.mp4"], ("v", "2"), "v/2.mp4"),
        (["v.1/2.5.wav"], ("v.1", "2.5"), "v.1/2.5.wav"),
        (["talk.mp4/2.wav"], ("talk.mp4", "2"), "talk.mp4/2.wav"),
        (["v/3.mp4"], ("v", "2"), None),
        (["v_2.wav", "v_3.wav"], ("v", "2"), "v_2.wav"),
        (["v.wav"], ("v", "1"), "v.wav"),
        (["test/v/2.mp4"], ("v", "2"), "test/v/2.mp4"),
        (["train_splits/dia0_utt2.mp4", "dev_splits/dia0_utt2.mp4"], ("valid/0", "2"), "dev_splits/dia0_utt2.mp4"),
        (["train/0/2.mp4"], ("test/0", "2"), None),
    ],
)
def test_the_clip_of_an_utterance(tmp_path, files, utterance, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = MediaFolder(tmp_path).find_all([Utterance(*utterance, "train")])
    assert list(found.values()) == ([Clip(tmp_path / expected)] if expected else [])


def test_a_clip_is_never_borrowed_from_a_turn_with_other_leading_zeros(tmp_path):
    (tmp_path / "v").mkdir()
    (tmp_path / "v/01.mp4").touch()
    found = MediaFolder(tmp_path).find_all([Utterance("v", "1", "train"), Utterance("v", "01", "train")])
    assert found == {"v/01": Clip(tmp_path / "v/01.mp4")}


def test_two_candidates_are_not_guessed_between(tmp_path):
    (tmp_path / "v").mkdir()
    for name in ("02.mp4", "002.mp4"):
        (tmp_path / "v" / name).touch()
    with pytest.raises(SentifuseError, match="'2' may mean 002 or 02"):
        MediaFolder(tmp_path).find_all([Utterance("v", "2", "train")])


def test_times_cut_a_recording_but_not_a_file_of_the_utterances_own(tmp_path):
    for name in ("talk.wav", "talk_2.wav", "spare.mp4", "notes.txt"):
        (tmp_path / name).touch()
    folder = MediaFolder(tmp_path)
    found = folder.find_all([Utterance("talk", str(n), "train", start=n, end=n + 1) for n in (1, 2)])
    assert found == {"talk/1": Clip(tmp_path / "talk.wav", 1, 2), "talk/2": Clip(tmp_path / "talk_2.wav")}
    assert folder.unused(found.values()) == [tmp_path / "spare.mp4"]


def test_a_recording_is_not_given_whole_to_each_of_its_turns(tmp_path):
    (tmp_path / "talk.wav").touch()
    assert MediaFolder(tmp_path).find_all([Utterance("talk", turn, "train") for turn in "12"]) == {}


@pytest.mark.parametrize(
    ("file", "utterance"),
    [
        ("IMG_1.MOV", {"media": "IMG_1"}),
        ("Day/Jose\u0301.wav", {"media": "day/Jos\u00e9.wav"}),
        ("Jos\u00e9/2.wav", {"dialogue": "Jose\u0301"}),
        ("v/part_2.wav", {"turn": "part_2.wav"}),
        ("Ses01_F000.wav", {"turn": "Ses01_F000"}),
        ("u7.wav", {"name": "u7"}),
    ],
)
def test_a_clip_is_found_by_the_name_that_the_table_has(tmp_path, file, utterance):
    (path := tmp_path / file).parent.mkdir(exist_ok=True)
    path.touch()
    rows = [Utterance(**{"dialogue": "v", "turn": "2", "split": "train"} | utterance)]
    for folder in (MediaFolder(tmp_path), ListedFolder(tmp_path, [path])):
        assert list(folder.find_all(rows).values()) == [Clip(path)]


def test_dialogues_that_are_named_like_splits_are_each_looked_for_once(tmp_path, monkeypatch):
    names, calls, find_in = [f"train_{n:04}" for n in range(100)], [], MediaFolder._find_in
    monkeypatch.setattr(MediaFolder, "_find_in", lambda *arguments: calls.append(1) or find_in(*arguments))
    folder = ListedFolder(tmp_path, [tmp_path / name / "1.wav" for name in names])
    assert (len(folder.find_all(Utterance(name, "1", "train") for name in names[:50])), len(calls)) == (50, 2)
