"""What a head of the user's own can do besides its forward pass."""

import numpy as np
import pytest
import torch
from torch import nn

from sentifuse import Head, Output, SentifuseError, masked_mean
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.trainer import fit
from sentifuse.manifests.utterances import Manifest, Utterance
from tests.fusion.corpus import CPU, make_store

SPLITS = ["test"] * 3 + ["train"] * 16 + ["valid"] * 8


class Hooked(Head):
    """`first` is pushed up in its phase and down in the main pass, and `main` the other way round."""

    def __init__(self, factor=1.0, loses=True):
        super().__init__()
        self.first, self.main = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.factor, self.loses, self.events, self.ids, self.shapes = factor, loses, [], {}, set()

    def start_training(self, rows):
        self.register_buffer("seen", torch.zeros(rows))

    def phases(self):
        return {"early": [self.first]}

    def end_epoch(self, epoch, valid_error):
        self.events.append((epoch, valid_error))

    def lr_factor(self, progress):
        return self.factor

    def forward(self, batch):
        prediction = masked_mean(batch.streams["text"], batch.masks["text"], dim=1)[:, 0]
        if batch.targets is None:
            return Output(prediction)
        self.seen[batch.rows] += 1
        self.events.append(batch.phase)
        self.shapes.add(tuple(x.shape[1] for x in batch.streams.values()))
        assert [self.ids.setdefault(*pair) for pair in zip(batch.rows.tolist(), batch.ids, strict=True)] == batch.ids
        push = self.main - self.first
        return Output(prediction, {"push": push if batch.phase else -push} if self.loses else {})


@pytest.fixture
def train(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    manifest = Manifest(Utterance(f"{n:02}", "1", split, rng.normal()) for n, split in enumerate(SPLITS))
    stores = {
        name: make_store(tmp_path / name, {u.id: rng.normal(size=(steps, 2)) for u in manifest}, "sequence")
        for name, steps in (("text", 3), ("audio", 70), ("face", 1))
    }

    def train(axis="unaligned", options=None, **changes):
        built = []
        monkeypatch.setattr(CustomHeadSettings, "build", lambda *_: built.append(Hooked(**options or {})) or built[-1])
        model, streams = CustomHeadSettings(code="x.py:X", axis=axis), {name: (name,) for name in stores}
        run = RunSettings(model=model, streams=streams, epochs=2, batch_size=8, lr=0.01, average=0, **changes)
        return fit(RunData(manifest, stores, run, CPU), run, 0), built

    return train


@pytest.mark.parametrize("linear_path", [0, 0.3])
def test_a_phase_comes_before_each_epoch_and_trains_only_its_own_parameters(train, linear_path):
    fitted, [head] = train(linear_path=linear_path)
    first, second = (epoch["valid_error"] for epoch in fitted.history)
    assert head.events == ["early", "early", "", "", (1, first), "early", "early", "", "", (2, second)]
    assert (head.first.item(), head.main.item()) == pytest.approx((0.04, 0.04), abs=1e-5)  # Adam moves by lr a step
    assert {"loss_early: push", "loss_push"} <= fitted.history[0].keys()
    assert head.seen.tolist() == [4] * 16
    assert not any("seen" in name for name in fitted.head.state_dict())


def test_a_head_sets_its_own_schedule(train):
    _, [head] = train(options={"factor": 0.25})
    assert head.main.item() == pytest.approx(0.01, abs=1e-5)


def test_a_refit_has_state_for_the_validation_rows_too_and_gets_the_first_trainings_errors(train):
    fitted, [_, again] = train(refit=True)
    assert len(again.seen) == 24
    assert again.events[-1] == (1, fitted.history[0]["valid_error"])


@pytest.mark.parametrize(("axis", "steps"), [("unaligned", (3, 50, 1)), ("steps", (3, 3, 3))])
def test_unaligned_streams_keep_their_own_lengths_up_to_the_runs_limit(train, axis, steps):
    assert train(axis)[1][0].shapes == {steps}


def test_a_phase_with_no_loss_is_named(train):
    with pytest.raises(SentifuseError, match="no loss in its phase 'early'"):
        train(options={"loses": False})
