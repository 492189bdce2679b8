"""Any input gives a result or a clear error. Set SENTIFUSE_FUZZ to the count of inputs to try more of them."""

import contextlib
import os
import pickle
import random

import numpy as np
import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.doubts import check_reading
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.formats.editor import fill_cells
from sentifuse.manifests.formats.face_tables import FaceTable
from sentifuse.manifests.formats.mmsa import MMSAPickle
from sentifuse.manifests.labels import LabelTable
from sentifuse.manifests.media import MediaFolder
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.targets.score import Score

TRIES = int(os.environ.get("SENTIFUSE_FUZZ", 400))
PIECES = [
    *(
        b",",
        b";",
        b"\t",
        b'"',
        b"'",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b"-",
        b":",
        b".",
        b"/",
        b" ",
        b"[" * 2000,
        b"\\ud800",
    ),
    *(b"1e999", b"nan", b"inf", b"9" * 5000, b"1e30", "\u0663".encode(), "\u00b2".encode(), b"id", b"label", b"frame"),
]
LABELS = b'dialogue,turn,file,start,end,speaker,text,label\na,1,a.wav,0:01.5,2,A,"Hi, you",1\na,2,a.wav,2,3,B,,-1\n'
LINES = b'{"id": "a", "text": "Hi", "label": 1, "start": 1, "duration": 2}\n{"id": "b", "text": null, "label": -1}\n'
PART = {"id": np.array([["a", "0", "1"], ["a", "1", "2"]]), "audio": np.ones((2, 3, 2)), "labels": np.ones((2, 1, 1))}
PART |= {"audio_lengths": [3, 2], "raw_text": [np.str_(""), "b"]}


def read_label_table(path):
    labels = LabelTable.read([path], {}).read_targets([Score()])
    check_reading(labels)
    MediaFolder(path.parent).find_all(labels.manifest(0, ["dialogue", "clip", "text"]))
    assert list(labels.describe_columns())
    if path.suffix == ".csv" and "text" in labels.roles:  # filling one cell in changes no other
        fill_cells(labels.table, "text", labels.roles["text"], {labels.table.rows[0].line: "=new, text"})
        labels.table.rows[0].cells[labels.roles["text"]] = "=new, text"
        assert [row.cells for row in LabelTable.read([path], {}).table.rows] == [row.cells for row in labels.table.rows]


def read_pickle(path):
    read = MMSAPickle(path)
    return read.label_table(), read.has("audio") and (read.width("audio"), list(read.sequences("audio")))


READERS = {
    "labels.csv": (LABELS, read_label_table),
    "tabs.csv": (LABELS.replace(b",", b"\t"), read_label_table),
    "labels.jsonl": (LINES, read_label_table),
    "features.csv": (
        b"id,frame,file,f\na/1,1,x.wav,0.5\na/1,2,x.wav,\n",
        lambda path: read_feature_table(path, Manifest([Utterance("a", "1", "train", media="x.wav")]), {}),
    ),
    "faces.csv": (
        b"frame,face_id,timestamp,success,x_0,AU12_r\n1,0,0,1,5,-nan\n1,1,0,1,9,-nan(ind)\n",
        lambda path: FaceTable(path).steps(0, 1, "left"),
    ),
    **{f"{n}.pkl": (pickle.dumps({"train": PART}, n), read_pickle) for n in (2, 4, 5)},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_a_clear_error(tmp_path, name):
    (sample, read), path = READERS[name], tmp_path / name
    path.write_bytes(sample)
    read(path)
    for seed in range(TRIES):
        rng, content = random.Random(seed), bytearray(sample)
        for _ in range(rng.randint(1, 3)):
            at, new = rng.randrange(len(content)), rng.randbytes(1) if "pkl" in name else rng.choice(PIECES)
            content[at : at + (1 if "pkl" in name else rng.choice([0, 1, 5]))] = new
        path.write_bytes(content)
        with contextlib.suppress(SentifuseError):
            read(path)


@pytest.mark.parametrize(
    "content", [b"\x80\x04]r\xff\xff\xff\x7f.", b"\x80\x05\x96" + (2**36).to_bytes(8, "little"), b""]
)
def test_a_small_pickle_cannot_ask_for_all_the_memory(tmp_path, content):
    (path := tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(SentifuseError, match="no whole pickle"):
        MMSAPickle(path)
