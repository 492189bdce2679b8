"""`scan.decayed_reach` and its gradients for training on a CPU, without the (B, T, N, E) tensor in between.

Moving that tensor through memory would take half of a step. Here each of its values is made, used and forgotten.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from sentifuse.cache.shards import Array

TAYLOR = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in reversed(range(7)))  # of 2 ** x

# The sums may be reordered, to be taken several at a time. The order is still the same in every run.
_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")


class DecayedReach(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, later: Tensor, a: Tensor, reach: Tensor) -> Tensor:
        context.save_for_backward(later, a, reach)
        output = later.new_zeros(later.shape)
        _forward(*map(_rows, (later, a, reach, output)))
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        gradients = tuple(own.new_zeros(own.shape) for own in context.saved_tensors)
        _backward(*map(_rows, (*context.saved_tensors, gradient, *gradients)))
        return gradients


def _rows(x: Tensor) -> Array:
    return x.detach().contiguous().flatten(end_dim=-2).numpy()


@_compiled
def _exp(x: np.float32) -> np.float32:
    """For x up to 0, to fp32's precision. The C library's would be called for one value at a time."""
    power = max(x * np.float32(1 / math.log(2)), np.float32(-60))
    whole = np.rint(power)
    result = np.float32(0)
    for coefficient in TAYLOR:
        result = result * (power - whole) + coefficient
    scaled: np.float32 = result * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return scaled


@_compiled
def _forward(later: Array, a: Array, reach: Array, output: Array) -> None:
    for r in range(len(later)):
        for n in range(len(a)):
            own_later, own_a, own_reach, into = later[r], a[n], reach[r, n], output[r]
            for e in range(len(into)):
                into[e] += own_reach * _exp(own_later[e] * own_a[e])


@_compiled
def _backward(
    later: Array, a: Array, reach: Array, gradient: Array, of_later: Array, of_a: Array, of_reach: Array
) -> None:
    for r in range(len(later)):
        for n in range(len(a)):
            own_later, own_a, own_reach, above = later[r], a[n], reach[r, n], gradient[r]
            into_later, into_a, total = of_later[r], of_a[n], np.float32(0)
            for e in range(len(above)):
                passed = above[e] * _exp(own_later[e] * own_a[e])
                total += passed
                into_later[e] += own_reach * passed * own_a[e]
                into_a[e] += own_reach * passed * own_later[e]
            of_reach[r, n] = total
