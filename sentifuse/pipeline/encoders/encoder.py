"""A pretrained transformers encoder, run no deeper than the layers that are asked for."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn

from sentifuse.cache.keys import AT_LAYER
from sentifuse.cache.shards import Views
from sentifuse.device import computes_in_bf16, computes_in_int8, default_device
from sentifuse.errors import SentifuseError
from sentifuse.pipeline.settings import EncoderSettings

# Weights that a checkpoint may lack without harm: nothing that we read passes through them.
UNUSED_WEIGHTS = ("pooler", "masked_spec_embed")
TIME_MAJOR_MODELS = ("xlnet",)  # their layers' outputs are transposed, so only the whole model's can be read
NARROWEST_FOR_INT8 = 256


class _DeepEnough(Exception):
    """Ends a forward pass at the last layer that is needed."""


def load_pretrained(load: Any, settings: EncoderSettings, **options: Any) -> Any:
    """Call one of transformers' loaders for this model and revision. Code that comes with a model is never run."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return load(settings.model, revision=settings.revision, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise SentifuseError(f"Can't load {settings.model} as a {settings.name} encoder: {error}") from None


def best_dtype(device: torch.device, precision: str) -> torch.dtype:
    return torch.bfloat16 if precision == "fast" and computes_in_bf16(device.type) else torch.float32


def count_layers(config: Any) -> int:
    """The model's number of layers. It is 1 if the config does not say, since only the output can then be read."""
    return getattr(config, "num_hidden_layers", None) or len(getattr(config, "depths", [None]))


class Encoder:
    def __init__(self, settings: EncoderSettings, adapter: str = "") -> None:
        """`adapter` is the path of LoRA factors to merge into the weights."""
        self.settings, self.device = settings, default_device()
        self.for_int8 = settings.try_int8 and settings.precision == "fast" and computes_in_int8(self.device.type)
        # Added in bf16, an adapter's small changes would be lost.
        self.dtype = torch.float32 if adapter or self.for_int8 else best_dtype(self.device, settings.precision)
        self.is_int8 = False
        model, report = load_pretrained(
            transformers.AutoModel.from_pretrained, settings, dtype=self.dtype, output_loading_info=True
        )
        if random := sorted(key for key in report["missing_keys"] if not any(s in key for s in UNUSED_WEIGHTS)):
            raise SentifuseError(f"{settings.model} has no trained weights for {random[0]}. Choose another model.")
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        elif towers := [t for t in ("text_model", "vision_model") if hasattr(model, t)]:  # as in CLIP
            model = getattr(model, towers[0] if settings.reads == "text" else towers[-1])
        self.model = model.eval().requires_grad_(False)

        self._states: dict[int, Tensor] = {}
        self._widths: list[int] = []
        self._stops_early = False
        settings.check_layers(depth := count_layers(self.model.config))
        self.averaged = [layer % (depth + 1) for layer in settings.layers]
        self._kept = [layer % (depth + 1) for layer in settings.keep_layers]
        self._layers = sorted({*self.averaged, *self._kept})
        self._drop_later_layers()
        if adapter:
            self._merge(safetensors.torch.load_file(adapter))
        if not self.for_int8:
            self._use_best_dtype()
        self.model.to(self.device)

    def try_int8(self, encode: Callable[[], Sequence[Views]]) -> None:
        """Switch to int8 if it is asked for, the model is wide enough to gain, and `encode` stays close to fp32."""
        if not self.for_int8:
            return
        from sentifuse.pipeline.encoders import int8  # here, since it needs numba

        is_wide = getattr(self.model.config, "hidden_size", 0) >= NARROWEST_FOR_INT8
        self.is_int8 = is_wide and int8.convert(self.model, encode)
        if not self.is_int8:
            self._use_best_dtype()

    def __call__(self, **inputs: Any) -> Tensor:
        return self.checked(partial(self.states, **inputs))

    @torch.inference_mode()
    def checked(self, compute: Callable[[], Tensor]) -> Tensor:
        """Compute states without gradients, and check them. They stay on the device."""
        states = compute()
        if not states.sum().isfinite():
            raise SentifuseError(f"{self.settings.model} gave values that are not finite. Try `precision: exact`.")
        return states

    def states(self, **inputs: Any) -> Tensor:
        """Run the model. Return (rows, steps, width) in fp32: the mean of `layers`, then each of `keep_layers`."""
        inputs = {name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
        inputs = {
            name: value.to(self.device, self.dtype if value.is_floating_point() else None)
            if isinstance(value, Tensor)
            else value
            for name, value in inputs.items()
        }
        # By default cuDNN rounds fp32 convolutions to TF32.
        with contextlib.suppress(_DeepEnough), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            last_only = self._layers == [count_layers(self.model.config)]
            output = self.model(**inputs, output_hidden_states=not last_only and not self._stops_early)
            every = [*(output.hidden_states or [None])[:-1], output.last_hidden_state]
            self._states = {layer: every[-1 if last_only else layer] for layer in self._layers}
        states, self._states = {layer: _as_steps(state.float()) for layer, state in self._states.items()}, {}
        parts = [torch.stack([states[n] for n in sorted(self.averaged)]).mean(dim=0), *(states[n] for n in self._kept)]
        self._widths = [part.shape[-1] for part in parts]
        return torch.cat(parts, dim=-1) if self._kept else parts[0]

    def split(self, views: Views) -> Views:
        """Cut views that were pooled from `states` apart, so that each kept layer has views of its own."""
        if not self._kept:
            return views
        suffixes = ["", *(f"{AT_LAYER}{layer}" for layer in self.settings.keep_layers)]
        return {
            pooling + suffix: part
            for pooling, values in views.items()
            for suffix, part in zip(suffixes, np.split(values, np.cumsum(self._widths)[:-1], axis=1), strict=True)
        }

    @cached_property
    def stack(self) -> nn.ModuleList | None:
        """The model's layers, where it runs a plain list of them."""
        depth = count_layers(self.model.config)
        lists = (
            module
            for name, module in self.model.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == depth and name.endswith(("layer", "layers"))
            if "conv" not in name and "stages" not in name
        )
        return None if self.model.config.model_type in TIME_MAJOR_MODELS else next(lists, None)

    def _drop_later_layers(self) -> None:
        """Drop the layers after the last one that is read, and add hooks that catch the states that are read."""
        if self.stack is None or self._layers[-1] == len(self.stack):
            return
        self._stops_early = True
        del self.stack[max(self._layers[-1], 1) :]
        for layer in self._layers:
            if layer == 0:
                self.stack[0].register_forward_pre_hook(partial(self._catch, 0))
            else:
                self.stack[layer - 1].register_forward_hook(partial(self._catch, layer))

    def _catch(self, layer: int, _module: nn.Module, *inputs_and_output: Any) -> None:
        state = inputs_and_output[-1]
        self._states[layer] = state[0] if isinstance(state, tuple) else state
        if layer == self._layers[-1]:
            raise _DeepEnough

    def _merge(self, adapter: dict[str, Tensor]) -> None:
        """Add each pair of low-rank factors to its weights, so that the adapted encoder costs no more than before."""
        for name in {key.rpartition(".")[0] for key in adapter}:
            self.model.get_submodule(name).weight += adapter[f"{name}.up"] @ adapter[f"{name}.down"]

    def _use_best_dtype(self) -> None:
        if self.dtype != (best := best_dtype(self.device, self.settings.precision)):
            self.dtype = best
            for weights in self.model.parameters():  # not the buffers: rotary positions need their fp32
                weights.data = weights.data.to(best)


def _as_steps(state: Tensor) -> Tensor:
    """Average a convolutional network's (rows, channels, height, width) into one step."""
    return state.mean(dim=(2, 3))[:, None] if state.ndim == 4 else state
