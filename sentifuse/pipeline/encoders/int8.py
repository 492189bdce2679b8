"""Running an encoder's linear layers in 8-bit integers on a CPU.

Plain rounding fails on transformers, since a few channels are a hundred times larger than the rest. So a layer's
input is first shifted by each channel's median, smoothed (as in SmoothQuant), and rotated by a Hadamard matrix (as in
QuaRot), which spreads what is left of each outlier over 32 channels. The weights and the bias undo all three.
Each token is rounded on a scale of its own, so the other rows of a batch make no difference.
"""

import math
import re
from collections.abc import Callable, Container, Sequence
from functools import cache, partial

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sentifuse.cache.shards import Array, Views
from sentifuse.device import computes_in_bf16

BLOCK = 32  # channels that are rotated together
ZERO_POINT, LEVELS = 128, 127  # oneDNN is fast only on unsigned inputs
# The rule for `fast` is a centred cosine of 0.99 for 99% of rows. A trial has few rows, so it leaves a margin.
LEAST_MEAN_COSINE = 0.997


def convert(model: nn.Module, encode: Callable[[], Sequence[Views]], least_cosine: float = LEAST_MEAN_COSINE) -> bool:
    """Switch an fp32 model's linear layers to int8, unless that changes what `encode` gives. Return whether it did.

    `encode` runs the model on fixed inputs, which calibrate the layers too. If the model falls short as a whole, one
    kind of layer may stay in fp32, such as every attention's queries. That beats all of it in fp32, but not in bf16.
    """
    layers = {module: name for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    inputs: dict[nn.Module, list[Tensor]] = {}
    hooks = [layer.register_forward_pre_hook(partial(_record, inputs), prepend=True) for layer in layers]
    exact = encode()
    for hook in hooks:
        hook.remove()
    rounded = {layer: Int8Linear(layer, torch.cat(inputs.pop(layer))) for layer in layers if layer in inputs}
    kinds = {layer: re.sub(r"\d+\.", "", layers[layer]) for layer in rounded}

    def switch(spared: Container[str]) -> None:
        for layer, kind in kinds.items():
            vars(layer).pop("forward", None)
            if kind not in spared:
                layer.forward = rounded[layer]  # type: ignore[method-assign, assignment]

    @cache
    def cosine(spared: tuple[str, ...]) -> float:
        switch(spared)
        rows = encode()
        return min(centred_cosines(exact, rows, view).mean() for view in exact[0])

    spared: tuple[str, ...] = ()
    if cosine(spared) < least_cosine and not computes_in_bf16("cpu"):
        spared = max(((kind,) for kind in dict.fromkeys(kinds.values())), key=cosine, default=spared)
    agrees = cosine(spared) >= least_cosine
    switch(spared if agrees else kinds.values())
    for layer in (layer for layer in rounded if "forward" in vars(layer)):
        layer.weight.data = torch.empty(0)
    for weights in model.parameters() if agrees else ():  # these few would keep the whole checkpoint's file in memory
        weights.data = weights.data.clone()
    return agrees


def centred_cosines(first: Sequence[Views], second: Sequence[Views], view: str) -> Array:
    """The cosine between the two versions of each step, after the first version's mean is taken off both."""
    a, b = (torch.from_numpy(np.concatenate([row[view] for row in rows])) for rows in (first, second))
    return torch.cosine_similarity(a - a.mean(dim=0), b - a.mean(dim=0)).numpy()


def _record(inputs: dict[nn.Module, list[Tensor]], layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
    inputs.setdefault(layer, []).append(arguments[0].flatten(end_dim=-2))


class Int8Linear:
    """Computes what a linear layer does. `sample` is (tokens, channels) of its usual input."""

    def __init__(self, layer: nn.Linear, sample: Tensor) -> None:
        weight, shift = (
            layer.weight.detach(),
            torch.from_numpy(np.sort(sample.numpy(), axis=0)[len(sample) // 2].copy()),
        )
        smoothing = (_rms(sample - shift) / _rms(weight)).sqrt()
        self.shift, self.gain = shift.numpy(), (1 / smoothing).numpy()
        self.bias = weight @ shift if layer.bias is None else torch.addmv(layer.bias.detach(), weight, shift)
        rounded, scales = _quantised(weight, np.zeros_like(self.shift), smoothing.numpy(), _adds_pairs_in_16_bits())
        # The rotation is left unnormalised on both sides, which multiplies their product by the block's size.
        self.product = _Product((rounded ^ ZERO_POINT).view(torch.int8), scales / math.gcd(len(shift), BLOCK))

    def __call__(self, x: Tensor) -> Tensor:
        rounded, scales = _quantised(x.flatten(end_dim=-2), self.shift, self.gain, False)
        y = self.product(rounded)
        return torch.addcmul(self.bias, y, scales[:, None], out=y).unflatten(0, x.shape[:-1])


class _Product:
    """oneDNN's product of unsigned inputs with these weights, (outputs, channels), and a scale for each output."""

    def __init__(self, weights: Tensor, scales: Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(weights, [1024, weights.shape[1]])
        self.weights = packed, scales, torch.zeros(len(scales), dtype=torch.int64)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            x, 1.0, ZERO_POINT, *self.weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y


@cache
def _adds_pairs_in_16_bits() -> bool:
    """A CPU without VNNI does. So that no sum overflows, two neighbouring weights must then fit in int8 together."""
    weights, x = torch.full((64, 64), LEVELS, dtype=torch.int8), torch.full((64, 64), 255, dtype=torch.uint8)
    return bool(_Product(weights, torch.ones(64))(x)[0, 0] != 64 * LEVELS * (255 - ZERO_POINT))


def _rms(x: Tensor) -> Tensor:
    """Of each channel. One that the sample leaves idle gets a floor, since other inputs may wake it."""
    rms = torch.from_numpy(np.einsum("ij,ij->j", x.numpy(), x.numpy()) / len(x)).sqrt()
    return rms.clamp(min=rms.median() / 4 + 1e-12)


def _quantised(x: Tensor, shift: Array, gain: Array, in_pairs: bool) -> tuple[Tensor, Tensor]:
    rounded, scales = torch.empty(x.shape, dtype=torch.uint8), torch.empty(len(x))
    _quantise_rows(x.contiguous().numpy(), shift, gain, in_pairs, rounded.numpy(), scales.numpy())
    return rounded, scales


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _quantise_rows(x: Array, shift: Array, gain: Array, in_pairs: bool, out: NDArray[np.uint8], scales: Array) -> None:
    """Shift, smooth, rotate and round each row while it is in the cache. In torch that is six passes through memory.

    A block's channels lie far apart, so that each step of the fast Hadamard transform works on long runs.
    """
    width = x.shape[1]
    row, shortest = np.empty(width, np.float32), width // math.gcd(width, BLOCK)
    bits = row.view(np.int32)  # the largest of integers is found many at a time, unlike that of floats
    for r in range(len(x)):
        source, target = x[r], out[r]
        for i in range(width):
            row[i] = (source[i] - shift[i]) * gain[i]
        half = width
        while half > shortest:
            half //= 2
            for start in range(0, width, 2 * half):
                for j in range(half):
                    low, high = np.uint64(start + j), np.uint64(start + half + j)  # unsigned: no check for wrapping
                    row[low], row[high] = row[low] + row[high], row[low] - row[high]
        largest = np.int32(1 << 23)  # the least normal float
        for i in range(width):
            largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
        for i in range(width // 2 if in_pairs else 0):
            largest = max(largest, np.float32(abs(row[2 * i] + row[2 * i + 1])).view(np.int32))
        scales[r] = np.int32(largest).view(np.float32) / LEVELS
        factor = np.float32(1) / scales[r]
        for i in range(width):
            target[i] = np.int32(row[i] * factor + np.float32(ZERO_POINT + 0.5))
