"""Every head learns every kind of target, and several together."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sentifuse.fusion.evaluation.inference import predict_rows
from sentifuse.fusion.evaluation.predictions import summarise
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.saving import load_model, save_model
from sentifuse.fusion.training.trainer import fit
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.targets.score import Score
from tests.fusion.corpus import CPU, EVERY_KIND, make_store

SPLITS = ["train"] * 300 + ["valid"] * 80 + ["test"] * 80
TEXT, AUDIO, CHANCE = np.random.default_rng(0).normal(size=(3, len(SPLITS), 3))
STREAMS = {"text": ("text",), "audio": ("audio",)}
QUICK = {"streams": STREAMS, "lr": 0.01, "input_decay": 0.1, "epochs": 12, "seeds": 1}

# As release 0.3.0's manual has one: it gives one number, and has a loss of its own on the targets.
ONE_NUMBER = """
import torch
from sentifuse.fusion.batch import Output

class Head(torch.nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.layers = torch.nn.ModuleDict({name: torch.nn.Linear(width, 1) for name, width in widths.items()})

    def forward(self, batch):
        votes = [3 * layer(batch.streams[name][:, -1])[:, 0] for name, layer in self.layers.items()]
        losses = {} if batch.targets is None else {"text": 0.01 * (batch.error(votes[0]) + batch.targets).mean()}
        return Output(sum(votes), losses)
"""


def utterance(row):
    """Each target takes both streams, and lacks a sixth of its labels."""
    both = TEXT[row] + AUDIO[row]
    acts = "|".join(name for name, x in zip(("asks", "laughs"), both[1:], strict=True) if x > 0.5) or "none"
    labels = {"valence": 5 + both[0], "emotion": EVERY_KIND[1].classes[both.argmax()], "acts": acts}
    known = {name: label for (name, label), x in zip(labels.items(), CHANCE[row], strict=True) if x < 1}
    return Utterance(f"{row:03}", "1", SPLITS[row], known.pop("valence", None), other_labels=known)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    manifest = Manifest(map(utterance, range(len(SPLITS))), targets=EVERY_KIND).with_fitted_targets()
    ids, folder = [u.id for u in manifest], tmp_path_factory.mktemp("stores")
    features = {"text": TEXT, "audio": AUDIO}
    return manifest, {name: make_store(folder / name, dict(zip(ids, x, strict=True))) for name, x in features.items()}


def predictions(head, data):
    return predict_rows(head, data, data.splits["test"], 0)


@pytest.mark.parametrize("name", [*HEADS, "one number", "linear path"])
def test_a_head_learns_three_kinds_together_from_partial_labels_and_is_saved_whole(corpus, tmp_path, name):
    (tmp_path / "head.py").write_text(ONE_NUMBER)
    if name == "one number":
        model = CustomHeadSettings(code=f"{tmp_path}/head.py:Head")
    else:
        kind = HEADS.get(name, HEADS["gcmn"])
        model = kind() if kind.closed_form else kind(width=16, input_dropout=0.0, dropout=0.0)
    run = RunSettings(model=model, linear_path=0.3 if name == "linear path" else 0, **QUICK)
    run, least = (replace(run, epochs=24), 0.7) if name == "almt" else (run, 0.75)  # ALMT is slow to start
    fitted = fit(data := RunData(*corpus, run, CPU), run, seed=0)
    rows = predictions(fitted.head, data)
    valence, emotion, acts = (summarise(rows, "test", target) for target in corpus[0].targets)
    # One stream alone gives about 0.7, 0.6 and 0.6.
    assert valence["corr"].mean > 0.85 and emotion["f1_weighted"].mean > 0.75 and acts["f1_micro"].mean > least
    assert [sum(row.probabilities) for row in rows if row.target == "emotion"] == pytest.approx([1] * 80, abs=1e-5)

    save_model(tmp_path / "model", run, data, corpus[1], [fitted])
    loaded = load_model(tmp_path / "model", model)
    assert loaded.objective == data.objective and predictions(loaded.heads[0], data) == rows


def test_a_run_learns_only_the_targets_that_it_names(corpus):
    run = RunSettings(model=HEADS["ridge"](), targets=("acts", "emotion"), **QUICK)
    data = RunData(*corpus, run, CPU)
    assert [row.target for row in predictions(fit(data, run, 0).head, data)] == ["acts"] * 80 + ["emotion"] * 80


def test_no_test_label_reaches_the_calibration(corpus):
    (manifest, stores), run = corpus, RunSettings(model=HEADS["late"](width=8), **QUICK | {"epochs": 2})
    relabelled = manifest.changed(
        replace(u, other_labels={"emotion": "joy", "acts": "asks"}) if u.split == "test" else u for u in manifest
    )
    first, second = (fit(RunData(own, stores, run, CPU), run, 0).head.state_dict() for own in (manifest, relabelled))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_ccc_loss_keeps_the_labels_spread_where_an_error_shrinks_it(corpus):
    spreads = []
    for loss in ("mse", "ccc"):  # on text alone, which holds half of the label
        settings = QUICK | {"streams": {"text": ("text",)}, "targets": ("valence",), "loss": loss}
        run = RunSettings(model=HEADS["late"](width=16, input_dropout=0.0, dropout=0.0), **settings)
        data = RunData(*corpus, run, CPU)
        spreads.append(np.std([row.prediction for row in predictions(fit(data, run, 0).head, data)]))
    assert spreads[1] > 1.15 * spreads[0]


def test_a_streams_branch_learns_from_its_own_label(corpus):
    target = Score(name="valence", streams={"audio": "label_A"})
    rows = (replace(u, other_labels={"valence:audio": 5 + AUDIO[i, 1]}) for i, u in enumerate(corpus[0]))
    run = RunSettings(model=HEADS["gcmn"](width=16, input_dropout=0.0, dropout=0.0), **QUICK)
    data = RunData(Manifest(rows, targets=[target]), corpus[1], run, CPU)
    head, batch = fit(data, run, 0).head.eval(), data.batch(data.splits["test"], epoch=0)
    own, shared = (head(own).losses["audio"] for own in (batch, replace(batch, stream_targets={})))
    assert own < shared / 3


@pytest.mark.parametrize("model", [HEADS["ridge"](), HEADS["late"](width=16, input_dropout=0.0, dropout=0.0)])
def test_a_refitted_head_learns_from_the_validation_rows_too(corpus, model):
    """The training rows are so few that the validation rows are most of what there is to learn from."""
    few = corpus[0].changed(replace(u, split="valid") if 12 <= i < 300 else u for i, u in enumerate(corpus[0]))
    scores = []
    for refit in (False, True):
        run = RunSettings(model=model, targets=("emotion",), refit=refit, **QUICK)
        data = RunData(few, corpus[1], run, CPU)
        scores.append(summarise(predictions(fit(data, run, 0).head, data), "test", few.targets[1])["accuracy"].mean)
    assert scores[1] > scores[0] + 0.1
