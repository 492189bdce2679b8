"""What the trainer records of a head's losses, and what it says when one goes wrong."""

import pytest

from sentifuse.errors import SentifuseError
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.trainer import fit
from tests.fusion.corpus import CPU
from tests.fusion.training.test_trainer import corpus

HEAD = """
import torch
from sentifuse import Output

class Head(torch.nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.layer = torch.nn.Linear(widths["text"], 1)

    def solve(self, *_):
        raise AssertionError("this is the user's own method")

    def forward(self, batch):
        y, late = self.layer(batch.streams["text"][:, -1])[:, 0], batch.epoch > 1.3
        return {}
"""


def train(folder, output, **settings):
    (folder / "head.py").write_text(HEAD.format(output))
    model = CustomHeadSettings(code=f"{folder}/head.py:Head")
    run = RunSettings(model=model, streams={"text": ("text",)}, epochs=3, **settings)
    return fit(RunData(*corpus(folder), run, CPU), run, seed=0)


def test_the_history_has_each_loss_by_name_and_they_add_up(tmp_path):
    history = train(tmp_path, "Output(y, {'size': y.square().mean(), **({'late': 0.5} if late else {})})").history
    assert list(history[0]) == ["train_loss", "valid_mae", "valid_error", "prediction_loss", "loss_size"]
    assert [epoch.get("loss_late") for epoch in history] == [None, pytest.approx(0.3), pytest.approx(0.5)]
    for total, _, _, *parts in (epoch.values() for epoch in history):
        assert total == pytest.approx(sum(parts))


@pytest.mark.parametrize("linear_path", [0, 0.3])
@pytest.mark.parametrize(
    ("output", "complaint"),
    [
        ("Output(y, {'fine': y.mean(), 'odd': (y - y).mean() / 0})", "loss 'odd' is nan in epoch 1"),
        ("Output(y, {'fine': y.mean(), 'odd': y.abs().mean() / (1 - late)})", "loss 'odd' is inf in epoch 2"),
        ("Output(y, {'root': (y - y).sqrt().mean()})", "gradient of the head's prediction or loss 'root' is nan"),
        ("Output(y * float('nan') if late else y, {'fine': y.mean()})", "prediction is nan in epoch 2"),
        ("Output(y if self.training else y * float('nan'))", "prediction is nan for a validation row"),
        ("Output(y, {'rows': y.abs()})", r"loss 'rows' has the shape \(32,\). Make it a scalar"),
        ("Output(y[None])", r"prediction is \(1, 32\)"),
        ("y", "returned a Tensor"),
    ],
)
def test_a_fault_of_the_head_is_named_and_not_blamed_on_the_learning_rate(tmp_path, output, complaint, linear_path):
    with pytest.raises(SentifuseError, match=complaint) as caught:
        train(tmp_path, output, linear_path=linear_path)
    assert "`lr`" not in str(caught.value)
