"""A store and models that format 1 wrote. They are never rewritten: every later release must open them as they are."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from sentifuse.cache.store import Store
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.outputs import predict_outputs
from sentifuse.fusion.training.saving import load_model, save_model
from sentifuse.fusion.training.trainer import TrainedSeed
from sentifuse.manifests.utterances import Manifest, Utterance
from tests.fusion.corpus import CPU

FOLDER = Path(__file__).parent / "1"
PREDICTIONS = json.loads((FOLDER / "predictions.json").read_text())


def test_the_store_opens_whole():
    store = Store(FOLDER / "store")
    assert (store.verify(), store.index.missing) == ([], {"a/3": "no face found"})
    np.testing.assert_equal(
        store.read("sequence"), {"a/1": [[1, 2], [3, 4]], "a/2": [[5, 6], [np.nan] * 2, [7, 9]], "b/1": [[0, -1]]}
    )
    np.testing.assert_equal(store.read("mean", joined=2), {"a/2": [[2, 3]], "a/3": [[4, 5.25]]})
    assert store.index.recipe.key(["a/1"]) == store.index.rows["a/1"]


@pytest.mark.parametrize("head", PREDICTIONS)
def test_a_model_predicts_what_it_did(head):
    model = load_model(FOLDER / head)
    manifest = Manifest(Utterance(*id_.split("/"), "test") for id_ in ("a/1", "a/2", "a/3", "b/1"))
    data = RunData(manifest, {"x": Store(FOLDER / "store")}, model.settings, CPU, model.scalings)
    assert predict_outputs(model.heads[0], data, np.arange(4))[:, 0] == pytest.approx(PREDICTIONS[head], abs=1e-4)


@pytest.mark.parametrize("head", PREDICTIONS)
def test_a_model_that_is_saved_again_has_todays_format_and_the_same_weights(head, tmp_path):
    old, stores = load_model(FOLDER / head), {"x": Store(FOLDER / "store")}
    data = RunData(Manifest([Utterance("a", "1", "test")]), stores, old.settings, CPU, old.scalings)
    save_model(tmp_path, old.settings, data, stores, [TrainedSeed(0, old.heads[0], [], 1, 0.0)])
    new = load_model(tmp_path)
    assert (old.description["format_version"], new.description["format_version"]) == (1, 2)
    torch.testing.assert_close(new.heads[0].state_dict(), old.heads[0].state_dict(), rtol=0, atol=0)
