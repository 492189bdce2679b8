"""The hooks by which a head takes part in its own training. A head that needs none can be any `nn.Module`."""

from collections.abc import Iterable

from torch import Tensor, nn


class Head(nn.Module):
    """Override what you need. The hooks are called on the network that is trained, never on the copy that is saved."""

    def start_training(self, rows: int) -> None:
        """Make any state for so many training rows, which `batch.rows` indexes. The head is on its device by now."""

    def phases(self) -> dict[str, Iterable[Tensor]]:
        """Passes over the training rows that come before each epoch's main one, with the parameters that each trains.

        In such a pass, `batch.phase` is its name, and only the head's own `losses` count.
        """
        return {}

    def end_epoch(self, epoch: int, valid_error: float) -> None:
        """`epoch` is counted from 1. A refit has no validation rows, and gets the errors of the first training."""

    def lr_factor(self, progress: float) -> float:
        """What to multiply the learning rate by, when this share of the run's `epochs` is done."""
        return 1.0


def heads_in(network: nn.Module) -> list[Head]:
    """The heads with hooks, which may lie within a linear path, or be copied for each output."""
    return [network] if isinstance(network, Head) else [head for part in network.children() for head in heads_in(part)]
