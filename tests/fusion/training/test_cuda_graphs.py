import pytest
import torch

from sentifuse.fusion.batch import Batch
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.linear_path import build_head
from sentifuse.fusion.training.losses import TOTAL
from sentifuse.fusion.training.trainer import training_losses
from sentifuse.targets.objective import Objective
from tests.fusion.corpus import EVERY_KIND, ready_to_train

WIDTHS = {"text": 5, "audio": 3, "face": 2}


@pytest.mark.parametrize("name", [name for name in HEADS if not HEADS[name].closed_form])
@pytest.mark.parametrize("steps", [2, 4])
@pytest.mark.parametrize("objective", [Objective(), Objective(EVERY_KIND, "ccc")], ids=["a score", "every kind"])
def test_a_replayed_step_never_asks_for_a_value(name, steps, objective):
    """A CUDA graph can't. Tensors on the meta device have none, so asking fails here too."""
    streams = {stream: (stream,) for stream in WIDTHS}
    run = RunSettings(model=HEADS[name](width=16), streams=streams, stream_dropout=0.1, linear_path=0.3)
    head = ready_to_train(build_head(run, WIDTHS, objective).to("meta"), 6)
    values = {stream: torch.empty(6, steps, width, device="meta") for stream, width in WIDTHS.items()}
    masks = {stream: x[..., 0] > 0 for stream, x in values.items()}
    targets = torch.empty(6, objective.width, device="meta").squeeze(1)
    epoch, rows = torch.empty((), device="meta"), torch.arange(6, device="meta")
    batch = Batch(values, masks, list("abcdef"), targets, objective, epoch, rows=rows)
    training_losses(head, run, batch)[TOTAL].backward()
    assert all(weights.grad is not None for weights in head.head.inputs.parameters())
