import collections
import pickle

import numpy as np
import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.pickles import read_pickle

PLAIN = {
    "floats": np.arange(6, dtype=">f4").reshape(2, 3),
    "by column": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "turned": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    "words": np.array(["a", "好"]),
    "objects": np.array(["a", None], dtype=object),
    "empty": np.zeros((0, 3)),
    "scalars": [np.float32(0.5), np.int64(3), np.str_("x"), b"bytes", {1}],
    "ordered": collections.OrderedDict(a=1),
}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_containers_come_back(tmp_path, protocol):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(PLAIN, protocol))
    np.testing.assert_equal(read_pickle(tmp_path / "a.pkl"), PLAIN)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_nothing_else_is_run_or_built(tmp_path):
    marker, path = tmp_path / "marker", tmp_path / "a.pkl"
    hidden = np.array([Call(open, str(marker), "w")], dtype=object)
    for content in (
        Call(open, str(marker), "w"),
        hidden,
        Call(np.ndarray, (1,), "O", b"12345678"),
        np.zeros(1, "i4,O"),
    ):
        path.write_bytes(pickle.dumps({"train": content}))
        with pytest.raises(SentifuseError, match="Nothing in it was run"):
            read_pickle(path)
    assert not marker.exists()


@pytest.mark.parametrize("content", [b"", b"id,label\n", pickle.dumps(PLAIN)[:200]])
def test_a_cut_file_or_another_kind_is_named(tmp_path, content):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(SentifuseError, match=r"a\.pkl is no whole pickle"):
        read_pickle(tmp_path / "a.pkl")
