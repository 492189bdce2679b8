import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.errors import SentifuseError
from sentifuse.manifests.labels import LabelTable, read_label_table
from sentifuse.manifests.splits import Splitter
from sentifuse.manifests.utterances import SPLITS, Utterance


def splitter(sizes, split=""):
    rows = [Utterance(f"d{d}", str(turn), split, 1.0) for d, size in enumerate(sizes) for turn in range(size)]
    return Splitter(rows, [u.dialogue for u in rows])


def joined(saved, chosen=None, **files):
    table = read_label_table([saved(text, f"{name}.csv") for name, text in files.items()], chosen or {})
    return {u.id: u.split for u in LabelTable(table, chosen or {}).manifest()}


@given(st.lists(st.integers(1, 9), min_size=3, max_size=12), st.lists(st.integers(1, 9), max_size=5))
def test_drawn_splits_keep_dialogues_whole_leave_none_empty_and_stay_put(sizes, more):
    seed = splitter(sizes).best_seed()
    before = splitter(sizes).split(seed)
    assert {u.split for u in before} == set(SPLITS)
    assert len({(u.dialogue, u.split) for u in before}) == len(sizes)
    assert set(before) <= set(splitter([size + 1 for size in sizes] + more).split(seed))


def test_drawn_splits_are_near_their_shares():
    rows = (drawn := splitter([5] * 100)).split(drawn.best_seed())
    assert [sum(u.split == split for u in rows) for split in SPLITS] == pytest.approx([350, 75, 75], abs=10)


def test_a_validation_split_is_cut_from_training_only_with_a_seed():
    given = splitter([2] * 20, "train")
    assert {u.split for u in given.split(None)} == {"train"}
    assert [u.split for u in given.split(given.best_seed())].count("valid") == 6


def test_splits_are_drawn_by_speaker_if_asked(saved):
    rows = "".join(f"{n},{n % 7},1\n" for n in range(70))
    splits = joined(saved, {"speaker": "who"}, all=f"dialogue,who,label\n{rows}")
    assert len({(int(id_.split("/")[0]) % 7, split) for id_, split in splits.items()}) == 7


def test_a_row_with_no_label_and_no_split_stays_with_its_dialogue(saved):
    table = "dialogue,label,split\na,,\na,1,train\nb,1,valid\nc,,\n"
    assert joined(saved, all=table) == {"a/1": "train", "a/2": "train", "b/1": "valid", "c/1": "test"}


def test_numbers_that_start_again_in_each_file_are_other_dialogues(saved):
    splits = joined(
        saved,
        train_sent_emo="Dialogue_ID,Utterance_ID,Sentiment\n0,0,positive\n1,0,neutral\n",
        dev_sent_emo="label,turn,dialogue\nnegative,0,0\n",
    )
    assert splits == {"train/0/0": "train", "train/1/0": "train", "valid/0/0": "valid"}


def test_a_dialogue_that_goes_on_in_another_file_is_one(saved):
    header = "video_id,clip_id,label\n"
    assert joined(saved, train=header + "v1,1,1\n", test=header + "v1,2,1\n").keys() == {"v1/1", "v1/2"}


def test_a_row_in_two_files_and_a_file_of_no_split_are_named(saved):
    header = "video_id,clip_id,label\n"
    with pytest.raises(SentifuseError, match=r"test\.csv, line 2: a/1 is also on line 2 of .*train\.csv"):
        joined(saved, train=header + "a,1,1\n", test=header + "a,1,1\n")
    with pytest.raises(SentifuseError, match=r"more\.csv has no split column"):
        joined(saved, train=header + "a,1,1\n", more=header + "b,1,1\n")
