"""Text features from any transformers encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
import transformers

from sentifuse.cache.shards import Array, Views
from sentifuse.errors import SentifuseError
from sentifuse.pipeline.batching import map_by_length
from sentifuse.pipeline.encoder import Encoder, pretrained
from sentifuse.pipeline.pooling import pool
from sentifuse.pipeline.settings import MASK, TEXT, TextSettings, Unreadable

TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 32768}
MAX_WINDOW = 2048  # tokens, even for encoders that take more: attention's memory grows with the square
MAX_CHARACTERS = 100_000
STOPS = tuple(".!?。！？")


@dataclass(frozen=True)
class Window:
    """As much of a text as the encoder takes at once, inside the prompt."""

    tokens: list[int]
    mask_position: int | None


class TextEncoder:
    def __init__(self, settings: TextSettings) -> None:
        self.settings = settings
        self.tokenizer = pretrained(transformers.AutoTokenizer.from_pretrained, settings)
        if MASK in settings.prompt and not self.tokenizer.mask_token:
            raise SentifuseError(f"{settings.model} has no mask token. Take {MASK} out of the prompt.")
        self.encoder = Encoder(settings)
        config = self.encoder.model.config
        # RoBERTa and its kin number their positions from 2.
        positions = getattr(config, "max_position_embeddings", -1)
        self.limit = min(self.tokenizer.model_max_length, positions - 2 if positions > 0 else MAX_WINDOW, MAX_WINDOW)
        if len(self._whole([""])[0].tokens) > self.limit // 2:
            raise SentifuseError(f"The prompt fills over half of {settings.model}'s {self.limit} tokens. Shorten it.")

    def read(self, turns: Sequence[str]) -> str:
        text = " ".join(turns)
        if len(text) > MAX_CHARACTERS:
            raise Unreadable(f"longer than {MAX_CHARACTERS:,} characters; cut it into utterances")
        return text

    def encode(self, inputs: Sequence[str]) -> list[Views]:
        windows = self.windows(inputs)
        budget = TOKENS_PER_BATCH[self.encoder.device.type]
        states = map_by_length(self._states, windows, lambda window: len(window.tokens), budget)
        return [self._views(*row) for row in zip(windows, states, strict=True)]

    def windows(self, texts: Sequence[str]) -> list[list[Window]]:
        """A text that is too long is halved, at a space if there is one, until every part fits. Nothing is cut off."""
        return [
            [window] if len(window.tokens) <= self.limit else list(chain(*self.windows(_halves(text))))
            for text, window in zip(texts, self._whole(texts), strict=True)
        ]

    def _whole(self, texts: Sequence[str]) -> list[Window]:
        before, after = self.settings.prompt.split(TEXT)
        start, end = (part.replace(MASK, self.tokenizer.mask_token or "") for part in (before, after))
        # A sentence that has its own full stop does not get the prompt's too.
        prompts = [start + text + end[text.endswith(STOPS) and end.startswith((".", "。")) :] for text in texts]
        mask, windows = self.tokenizer.mask_token_id, []
        for tokens in self.tokenizer(prompts, return_attention_mask=False).input_ids if prompts else ():
            # A transcript may itself spell the mask token: the prompt's is the outermost on its side.
            masks = [i for i, token in enumerate(tokens) if token == mask]
            windows.append(Window(tokens, masks[0] if MASK in before else masks[-1] if MASK in after else None))
        return windows

    def padded(self, windows: Sequence[Window]) -> dict[str, torch.Tensor]:
        lengths = np.array([len(window.tokens) for window in windows])
        real = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.full(real.shape, self.tokenizer.pad_token_id or 0, dtype=np.int64)
        tokens[real] = list(chain.from_iterable(window.tokens for window in windows))
        return {"input_ids": torch.from_numpy(tokens), "attention_mask": torch.from_numpy(real).long()}

    def _states(self, windows: list[Window]) -> list[Array]:
        states = self.encoder(**self.padded(windows)).numpy()
        return [state[: len(window.tokens)] for state, window in zip(states, windows, strict=True)]

    def _views(self, windows: list[Window], states: list[Array]) -> Views:
        views = pool(np.concatenate(states), [pooling for pooling in self.settings.pooling if pooling != "mask"])
        if "mask" in self.settings.pooling:
            at_masks = [state[window.mask_position] for window, state in zip(windows, states, strict=True)]
            views["mask"] = np.mean(at_masks, axis=0, keepdims=True)
        return self.encoder.split(views)


def _halves(text: str) -> list[str]:
    middle = len(text) // 2
    cut = space if (space := text.rfind(" ", middle // 2, middle)) > 0 else middle
    return [text[:cut], text[cut:].lstrip()]
