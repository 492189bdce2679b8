import tracemalloc

import numpy as np
import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.labels import read_labels
from sentifuse.manifests.utterances import Manifest, Utterance

MANIFEST = Manifest(Utterance("v", turn, "train") for turn in ("01", "02", "03"))


@pytest.mark.parametrize(
    "text",
    [
        "video_id,clip_id,f0,au\nv,02,3,4.5\nv,01,1,2\nw,1,9,9\n",
        "Units\nf0;ID;AU\n1;v/01;2\n\n3;v/02;4,5\n",
        ",video_id,clip_id,f0,au\n0,v,1,1,2\n1,v,2,3,4.5\n",
        "video_id,clip_id,f0,remarks,au\nv,1.0,1,checked,2\nv,2.0,3,,4.5\n",
        "id,f0,au\nv$_$01,1,2\nv$_$02,3,4.5\n",
    ],
)
def test_rows_are_joined_by_id(saved, text):
    table = read_feature_table(saved(text), MANIFEST, {})
    np.testing.assert_equal((table.columns, table.rows), (["f0", "au"], {"v/01": [[1, 2]], "v/02": [[3, 4.5]]}))


def test_labels_in_a_feature_table_never_become_features(saved):
    path = saved("id,f0,label,label_T,valence,mode\nv/01,1,2,2,2,train\n")
    table = read_feature_table(path, MANIFEST, {"label": "Valence"})
    assert (table.columns, table.left_out) == (["f0"], ["label", "label_t", "valence", "mode"])


def test_a_frame_column_makes_a_sequence_and_empty_cells_stay_empty(saved):
    table = read_feature_table(saved("id,frame,a,b\nv/01,10,3,\nv/01,2,1,-inf\n"), MANIFEST, {})
    np.testing.assert_equal(table.rows, {"v/01": [[1, np.nan], [3, np.nan]]})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("id,a\nv/01,1\nv/01,2\n", "line 3: v/01 is also on line 2"),
        ("id,a\nv/02,1\nv/01,loud\n", "line 3: 'loud' in column 'a' is not a number"),
        ("id,a\nx/1,1\n", "shares no id .* it has x/1, where the labels have v/01"),
        ("id,label\nv/01,1\n", "no feature columns"),
        ("thing,a\nv/01,1\n", "no header row"),
    ],
)
def test_a_bad_table_is_explained(saved, text, complaint):
    with pytest.raises(SentifuseError, match=complaint):
        read_feature_table(saved(text), MANIFEST, {})


@pytest.mark.parametrize(
    ("labels", "features", "columns"),
    [
        ("file,label\nday/a.wav,1\nday/b.wav,1", "name;frameTime;f\n'/tmp/a.wav';0;1\n'/tmp/b.wav';0;2", {}),
        ("file,label\nx/1.wav,1\ny/1.wav,1", "file,f\nC:\\x\\1.WAV,1\nC:\\y\\1.WAV,2", {}),
        ("id,text,label\nu1,a,1\nu2,a,1", "id,f\nu2,2\nu1,1", {}),
        ("id,dialogue,label\n7,a,1\n3,a,1", "id,f\n3,2\n7,1", {}),
        ("dialogue,turn,label\na,1,1\na,2,1", "filename,f\na_1.mp4,1\na_2.mp4,2", {}),
        ("dialogue,turn,label\ntrain/0,0,1\nvalid/0,0,1", "split,dialogue,turn,f\ndev,0,0,2\ntrain,0,0,1", {}),
        ("s,e,turn,label\n1,11,1,1\n11,1,1,1", "s,e,turn,f\n11,1,1,1\n1,11,1,2", {"dialogue": "s,e"}),
        ("file,label\nJose\u0301.wav,1\nZoe.wav,1", "file,f\nJos\u00e9.wav,1\nZoe.wav,2", {}),
    ],
)
def test_rows_are_joined_by_whatever_names_them(saved, labels, features, columns):
    order = read_labels(saved(labels, "labels.csv"), columns, split_seed=0)
    table = read_feature_table(saved(features), order, columns)
    values = [table.rows[u.id].item() for u in order]
    assert (table.columns, values) == (["f"], [1, 2])


def test_a_whole_recordings_features_are_not_given_to_each_of_its_cuts(saved):
    manifest = read_labels(saved("file,start,end,label\na.wav,0,1,1\na.wav,1,2,1", "labels.csv"), split_seed=0)
    with pytest.raises(SentifuseError, match="shares no id"):
        read_feature_table(saved("file,f\na.wav,1"), manifest, {})


def test_a_table_as_wide_as_compare_is_read_in_little_more_memory_than_its_numbers(saved):
    manifest, numbers = (
        Manifest(Utterance("v", str(n), "train") for n in range(40)),
        np.random.default_rng(0).random((40, 6373)),
    )
    header = ",".join(f"pcm_fftMag_spectralRollOff25.0_sma_de_{n}" for n in range(6373))
    path = saved(f"id,{header}\n" + "".join(f"v/{n},{','.join(map(str, row))}\n" for n, row in enumerate(numbers)))
    tracemalloc.start()
    table = read_feature_table(path, manifest, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_equal(np.concatenate(list(table.rows.values())), numbers)
    assert peak < 4 * numbers.nbytes
