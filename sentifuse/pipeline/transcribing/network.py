"""Whisper's forward pass and greedy decoding, on transformers' weights.

transformers fills every clip up to 30 s, which is most of the work for an utterance, and it gives the attention that
times the words only together with all other attention. Here a clip can have any length.

Shapes:
    B  clips    H  attention heads    S  steps of sound, 20 ms each    D  the model's width
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from sentifuse.cache.shards import Array, Views
from sentifuse.device import computes_in_int8, default_device
from sentifuse.errors import SentifuseError
from sentifuse.pipeline.encoders import calibration
from sentifuse.pipeline.encoders.encoder import best_dtype, load_pretrained
from sentifuse.pipeline.extractors.speech import SpeechSettings

DETECT = -1  # in a prompt, in place of a language's token
TRIAL_TOKENS = 8  # of each text that int8 is calibrated on
LEAST_COSINE = 0.98  # of its logits there. Babble leaves them vague, and only the likeliest token counts


class Decoded(NamedTuple):
    tokens: list[int]
    attention: Array  # (tokens and the end, S): the mean of the heads that follow the speech
    is_cut_off: bool
    confidence: float  # the tokens' mean log-probability
    no_speech: float  # the probability that Whisper gives to that


@dataclass
class _Memory:
    """What the decoder attends to, as each layer's keys and values, (2, B, H, length, D / H)."""

    sound: list[Tensor]
    padding: Tensor  # (B, 1, 1, S): -inf after a clip's end
    text: list[Tensor]

    def keep(self, rows: Tensor) -> None:
        self.padding = self.padding[rows]
        for layers in (self.sound, self.text):
            for number, layer in enumerate(layers):  # one by one, so that no second copy of all is held
                layers[number] = layer[:, rows]


class Whisper:
    def __init__(self, name: str, language: str | None, try_int8: bool) -> None:
        """If no `language` is given, it is detected for each clip."""
        settings, self.device = SpeechSettings(model=name), default_device()
        processor = load_pretrained(transformers.WhisperProcessor.from_pretrained, settings)
        self.tokenizer, self.spectrogram = processor.tokenizer, processor.feature_extractor
        self.rate: int = self.spectrogram.sampling_rate
        try_int8, dtype = try_int8 and computes_in_int8(self.device.type), best_dtype(self.device, "fast")
        load = transformers.WhisperForConditionalGeneration.from_pretrained
        self.model = load_pretrained(load, settings, dtype=torch.float32 if try_int8 else dtype)
        self.model.eval().requires_grad_(False).to(self.device)
        self.encoder, self.decoder = self.model.model.encoder, self.model.model.decoder

        config, token = self.model.generation_config, self.tokenizer.convert_tokens_to_ids
        known = getattr(config, "lang_to_id", None) or {}  # a model with none knows only English
        if language and known and f"<|{language}|>" not in known:
            raise SentifuseError(f"{name} knows no language '{language}'. Give a code such as en, de or zh.")
        task = [known.get(f"<|{language}|>", DETECT), token("<|transcribe|>")] if known else []
        self._prompt = [token("<|startoftranscript|>"), *task, token("<|notimestamps|>")]
        self._end: int = token("<|endoftext|>")  # every later token is a special one
        self._languages = torch.tensor(list(known.values()), device=self.device)
        self._barred = torch.zeros(self._end + 1)
        self._barred[[number for number in config.suppress_tokens or () if number < self._end]] = -torch.inf
        self._barred = self._barred.to(self.device)
        layers, heads = len(self.decoder.layers), self.model.config.decoder_attention_heads
        later = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        self._alignment_heads = getattr(config, "alignment_heads", None) or later
        if try_int8 and not self._use_int8():
            self.model.to(dtype)

    @torch.inference_mode()
    def __call__(self, waveforms: Sequence[Array], most_tokens: Sequence[int]) -> list[Decoded]:
        """Decode each waveform of up to 30 s, until its text ends or has its `most_tokens`."""
        memory, rows = self._encode(waveforms), list(range(len(waveforms)))
        last = torch.full((len(rows),), self._prompt[0], device=self.device)
        first = self.model.proj_out(self._step(last, memory)[0]).softmax(dim=1)
        no_speech = first[:, self._prompt[-1] - 1].tolist()  # its token comes just before <|notimestamps|>
        for token in self._prompt[1:-1]:
            if token == DETECT:
                self._step(self._languages[first[:, self._languages].argmax(dim=1)], memory)
            else:
                self._step(torch.full_like(last, token), memory)
        last = torch.full_like(last, self._prompt[-1])
        tokens: list[list[int]] = [[] for _ in rows]
        attention: list[list[Array]] = [[] for _ in rows]
        log_probabilities = np.zeros(len(rows))
        while rows:
            state, weights = self._step(last, memory)
            best, last = (self.model.proj_out(state)[:, : self._end + 1] + self._barred).log_softmax(dim=1).max(dim=1)
            log_probabilities[rows] += best.tolist()
            for row, token, own in zip(rows, last.tolist(), weights.float().cpu().numpy(), strict=True):
                tokens[row].append(token)
                attention[row].append(own)
            going = [n for n, r in enumerate(rows) if tokens[r][-1] != self._end and len(tokens[r]) <= most_tokens[r]]
            if 0 < len(going) < len(rows):
                memory.keep(kept := torch.tensor(going, device=self.device))
                last = last[kept]
            rows = [rows[n] for n in going]
        return [
            Decoded(own[:-1], np.stack(weights), own[-1] != self._end, total / len(own), silent)
            for own, weights, total, silent in zip(tokens, attention, log_probabilities, no_speech, strict=True)
        ]

    def _encode(self, waveforms: Sequence[Array]) -> _Memory:
        states = [self._sound_states(waveform) for waveform in waveforms]
        padding = pad_sequence([x.new_zeros(len(x)) for x in states], batch_first=True, padding_value=-torch.inf)
        sound = []
        for own in (layer.encoder_attn for layer in self.decoder.layers):
            sound.append(padding.new_zeros(2, len(states), own.num_heads, padding.shape[1], own.head_dim))
            for row, x in enumerate(states):
                for kind, part in enumerate((own.k_proj, own.v_proj)):
                    sound[-1][kind, row : row + 1, :, : len(x)] = _by_head(own, part(x[None]))
        return _Memory(sound, padding[:, None, None], [layer[..., :0, :].clone() for layer in sound])

    def _sound_states(self, waveform: Array) -> Tensor:
        """(S, D)."""
        mel = self.spectrogram(waveform, sampling_rate=self.rate, max_length=len(waveform), return_tensors="pt")
        x = mel.input_features.to(self.device, self.encoder.conv1.weight.dtype)
        x = F.gelu(self.encoder.conv2(F.gelu(self.encoder.conv1(x)))).mT
        x = x + self.encoder.embed_positions.weight[: x.shape[1]]
        for layer in self.encoder.layers:
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            query, keys, values = _projected(own, normed)
            x = _feed_forward(layer, x + _joined(own, F.scaled_dot_product_attention(query, keys, values)))
        states: Tensor = self.encoder.layer_norm(x)[0]
        return states

    def _step(self, tokens: Tensor, memory: _Memory) -> tuple[Tensor, Tensor]:
        """Read one more token of each clip. Return the state, (B, D), and where it attends, (B, S)."""
        x = self.decoder.embed_tokens(tokens[:, None]) + self.decoder.embed_positions.weight[memory.text[0].shape[3]]
        weights = []
        for number, layer in enumerate(self.decoder.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            query, *new = _projected(own, normed)
            memory.text[number] = torch.cat([memory.text[number], torch.stack(new)], dim=3)
            x = x + _joined(own, F.scaled_dot_product_attention(query, *memory.text[number]))

            own, (keys, values) = layer.encoder_attn, memory.sound[number]
            query = _by_head(own, own.q_proj(layer.encoder_attn_layer_norm(x))) * own.head_dim**-0.5
            weights.append((query @ keys.mT + memory.padding).softmax(dim=-1))
            x = _feed_forward(layer, x + _joined(own, weights[-1] @ values))
        aligned = torch.stack([weights[layer][:, head, 0] for layer, head in self._alignment_heads], dim=1)
        return self.decoder.layer_norm(x)[:, 0], aligned.mean(dim=1)

    def _use_int8(self) -> bool:
        from sentifuse.pipeline.encoders import int8  # here, since it needs numba

        self.model.proj_out.weight = nn.Parameter(self.model.proj_out.weight, False)  # the embedding keeps its own
        sounds = calibration.sounds(self.rate)
        text = self.tokenizer(" ".join(calibration.TEXTS[::-1]), add_special_tokens=False).input_ids
        start = [self._prompt[0] + 1 if token == DETECT else token for token in self._prompt]  # which is English
        tokens = [[*start, *part[:TRIAL_TOKENS]] for part in np.array_split(text, len(sounds))]
        return int8.convert(self.model, partial(self._logits, sounds, torch.tensor(tokens)), LEAST_COSINE)

    @torch.inference_mode()
    def _logits(self, waveforms: Sequence[Array], tokens: Tensor) -> list[Views]:
        memory = self._encode(waveforms)
        states = torch.cat([self._step(column, memory)[0] for column in tokens.T])
        return [{"logits": self.model.proj_out(states).numpy()}]


def _by_head(attention: Any, x: Tensor) -> Tensor:
    """(B, length, D) to (B, H, length, D / H)."""
    return x.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


def _projected(attention: Any, x: Tensor) -> list[Tensor]:
    return [_by_head(attention, part(x)) for part in (attention.q_proj, attention.k_proj, attention.v_proj)]


def _joined(attention: Any, x: Tensor) -> Tensor:
    y: Tensor = attention.out_proj(x.transpose(1, 2).flatten(2))
    return y


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    y: Tensor = x + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(x))))
    return y
