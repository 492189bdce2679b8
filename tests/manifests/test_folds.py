import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.folds import fold_manifests
from sentifuse.manifests.utterances import SPLITS, Manifest, Utterance

MANIFEST = Manifest(Utterance(str(i // 6), str(i), SPLITS[i % 7 // 3], 1.0, speaker=f"s{i % 5}") for i in range(60))


@pytest.mark.parametrize("group", ["dialogue", "speaker"])
def test_each_group_is_held_out_once_and_whole_and_test_rows_are_never_seen(group):
    test_ids, held_out = {u.id for u in MANIFEST if u.split == "test"}, []
    for fold in fold_manifests(MANIFEST, 4, group):
        used = [(position, u) for position, u in enumerate(fold) if u.split in SPLITS]
        assert {u.split for _, u in used} == set(SPLITS)
        assert len({(getattr(u, group), u.split) for _, u in used}) == len({getattr(u, group) for _, u in used})
        assert test_ids.isdisjoint(fold.utterances[turn].id for p, _ in used for turn in [p, *fold.context(p, 3)])
        held_out += [u.id for u in fold if u.split == "test"]
    assert sorted(held_out) == sorted({u.id for u in MANIFEST} - test_ids)


def test_too_few_groups_or_no_speakers_are_explained():
    with pytest.raises(SentifuseError, match="6 folds need as many speakers"):
        list(fold_manifests(MANIFEST, 6, "speaker"))
    with pytest.raises(SentifuseError, match="need a speaker for a/1"):
        list(fold_manifests(Manifest([Utterance("a", "1", "train", 1.0)]), 3, "speaker"))
