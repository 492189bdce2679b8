from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.errors import SentifuseError
from sentifuse.fusion.dataset import UtteranceDataset
from sentifuse.fusion.heads.gcmn.settings import GCMNSettings
from sentifuse.fusion.heads.mcaf.settings import MCAFSettings
from sentifuse.fusion.settings import Perturbation, RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.scaling import Scaling
from sentifuse.fusion.training.time_axis import resample
from sentifuse.manifests.utterances import Manifest, Utterance
from tests.fusion.corpus import CPU, make_store

MANIFEST = Manifest(
    Utterance(*id_.split("/"), split, 1.0)
    for id_, split in {"a/1": "train", "a/2": "train", "a/3": "test", "a/4": "valid", "b/1": "test"}.items()
)
ROWS = {"a/1": [-1], "a/2": [1], "a/3": [3], "a/4": [4], "b/1": [5]}  # scaled by the training rows, they stay the same


def seen(stores, stream="text", **settings):
    """Each utterance's steps as the head gets them, with None where they are masked."""
    run = RunSettings(streams={name: (name,) for name in stores}, **settings)
    batch = RunData(MANIFEST, stores, run, CPU).batch(np.arange(len(MANIFEST)))
    assert batch.targets is None
    assert not batch.streams[stream][~batch.masks[stream]].any()
    return np.where(batch.masks[stream], batch.streams[stream][..., 0].double().numpy().round(4), None).tolist()


@pytest.mark.parametrize(
    ("context", "window", "expected"),
    [
        ("pooled", 0, [[None, -1], [None, 1], [None, 3], [None, 4], [None, 5]]),
        ("pooled", 2, [[None, -1], [-1, 1], [0, 3], [1, 4], [None, 5]]),
        ("joined", 1, [[None, -1], [-1, 1], [1, 3], [None, 4], [None, 5]]),
        ("joined", 2, [[None, -1], [-1, 1], [0.5, 3], [1, 4], [None, 5]]),
        ("turns", 2, [[None, None, -1], [None, -1, 1], [-1, 1, 3], [1, None, 4], [None, None, 5]]),
    ],
)
def test_context(tmp_path, context, window, expected):
    stores = {"text": make_store(tmp_path, ROWS, joined={"a/2": [-1], "a/3": [0.5], "a/4": [1]})}
    assert seen(stores, model=GCMNSettings(), context=context, window={"text": window}) == expected


def test_a_missing_row_is_masked_and_adds_nothing_to_context(tmp_path):
    stores = {"text": make_store(tmp_path, {"a/1": [-1], "a/2": [1], "a/4": [4]})}
    assert seen(stores, model=GCMNSettings(), window={"text": 3})[2:] == [[0, None], [0, 4], [None, None]]


def test_a_feature_with_no_training_row_is_refused(tmp_path):
    with pytest.raises(SentifuseError, match="No training utterance has text:mean"):
        seen({"text": make_store(tmp_path, {"b/1": [1]})}, model=GCMNSettings())


def test_a_column_that_is_constant_in_training_is_not_read(tmp_path):
    stores = {"text": make_store(tmp_path, ROWS | {"a/1": [0.1], "a/2": [0.1]})}
    assert [steps[1] for steps in seen(stores, model=GCMNSettings())] == [0] * 5


def test_other_streams_follow_the_token_count(tmp_path):
    tokens = {"a/1": [[-1], [1]], "a/2": [[-1], [1]], "a/3": [[0]] * 4, "a/4": [[0]] * 9}
    audio = {"a/1": [[-1]], "a/2": [[1]], "a/3": [[0], [4]], "b/1": [[1], [np.nan], [2]]}
    stores = {
        name: make_store(tmp_path / name, rows, "sequence") for name, rows in (("text", tokens), ("audio", audio))
    }
    assert seen(stores, "audio", model=MCAFSettings(), steps=4) == [
        [-1, -1, None, None],  # one row is repeated
        [1, 1, None, None],
        [0, 1, 3, 4],  # interpolated
        [None] * 4,  # absent
        [1, None, 2, None],  # with no text it keeps its length, and its masked frame
    ]


@given(st.integers(1, 200), st.integers(1, 60), st.data())
def test_resampling_loses_no_step(before, after, data):
    position = data.draw(st.integers(0, before - 1))
    spike = np.zeros((before, 1), dtype=np.float32)
    spike[position] = 1
    assert resample(spike, after).shape == (after, 1)
    assert resample(spike, after).max() > 0
    assert np.nanmax(resample(np.where(spike, spike, np.nan), after)) == pytest.approx(1, abs=1e-4)


def test_stretching_pads_the_text_and_stretches_the_rest(tmp_path):
    stores = {name: make_store(tmp_path / name, {"a/1": [[-1], [1]]}, "sequence") for name in ("text", "audio")}
    first = {stream: seen(stores, stream, model=MCAFSettings(), steps=4, stretch=True)[0] for stream in stores}
    assert first == {"text": [-1, 1, None, None], "audio": [-1, -0.5, 0.5, 1]}


def test_a_disturbance_touches_only_its_streams(tmp_path):
    stores = {"x": make_store(tmp_path, {id_: row * 400 for id_, row in ROWS.items()})}
    run = RunSettings(
        model=GCMNSettings(), streams=dict.fromkeys(("text", "audio", "face"), ("x",)), window={"audio": 1}
    )
    data, rows = RunData(MANIFEST, stores, run, CPU), np.arange(len(MANIFEST))
    perturbed = data.perturbed(Perturbation(drop=("face",), noise={"audio": 2.0}), seed=0).batch(rows)
    whole = data.batch(rows)
    noise = perturbed.streams["audio"] - whole.streams["audio"]
    assert perturbed.streams["text"].equal(whole.streams["text"])
    assert noise[whole.masks["audio"]].std().item() == pytest.approx(2, abs=0.1)
    assert not noise[~whole.masks["audio"]].any()
    assert whole.masks["face"].any() and not perturbed.masks["face"].any()


@pytest.mark.parametrize("stretch", [False, True])
def test_sequences_that_stay_on_disk_give_the_same_batches(tmp_path, monkeypatch, stretch):
    rng = np.random.default_rng(0)
    stores = {
        name: make_store(tmp_path / name, {id_: rng.normal(size=(rng.integers(2, 9), 3)) for id_ in ids}, "sequence")
        for name, ids in (("text", list(ROWS)), ("audio", list(ROWS)[1:]))
    }
    run = RunSettings(model=MCAFSettings(), streams={name: (name,) for name in stores}, steps=6, stretch=stretch)
    resident = RunData(MANIFEST, stores, run, CPU)
    monkeypatch.setattr("sentifuse.fusion.training.inputs.MOST_CPU_BYTES", 0)
    streamed = RunData(MANIFEST, stores, run, CPU)
    assert resident._resident and not streamed._resident
    for rows in ([0], [4, 1], [3, 0, 2]):
        ours, theirs = (data.batch(np.array(rows)) for data in (streamed, resident))
        torch.testing.assert_close((ours.streams, ours.masks), (theirs.streams, theirs.masks), rtol=0, atol=0)


@given(st.integers(1, 300), st.sampled_from([0, 1e4]))
def test_scaling_read_in_parts_is_that_of_the_whole(rows, offset):
    rng = np.random.default_rng(rows)
    steps = (offset + rng.normal(size=(rows + 1, 2, 3))).astype(np.float32)
    steps[1:][rng.random((rows, 2, 3)) < 0.3] = np.nan
    scaling, whole = Scaling.of_features(steps, 3), steps.reshape(-1, 3).astype(float)
    np.testing.assert_allclose([scaling.mean, scaling.std], [np.nanmean(whole, 0), np.nanstd(whole, 0)], rtol=1e-5)


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ("pooled", [[None, -1], [-1, 1], [None, 3], [None, 4], [None, 5]]),
        ("random", [[None, -1], [-1, 1], [None, 3], [None, 4], [None, 5]]),
        ("turns", [[None, None, -1], [None, -1, 1], [None, None, 3], [None, None, 4], [None, None, 5]]),
    ],
)
def test_an_adapted_training_turn_is_context_for_training_rows_alone(tmp_path, context, expected):
    stores = {"text": make_store(tmp_path, ROWS, settings={"trained_on": "labels"})}
    assert seen(stores, model=GCMNSettings(), context=context, window={"text": 2}) == expected
    item = UtteranceDataset({"x": stores["text"].rows("mean")}, MANIFEST, "test", window=2)[0]
    assert item["x_mask"].ravel().tolist() == [False, False, True]


def test_a_fold_masks_a_joined_context_that_holds_a_turn_that_it_holds_out(tmp_path):
    stores = {"text": make_store(tmp_path, ROWS, joined={"a/2": [-1], "a/3": [0.5], "a/4": [1]})}
    fold = Manifest(
        (replace(u, split={"a/1": "test", "b/1": "valid"}.get(u.id, "train")) for u in MANIFEST), original=MANIFEST
    )
    run = RunSettings(model=GCMNSettings(), streams={"text": ("text",)}, context="joined", window={"text": 2})
    assert RunData(fold, stores, run, CPU).batch(np.arange(4)).masks["text"][:, 0].tolist() == [
        False,
        False,
        False,
        True,
    ]
