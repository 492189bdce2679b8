from dataclasses import replace

import numpy as np
import pytest
import torch

from sentifuse.pipeline import lora
from sentifuse.pipeline.extractors.text import Adaptation, TextSettings
from sentifuse.pipeline.lora import Labels, LoraTrainer, adapt
from sentifuse.targets.classes import Classes
from sentifuse.targets.objective import Objective

# These labels go by two words together, which no linear head on a frozen encoder gets right.
RNG = np.random.default_rng(0)
PAIRS = [(film, good) for film in (0, 1) for good in (0, 1)] * 12
TEXTS = [
    f"{['it', 'film'][film]} {['bad', 'good'][good]} {' '.join(RNG.choice(list('abc'), 3))}" for film, good in PAIRS
]
LABELS = Labels(np.float32([[1 if film == good else -1] for film, good in PAIRS]))
NAMED = Classes(classes=("other", "same"))
CLASSES = Labels(NAMED.encode([NAMED.classes[film == good] for film, good in PAIRS]), Objective((NAMED,)))


@pytest.fixture
def settings(tiny_bert):
    plan = Adaptation(rank=2, depth=1, epochs=3, lr=0.01, batch_size=16)
    return TextSettings(model=tiny_bert, layers=(2,), precision="exact", adapt=plan)


@pytest.mark.parametrize("labels", [LABELS, CLASSES], ids=["a score", "classes"])
def test_tuning_learns_and_the_merged_encoder_gives_the_tuned_vectors(tmp_path, labels):
    plan = Adaptation(depth=2, epochs=20, lr=0.003)
    model = {"model": "sentence-transformers/all-MiniLM-L6-v2", "prompt": "{text} <mask>", "precision": "exact"}
    settings = TextSettings(layers=(2, 3), pooling=("mask", "mean"), adapt=plan, **model)
    adapt(settings, TEXTS, labels, tmp_path / "adapter", lambda *_: None)
    untuned = LoraTrainer(settings, TEXTS, labels)

    def error(settings):
        rows = [np.hstack([views["mask"], views["mean"]]) for views in settings.load().encode(TEXTS)]
        outputs = (torch.from_numpy(np.vstack(rows)) - untuned.mean) / untuned.std @ torch.stack(untuned.head, dim=1)
        return labels.objective.error(outputs + untuned.bias, untuned.targets).mean()

    assert error(replace(settings, adapter_file=str(tmp_path / "adapter"))) < 0.6 * error(settings)


def test_keeping_the_frozen_layers_states_changes_nothing(settings, monkeypatch):
    kept = LoraTrainer(settings, TEXTS, LABELS)
    monkeypatch.setattr(lora, "MOST_KEPT_BYTES", 0)
    anew = LoraTrainer(settings, TEXTS, LABELS)
    for tuning in (kept, anew):
        tuning.text.encoder.model.eval()
    torch.testing.assert_close(kept.vectors([0, 5, 7]), anew.vectors([0, 5, 7]))


def test_an_interrupted_tuning_goes_on_to_the_same_adapter(tmp_path, settings, monkeypatch):
    adapt(settings, TEXTS, LABELS, tmp_path / "whole", lambda *_: None)
    monkeypatch.setattr(lora, "CHECKPOINT_SECONDS", 0)
    steps, read = [], []

    def stop_at_five(done, _, unit):
        if unit != "steps":
            return read.append(done)
        steps.append(done)
        if steps == [1, 2, 3, 4, 5]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adapt(settings, TEXTS, LABELS, tmp_path / "resumed", stop_at_five)
    adapt(settings, TEXTS, LABELS, tmp_path / "resumed", stop_at_five)
    assert steps == list(range(1, 10)) and read[-1] == len(TEXTS)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]
