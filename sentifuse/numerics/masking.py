"""Pooling a padded batch of tensors."""

from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
    """The mean of `values` where `mask` holds, and 0 where it never does. `mask` has the leading axes of `values`."""
    weights = mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)).to(values.dtype)
    if dim is None:
        return (values * weights).sum() / weights.expand_as(values).sum().clamp(min=1)
    return (values * weights).sum(dim) / weights.sum(dim).clamp(min=1)
