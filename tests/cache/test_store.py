import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import write_shard
from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import file_digest
from sentifuse.workspace.commands.store_verify import faults_of

RECIPE = Recipe("text", 1, {"layers": [1]})
A, B = RECIPE.key(["a"]), RECIPE.key(["b"])


def row(*values):
    return {"sequence": np.array(values, dtype=np.float32)[:, None]}


def publish(folder, rows=None):
    index = Index(RECIPE, ["sequence"], rows or {"d/1": A}, {}, {"d/2": "no face found"})
    return Store.publish(folder, index, list(folder.glob("*.h5")))


@pytest.fixture
def shard(tmp_path):
    path = write_shard(tmp_path, RECIPE, {A: row(1, 2)}, {B: "no face found"})
    publish(tmp_path)
    return path


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 4))
def test_rows_come_back_whole_from_any_number_of_shards(tmp_path_factory, lengths, shards):
    folder, rng = tmp_path_factory.mktemp("store"), np.random.default_rng(0)
    rows = {f"d/{i}": rng.normal(size=(length, 3)).astype(np.float32) for i, length in enumerate(lengths)}
    for part in range(shards):
        write_shard(
            folder, RECIPE, {RECIPE.key([id_]): {"sequence": rows[id_]} for id_ in list(rows)[part::shards]}, {}
        )
    store = publish(folder, {id_: RECIPE.key([id_]) for id_ in rows})
    np.testing.assert_equal(store.read("sequence"), rows)
    np.testing.assert_equal(dict(store.rows("sequence")), rows)
    assert [store.rows("sequence").length(id_) for id_ in [*rows, "absent/1"]] == [*lengths, 0]


def test_a_key_follows_recipe_content_and_order_of_turns():
    others = [
        Recipe("text", 2, {"layers": [1]}),
        Recipe("text", 1, {"layers": [2]}),
        Recipe("speech", 1, {"layers": [1]}),
    ]
    keys = [A, B, RECIPE.key(["a", "b"]), RECIPE.key(["b", "a"]), RECIPE.key(["ab"]), *(r.key(["a"]) for r in others)]
    assert len(set(keys)) == len(keys)


def test_plain_h5py_reads_a_shard_and_its_recipe(shard):
    with h5py.File(shard) as file:
        assert json.loads(file.attrs["recipe"]) == {"extractor": "text", "version": 1, "settings": {"layers": [1]}}
        assert file["views/sequence/values"][:].tolist() == [[1], [2]]
        assert file["views/sequence/offsets"][:].tolist() == [0, 2]
        assert file["missing/reasons"].asstr()[:].tolist() == ["no face found"]


def test_of_two_shards_with_a_key_the_first_by_name_is_read(shard):
    values = {shard: 1, write_shard(shard.parent, RECIPE, {A: row(7)}, {}): 7}
    assert publish(shard.parent).read("sequence")["d/1"][0, 0] == values[min(values)]


@given(st.sampled_from(["*.h5", "index.json"]), st.booleans(), st.data())
def test_any_cut_or_flipped_bit_is_named_and_never_read(tmp_path_factory, pattern, cut, data):
    write_shard(folder := tmp_path_factory.mktemp("store"), RECIPE, {A: row(1, 2)}, {B: "no face found"})
    assert publish(folder).verify() == []
    [path] = folder.glob(pattern)
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(content[:place] if cut else content)
    with pytest.raises(SentifuseError, match=f"{path.name} (is damaged.*dvc repro|has format)"):
        Store(folder).read("sequence")
    assert path.name in faults_of(folder)[0]


def test_a_lost_shard_is_named(shard):
    shard.unlink()
    with pytest.raises(SentifuseError, match=f"{shard.name} is missing"):
        Store(shard.parent).read("sequence")


def test_a_newer_format_asks_for_an_upgrade(shard):
    with h5py.File(shard, "r+") as file:
        file.attrs["format_version"] = 99
    shard.rename(shard.with_stem(file_digest(shard)))
    with pytest.raises(SentifuseError, match=r"\.h5 has format 99.*Upgrade"):
        publish(shard.parent).read("sequence")
