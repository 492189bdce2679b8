"""Text features from any transformers encoder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sentifuse.cache.shards import Array, Views
from sentifuse.errors import DERIVED, SentifuseError, require
from sentifuse.numerics.batching import map_by_length
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.settings import EncoderSettings, Unreadable

MASK = "<mask>"
TEXT = "{text}"
TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 32768}
MAX_WINDOW = 2048  # tokens, even for encoders that take more: attention's memory grows with the square
MAX_CHARACTERS = 100_000
STOPS = tuple(".!?。！？")

TextPooling = Literal["mean", "std", "first", "mask", "sequence"]


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How a text encoder is tuned with LoRA on the training split, before it encodes anything."""

    rank: int = 16
    depth: int = 8  # so many layers are tuned, counted down from the last that is read
    epochs: int = 3
    lr: float = 1e-3
    batch_size: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("rank", "depth", "epochs", "lr", "batch_size"):
            require(0 < getattr(self, name) < float("inf"), f"{name} must be above 0")
        require(self.seed >= 0, "seed must be 0 or more")


@dataclass(frozen=True, kw_only=True)
class TextSettings(EncoderSettings):
    name = "text"
    reads = "text"
    rows_per_task = 256
    outside_recipe = ("context", "adapter_file")
    in_recipe_if_set = (*EncoderSettings.in_recipe_if_set, "name_speakers", "adapt", "trained_on", "adapter")

    pooling: tuple[TextPooling, ...] = ("mean",)
    prompt: str = TEXT
    name_speakers: bool = False  # put each turn's speaker before it, as in `Anna: I agree`
    adapt: Adaptation | None = None
    adapter: str = ""  # its hash. The user pins one with this; otherwise the workspace fills it in, once there is one
    # Filled in by the workspace: a hash of the rows that the adapter is tuned on, and the adapter's place.
    trained_on: str = field(default="", metadata=DERIVED)
    adapter_file: str = field(default="", metadata=DERIVED)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.adapt is None or self.layers != (0,), "adapt needs a layer above 0 in layers")
        require(not self.adapter or self.adapt is not None, "adapter needs the `adapt` settings that it was tuned with")
        require(bool(re.fullmatch("([0-9a-f]{32})?", self.adapter)), "adapter must be the hash that `store ls` shows")
        require(self.prompt.count(TEXT) == 1, f"prompt must hold {TEXT} once")
        require(
            "mask" not in self.pooling or self.prompt.count(MASK) == 1,
            f"pooling 'mask' needs a prompt with one {MASK}, such as '{TEXT}. It was {MASK}.'",
        )

    def text_of(self, speaker: str, transcript: str) -> str:
        return f"{speaker}: {transcript}" if self.name_speakers and speaker else transcript

    @property
    def is_adapted(self) -> bool:
        return self.adapt is not None

    def load(self) -> "TextExtractor":
        return TextExtractor(self)


@dataclass(frozen=True)
class Window:
    """As much of a text as the encoder takes at once, inside the prompt."""

    tokens: list[int]
    mask_position: int | None


class TextExtractor:
    def __init__(self, settings: TextSettings) -> None:
        import transformers

        from sentifuse.pipeline.encoders.encoder import Encoder, load_pretrained

        self.settings = settings
        self.tokenizer = load_pretrained(transformers.AutoTokenizer.from_pretrained, settings)
        if MASK in settings.prompt and not self.tokenizer.mask_token:
            raise SentifuseError(f"{settings.model} has no mask token. Take {MASK} out of the prompt.")
        self.encoder = Encoder(settings, settings.adapter_file)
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
        """Cut each text into windows that fit the encoder, by halving it at a space. No text is dropped."""
        return [
            [window] if len(window.tokens) <= self.limit else list(chain(*self.windows(_halves(text))))
            for text, window in zip(texts, self._whole(texts), strict=True)
        ]

    def _whole(self, texts: Sequence[str]) -> list[Window]:
        before, after = self.settings.prompt.split(TEXT)
        start, end = (part.replace(MASK, self.tokenizer.mask_token or "") for part in (before, after))
        # A sentence that has its own full stop does not get the prompt's too.
        end_without_stop = end[1:] if end.startswith((".", "。")) else end
        prompts = [start + text + (end_without_stop if text.endswith(STOPS) else end) for text in texts]
        mask, windows = self.tokenizer.mask_token_id, []
        for tokens in self.tokenizer(prompts, return_attention_mask=False).input_ids if prompts else ():
            # A transcript may itself spell the mask token: the prompt's is the outermost on its side.
            masks = [i for i, token in enumerate(tokens) if token == mask]
            windows.append(Window(tokens, masks[0] if MASK in before else masks[-1] if MASK in after else None))
        return windows

    def padded(self, windows: Sequence[Window]) -> dict[str, NDArray[np.int64]]:
        lengths = np.array([len(window.tokens) for window in windows])
        real = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.full(real.shape, self.tokenizer.pad_token_id or 0, dtype=np.int64)
        tokens[real] = list(chain.from_iterable(window.tokens for window in windows))
        return {"input_ids": tokens, "attention_mask": real.astype(np.int64)}

    def _states(self, windows: list[Window]) -> list[Array]:
        states = self.encoder(**self.padded(windows)).numpy()
        return [state[: len(window.tokens)] for state, window in zip(states, windows, strict=True)]

    def _views(self, windows: list[Window], states: list[Array]) -> Views:
        views = pool_steps(np.concatenate(states), [pooling for pooling in self.settings.pooling if pooling != "mask"])
        if "mask" in self.settings.pooling:
            at_masks = [state[window.mask_position] for window, state in zip(windows, states, strict=True)]
            views["mask"] = np.mean(at_masks, axis=0, keepdims=True)
        return self.encoder.split(views)


def _halves(text: str) -> list[str]:
    middle = len(text) // 2
    cut = space if (space := text.rfind(" ", middle // 2, middle)) > 0 else middle
    return [text[:cut], text[cut:].lstrip()]
