from dataclasses import replace

import numpy as np
import pytest
import torch

from sentifuse.device import default_device
from sentifuse.errors import SentifuseError
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.settings import Perturbation, RunSettings
from sentifuse.fusion.training import optimiser
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.outputs import predict_outputs
from sentifuse.fusion.training.saving import load_model, save_model
from sentifuse.fusion.training.seeds import fit_seeds
from sentifuse.fusion.training.trainer import fit
from sentifuse.manifests.utterances import Manifest, Utterance
from tests.fusion.corpus import CPU, make_store

SPLITS = ["train"] * 160 + ["valid"] * 40 + ["test"] * 40
TEXT, AUDIO = np.random.default_rng(0).normal(size=(2, len(SPLITS), 3))
LABELS = 50 + 10 * (TEXT[:, 0] + AUDIO[:, 0])  # it takes both streams, on a scale of its own


@pytest.fixture(params=[name for name in HEADS if not HEADS[name].closed_form])
def run(request):
    model = HEADS[request.param](width=16, input_dropout=0.0, dropout=0.0)
    return RunSettings(
        model=model, streams={"text": ("text",), "audio": ("audio",)}, lr=0.01, input_decay=0.1, epochs=12, seeds=1
    )


def for_some_heads(test):
    """For what the trainer does alike for all: a plain head, and one with hooks that reads steps."""
    return pytest.mark.parametrize("run", ["late", "mmim"], indirect=True)(test)


def corpus(folder, labels=LABELS, text=TEXT):
    manifest = Manifest(Utterance(f"{i:03}", "1", split, labels[i]) for i, split in enumerate(SPLITS))
    ids = [u.id for u in manifest]
    features = {"text": text, "audio": AUDIO}
    return manifest, {name: make_store(folder / name, dict(zip(ids, x, strict=True))) for name, x in features.items()}


def predict(head, data, rows):
    return predict_outputs(head, data, rows)[:, 0]


def predictions(data, run, seed, split="test"):
    return predict(fit(data, run, seed).head, data, data.splits[split])


def test_a_head_learns_from_both_streams_and_keeps_its_best_epoch(tmp_path, run):
    run = replace(run, epochs=16) if run.model.name == "almt" else run  # which is slow to start
    data = RunData(*corpus(tmp_path), run, default_device())
    fitted = fit(data, run, seed=0)
    valid, test = (
        np.abs(predict(fitted.head, data, data.splits[s]) - LABELS[data.splits[s]]).mean() for s in ("valid", "test")
    )
    assert test < 4  # one stream alone leaves about 8
    assert valid == pytest.approx(min(epoch["valid_mae"] for epoch in fitted.history), abs=1e-4)


def test_a_seed_gives_the_same_numbers_and_another_seed_others(tmp_path, run):
    run = replace(run, epochs=2, model=replace(run.model, dropout=0.3))
    data = RunData(*corpus(tmp_path), run, default_device())
    first, other, again = (predictions(data, run, seed).tolist() for seed in (0, 1, 0))
    assert first == again != other


@for_some_heads
def test_nothing_of_the_test_split_reaches_training(tmp_path, run):
    run, is_test = replace(run, epochs=2), np.array(SPLITS) == "test"
    altered = corpus(tmp_path / "b", LABELS - 99 * is_test, TEXT + 99 * is_test[:, None])
    first, second = (
        predictions(RunData(*c, run, CPU), run, 0, "valid").tolist() for c in (corpus(tmp_path / "a"), altered)
    )
    assert first == second


@for_some_heads
def test_training_stops_when_validation_does_not_improve(tmp_path, run):
    run = replace(run, epochs=50, patience=2)
    backwards = np.where(np.array(SPLITS) == "valid", 100 - LABELS, LABELS)
    fitted = fit(RunData(*corpus(tmp_path, backwards), run, CPU), run, seed=0)
    assert len(fitted.history) == fitted.best_epoch + 2 < 10


def test_an_annealed_rate_rises_holds_and_falls_to_nothing_by_the_last_epoch(tmp_path, monkeypatch):
    rates, adamw = [], optimiser.adamw
    monkeypatch.setattr(optimiser, "adamw", lambda **given: (rates.append(given["lr"]), adamw(**given)))
    run = RunSettings(model=HEADS["late"](), streams={"text": ("text",)}, lr=0.01, epochs=4, anneal=True)
    fit(RunData(*corpus(tmp_path), run, CPU), run, seed=0)
    steps = rates[:: len(rates) // 20]  # each step updates several groups of weights
    assert steps[:2] == pytest.approx([0.0025, 0.0075])
    assert steps[2:8] == pytest.approx([0.01] * 6)
    assert steps[8:] == pytest.approx(np.linspace(11.5, 0.5, 12) / 1200)


def test_divergence_is_an_error(tmp_path, run):
    with pytest.raises(SentifuseError, match=r"diverged.*Lower `lr`"):
        fit(RunData(*corpus(tmp_path), run, CPU), replace(run, lr=1e12, input_decay=0), seed=0)


def test_a_saved_model_predicts_the_same(tmp_path, run):
    run, (manifest, stores) = replace(run, epochs=2), corpus(tmp_path)
    data = RunData(manifest, stores, run, CPU)
    fitted = fit(data, run, seed=0)
    save_model(tmp_path / "model", run, data, stores, [fitted])
    model = load_model(tmp_path / "model")
    only_test = RunData(Manifest(u for u in manifest if u.split == "test"), stores, model.settings, CPU, model.scalings)
    assert model.settings == run
    torch.testing.assert_close(
        predict(model.heads[0], only_test, np.arange(40)), predict(fitted.head, data, data.splits["test"])
    )


@for_some_heads
def test_a_linear_path_is_a_fixed_share_of_ridge_and_is_saved_with_the_head(tmp_path, run):
    run, (manifest, stores) = replace(run, epochs=1, linear_path=0.5), corpus(tmp_path)
    data, ridge = RunData(manifest, stores, run, CPU), replace(run, model=HEADS["ridge"]())
    save_model(tmp_path / "model", run, data, stores, [fit(data, run, seed=0)])
    [head], rows = load_model(tmp_path / "model").heads, data.splits["test"]
    linear = predictions(RunData(manifest, stores, ridge, CPU), ridge, 0) - data.scalings["label"].mean
    np.testing.assert_allclose(predict(head, data, rows) - predict(head.head, data, rows), linear / 2, atol=1e-3)


def test_stream_dropout_teaches_a_head_to_do_without_a_stream(tmp_path):
    """Both streams hold the whole label here, so a head that splits its trust halves its prediction."""
    model, streams = HEADS["late"](width=16, input_dropout=0.0, dropout=0.0), {"text": ("text",), "audio": ("audio",)}
    labels, errors = 50 + 10 * AUDIO[:, 0], []
    for chance in (0, 0.3):
        run = RunSettings(model=model, streams=streams, lr=0.01, input_decay=0.1, epochs=20, stream_dropout=chance)
        data = RunData(*corpus(tmp_path / str(chance), labels, text=AUDIO), run, CPU)
        deaf, rows = data.perturbed(Perturbation(drop=("audio",)), 0), data.splits["test"]
        errors.append(np.abs(predict(fit(data, run, 0).head, deaf, rows) - labels[rows]).mean())
    assert errors[1] < errors[0] / 2


def test_seeds_trained_side_by_side_are_those_trained_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("SENTIFUSE_WORKERS", "3")
    streams = {"text": ("text",), "audio": ("audio",)}
    run = RunSettings(model=HEADS["gcmn"](width=8), streams=streams, seeds=3, lr=0.05, epochs=30, patience=1)
    data = RunData(*corpus(tmp_path), run, CPU)
    together = [fitted.history for fitted in fit_seeds(data)]
    assert together == [fit(data, run, seed).history for seed in range(3)]
    assert len({len(history) for history in together}) > 1  # each stopped by itself
