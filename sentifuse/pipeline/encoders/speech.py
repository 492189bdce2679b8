"""Running a speech model so that a clip's states never depend on the other clips in its batch."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from sentifuse.cache.shards import Array
from sentifuse.device import computes_in_bf16
from sentifuse.pipeline.encoders.encoder import Encoder, load_pretrained
from sentifuse.pipeline.settings import EncoderSettings

# In these, padding reaches a clip's features through the convolutions alone. Any other model gets one clip at a time.
BATCHED_MODELS = ("wav2vec2", "data2vec-audio", "hubert", "wavlm")
WIDE_WHISPER = 1024  # as Whisper-medium is. A few of its steps have huge values, and any rounding changes which


class EachAlone(nn.Module):
    """Runs a norm over time on each row without its padding."""

    def __init__(self, norm: nn.Module, lengths: Callable[[], list[int]]) -> None:
        super().__init__()
        self.norm, self.lengths = norm, lengths

    def forward(self, x: Tensor) -> Tensor:
        """(rows, channels, steps), changed in place."""
        for row, length in zip(x.split(1), self.lengths(), strict=True):
            row[..., :length] = self.norm(row[..., :length])
        return x


class OneAtATime(nn.Module):
    """Runs the waveform's convolutions on each row without its padding. A batch would overflow a CPU's cache."""

    def __init__(self, convolutions: nn.Module, lengths: Callable[[], list[int]]) -> None:
        super().__init__()
        self.convolutions, self.lengths = convolutions, lengths

    def forward(self, x: Tensor) -> Tensor:
        """(rows, samples) to (rows, channels, steps)."""
        rows = [self.convolutions(row[None, :length])[0].T for row, length in zip(x, self.lengths(), strict=True)]
        return pad_sequence(rows, batch_first=True).mT


class ChannelsLast(nn.Module):
    """A convolution or group norm over time, run as if on an image one line high.

    Only images can keep a step's channels side by side in memory, which makes a CPU half as fast again.
    """

    def __init__(self, module: nn.Conv1d | nn.GroupNorm) -> None:
        super().__init__()
        self.module = module
        if isinstance(module, nn.Conv1d):
            self.kernel = module.weight[:, :, None].contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        """(rows, channels, steps), in and out."""
        own, image = self.module, x[:, :, None].to(memory_format=torch.channels_last)
        if isinstance(own, nn.GroupNorm):
            return F.group_norm(image, own.num_groups, own.weight, own.bias, own.eps)[:, :, 0]
        shape = (1, own.stride[0]), (0, int(own.padding[0])), (1, own.dilation[0])
        return F.conv2d(image, self.kernel, own.bias, *shape, own.groups)[:, :, 0]


def put_channels_last(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Conv1d | nn.GroupNorm):
            model.set_submodule(name, ChannelsLast(module))


class SpeechEncoder(Encoder):
    """`frame_states` maps a batch of waveforms to their (frames, width) states, in the way that suits the model."""

    def __init__(self, settings: EncoderSettings, trim: bool) -> None:
        self.preprocess = load_pretrained(transformers.AutoFeatureExtractor.from_pretrained, settings)
        self.sample_rate: int = self.preprocess.sampling_rate
        trims = trim and isinstance(self.preprocess, transformers.WhisperFeatureExtractor)
        config = load_pretrained(transformers.AutoConfig.from_pretrained, settings)
        if config.model_type == "whisper" and config.d_model >= WIDE_WHISPER:
            settings = replace(settings, precision="exact")
        # These two are known to keep their values in int8. The convolutions then run in fp32, and wav2vec2's are most
        # of its work, so bf16 serves it better. Rounding them too would pass the trial, and fail on real silence.
        gains = trims or (config.model_type == "wav2vec2" and not computes_in_bf16("cpu"))
        super().__init__(replace(settings, try_int8=settings.try_int8 and gains))
        model = self.model
        self.frame_states = self._single_states
        self._samples: list[int] = []  # of each row in the batch under way
        if model.config.model_type == "whisper" and trims:
            self.frame_states, self._positions = self._trimmed_states, model.embed_positions.weight
        elif model.config.model_type in BATCHED_MODELS and not getattr(model.config, "add_adapter", False):
            self.frame_states = self._batch_states
            put_channels_last(model)
            self._hide_padding()

    def _hide_padding(self) -> None:
        """Padding would get in through the first layer's group norm, and through the convolutions for position."""
        first, config = self.model.feature_extractor.conv_layers[0], self.model.config
        if self.device.type == "cpu":
            self.model.feature_extractor = OneAtATime(self.model.feature_extractor, lambda: self._samples)
        elif isinstance(first.layer_norm, ChannelsLast):
            kernel, stride = config.conv_kernel[0], config.conv_stride[0]
            first.layer_norm = EachAlone(first.layer_norm, lambda: [(n - kernel) // stride + 1 for n in self._samples])
        for module in self.model.encoder.pos_conv_embed.modules():
            if isinstance(module, ChannelsLast):
                module.register_forward_pre_hook(self._zero_padding)

    def _zero_padding(self, _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        is_real = torch.arange(inputs[0].shape[2]) < torch.tensor(self._frames())[:, None, None]
        return inputs[0] * is_real.to(self.device, non_blocking=True)

    def _inputs(self, window: Array, **options: int) -> dict[str, Tensor]:
        return dict(self.preprocess(window, sampling_rate=self.sample_rate, return_tensors="pt", **options))

    def _frames(self) -> list[int]:
        frames: list[int] = self.model._get_feat_extract_output_lengths(torch.tensor(self._samples)).tolist()
        return frames

    def _batch_states(self, windows: list[Array]) -> list[Array]:
        rows = [self._inputs(window)["input_values"][0] for window in windows]
        self._samples = [len(row) for row in rows]
        values = pad_sequence(rows, batch_first=True).to(self.device)
        if self.device.type != "cpu":  # to whole seconds, since cuDNN is slow to plan for each new shape
            values = F.pad(values, (0, -values.shape[1] % self.sample_rate))
        is_real = torch.arange(values.shape[1], device=self.device) < values.new_tensor(self._samples)[:, None]
        states = self(input_values=values, attention_mask=is_real).cpu()
        return [state[:frames].numpy() for state, frames in zip(states, self._frames(), strict=True)]

    def _trimmed_states(self, windows: list[Array]) -> list[Array]:
        """Encode each window without padding it to 30 s, by cutting Whisper's position table to its length."""
        model, samples_per_step, states = self.model, 2 * self.preprocess.hop_length, []
        for window in windows:
            steps = math.ceil(len(window) / samples_per_step)
            model.config.max_source_positions = steps
            model.embed_positions = nn.Embedding.from_pretrained(self._positions[:steps].to(self.dtype))
            states.append(self(**self._inputs(window, max_length=steps * samples_per_step))[0].cpu().numpy())
        return states

    def _single_states(self, windows: list[Array]) -> list[Array]:
        states = []
        for window in windows:
            state = self(**self._inputs(window))[0].cpu().numpy()
            filled_to = getattr(self.preprocess, "n_samples", len(window))  # Whisper fills every input up to 30 s
            states.append(state[: math.ceil(len(state) * len(window) / filled_to)])
        return states
