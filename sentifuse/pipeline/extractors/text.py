"""Text features from any transformers encoder, or decoder language model."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from sentifuse.cache.shards import Views
from sentifuse.errors import DERIVED, SentifuseError, require
from sentifuse.machine import has_chosen_workers
from sentifuse.numerics.batching import map_by_length
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.encoders import calibration
from sentifuse.pipeline.settings import EncoderSettings, Unreadable

if TYPE_CHECKING:
    from torch import Tensor

MASK = "<mask>"
TEXT = "{text}"
TOKENS_PER_BATCH = {"cpu": 1024, "gpu": 32768}
# The sizes of job, in characters, that repay a start-up of some seconds: a cluster's, and int8's with and without bf16.
LARGE_JOB, LARGE_JOB_IN_FP32 = 40_000, 15_000
MAX_WINDOW = 2048  # tokens, even for encoders that take more: attention's memory grows with the square
MAX_CHARACTERS = 100_000
MOST_HISTORY = 100  # turns
STOPS = tuple(".!?。！？")

TextPooling = Literal["mean", "std", "first", "last", "mask", "sequence"]
ONE_TOKEN, EVERY_TOKEN = {"mask", "first", "last"}, {"std", "sequence"}


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How a text encoder is tuned with LoRA on the training split, before it encodes anything."""

    rank: int = 16
    depth: int = 8  # so many layers are tuned, counted down from the last that is read
    epochs: int = 3
    lr: float = 1e-3
    batch_size: int = 16
    seed: int = 0
    history: int = 0  # so many earlier turns stand before the prompt, in tuning and in encoding

    def __post_init__(self) -> None:
        for name in ("rank", "depth", "epochs", "lr", "batch_size"):
            require(0 < getattr(self, name) < float("inf"), f"{name} must be above 0")
        require(self.seed >= 0, "seed must be 0 or more")
        require(0 <= self.history <= MOST_HISTORY, f"history must be from 0 to {MOST_HISTORY}")


@dataclass(frozen=True, kw_only=True)
class TextSettings(EncoderSettings):
    name = "text"
    reads = "text"
    rows_per_task = 256
    # `erase` changes what is encoded, and so goes into the content's hash. An erased copy then shares the adapter.
    outside_recipe = (*EncoderSettings.outside_recipe, "adapter_file", "erase", "copy_of")
    in_recipe_if_set = (*EncoderSettings.in_recipe_if_set, "name_speakers", "adapt", "trained_on", "adapter")

    pooling: tuple[TextPooling, ...] = ("mean",)
    prompt: str = TEXT
    name_speakers: bool = False  # put each turn's speaker before it, as in `Anna: I agree`
    adapt: Adaptation | None = None
    adapter: str = ""  # its hash. The user pins one with this; otherwise the workspace fills it in, once there is one
    erase: float = 0.0  # the chance that a token of the transcript is replaced by the unknown token
    copy_of: str = ""  # the feature whose other settings these are
    # Filled in by the workspace: a hash of the rows that the adapter is tuned on, and the adapter's place.
    trained_on: str = field(default="", metadata=DERIVED)
    adapter_file: str = field(default="", metadata=DERIVED)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.adapt is None or self.layers != (0,), "adapt needs a layer above 0 in layers")
        require(not self.adapter or self.adapt is not None, "adapter needs the `adapt` settings that it was tuned with")
        require(bool(re.fullmatch("([0-9a-f]{32})?", self.adapter)), "adapter must be the hash that `store ls` shows")
        require(not (self.history and self.context), "`history` reads the earlier turns already, so take `context` out")
        require(0 <= self.erase <= 1, "erase must be from 0 to 1")
        require(
            bool(self.erase) == bool(self.copy_of), "erase and copy_of go together, as in {copy_of: bert, erase: 0.3}"
        )
        require(self.prompt.count(TEXT) == 1, f"prompt must hold {TEXT} once")
        require(
            "mask" not in self.pooling or self.prompt.count(MASK) == 1,
            f"pooling 'mask' needs a prompt with one {MASK}, such as '{TEXT}. It was {MASK}.'",
        )

    def recipe_settings(self) -> dict[str, Any]:
        settings = super().recipe_settings()
        if self.adapt and not self.history:
            del settings["adapt"]["history"]  # as for `in_recipe_if_set`
        return settings

    @property
    def history(self) -> int:
        return self.adapt.history if self.adapt else 0

    def text_of(self, speaker: str, transcript: str) -> str:
        return f"{speaker}: {transcript}" if self.name_speakers and speaker else transcript

    @property
    def is_adapted(self) -> bool:
        return self.adapt is not None

    def needs_cluster(self, size: int) -> bool:
        return size >= LARGE_JOB or has_chosen_workers()

    def for_job(self, size: int) -> Self:
        if LARGE_JOB_IN_FP32 <= size < LARGE_JOB:
            from sentifuse.device import computes_in_bf16  # here, since a large job's own process needs no torch

            return replace(self, try_int8=not computes_in_bf16("cpu"))
        return replace(self, try_int8=size >= LARGE_JOB)

    def load(self) -> "TextExtractor":
        return TextExtractor(self)


@dataclass(frozen=True)
class Window:
    """As much of a text as the encoder takes at once, inside the prompt."""

    tokens: list[int]
    mask_position: int | None

    def position(self, pooling: str) -> int:
        """Of the token that one of ONE_TOKEN reads."""
        return {"first": 0, "last": len(self.tokens) - 1, "mask": self.mask_position or 0}[pooling]


class TextExtractor:
    def __init__(self, settings: TextSettings) -> None:
        import transformers

        from sentifuse.device import BatchSize
        from sentifuse.pipeline.encoders.encoder import Encoder, load_pretrained
        from sentifuse.pipeline.encoders.packing import Packing, can_pack

        self.settings = settings
        self.tokenizer = load_pretrained(transformers.AutoTokenizer.from_pretrained, settings)
        if MASK in settings.prompt and not self.tokenizer.mask_token:
            raise SentifuseError(
                f"{settings.model} has no mask token. Take {MASK} out of the prompt. "
                "A decoder language model is read with `pooling: [last]`."
            )
        if settings.erase and self.tokenizer.unk_token_id is None:
            raise SentifuseError(f"{settings.model} has no unknown token to erase with. Drop its stream instead.")
        self.encoder = Encoder(settings, settings.adapter_file)
        self.encoder.model.config.use_cache = False  # a decoder would keep every layer's keys and values
        self.packing = Packing(self.encoder) if can_pack(self.encoder) else None
        self.tokens = BatchSize(self.encoder.device, **TOKENS_PER_BATCH)
        config = self.encoder.model.config
        # RoBERTa and its kin number their positions from 2.
        positions = getattr(config, "max_position_embeddings", -1)
        self.limit = min(self.tokenizer.model_max_length, positions - 2 if positions > 0 else MAX_WINDOW, MAX_WINDOW)
        if len(self._whole([""])[0].tokens) > self.limit // 2:
            raise SentifuseError(f"The prompt fills over half of {settings.model}'s {self.limit} tokens. Shorten it.")
        self.encoder.try_int8(partial(self.encode, calibration.TEXTS))

    def read(self, turns: Sequence[str]) -> str:
        text = " ".join(turns)
        if len(text.rpartition("\n")[2] if self.settings.history else text) > MAX_CHARACTERS:
            raise Unreadable(f"longer than {MAX_CHARACTERS:,} characters; cut it into utterances")
        return text

    def encode(self, inputs: Sequence[str]) -> list[Views]:
        windows = self.windows(inputs)
        views = self.tokens.run(partial(map_by_length, self._window_views, windows, lambda window: len(window.tokens)))
        return [self._row_views(*row) for row in zip(windows, views, strict=True)]

    def windows(self, texts: Sequence[str]) -> list[list[Window]]:
        """Each text's windows. With `history`, a text has a turn on each line, and the last is the utterance."""
        if not self.settings.history:
            return self._cut(texts)
        dialogues = [text.split("\n") for text in texts]
        return [
            [self._after(turns[:-1], window) for window in own]
            for turns, own in zip(dialogues, self._cut([turns[-1] for turns in dialogues]), strict=True)
        ]

    def _cut(self, texts: Sequence[str]) -> list[list[Window]]:
        """Cut each text into windows that fit the encoder, by halving it at a space. No text is dropped."""
        return [
            [window] if len(window.tokens) <= self.limit else list(chain(*self._cut(_halves(text))))
            for text, window in zip(texts, self._whole(texts), strict=True)
        ]

    def _after(self, history: Sequence[str], window: Window) -> Window:
        """Put the earlier turns before a window's prompt: as many of their last tokens as there is room for."""
        tokenizer, earlier = self.tokenizer, []
        for turn in history:
            [own] = self._tokens([turn], [turn + (tokenizer.sep_token or "\n")], 0, add_special_tokens=False)
            earlier += own
        earlier = earlier[max(0, len(earlier) + len(window.tokens) - self.limit) :]
        start = int(window.tokens[0] in (tokenizer.cls_token_id, tokenizer.bos_token_id))
        mask = None if window.mask_position is None else window.mask_position + len(earlier)
        return Window([*window.tokens[:start], *earlier, *window.tokens[start:]], mask)

    def _whole(self, texts: Sequence[str]) -> list[Window]:
        before, after = self.settings.prompt.split(TEXT)
        start, end = (part.replace(MASK, self.tokenizer.mask_token or "") for part in (before, after))
        # A sentence that has its own full stop does not get the prompt's too.
        end_without_stop = end[1:] if end.startswith((".", "。")) else end
        prompts = [start + text + (end_without_stop if text.endswith(STOPS) else end) for text in texts]
        if not prompts:
            return []
        mask, windows = self.tokenizer.mask_token_id, []
        for tokens in self._tokens(texts, prompts, len(start)):
            # A transcript may itself spell the mask token: the prompt's is the outermost on its side.
            masks = [i for i, token in enumerate(tokens) if token == mask]
            windows.append(Window(tokens, masks[0] if MASK in before else masks[-1] if MASK in after else None))
        return windows

    def _tokens(self, texts: Sequence[str], prompts: list[str], start: int, **options: bool) -> list[list[int]]:
        """The tokens of prompts that each hold their text from the character `start` on."""
        erases = bool(self.settings.erase)
        encoded = self.tokenizer(prompts, return_attention_mask=False, return_offsets_mapping=erases, **options)
        if not erases:
            return list(encoded.input_ids)
        return [
            self._erased(text, tokens, np.array(spans).reshape(-1, 2) - start)
            for text, tokens, spans in zip(texts, encoded.input_ids, encoded.offset_mapping, strict=True)
        ]

    def _erased(self, text: str, tokens: list[int], spans: NDArray[np.intp]) -> list[int]:
        """`spans` are the tokens' characters in `text`. It seeds the draws, so a higher rate only adds to them."""
        is_own = (spans[:, 0] < np.minimum(spans[:, 1], len(text))) & (spans[:, 1] > 0)
        draws = np.random.default_rng(zlib.crc32(text.encode())).random(len(tokens))
        erased: list[int] = np.where(
            is_own & (draws < self.settings.erase), self.tokenizer.unk_token_id, tokens
        ).tolist()
        return erased

    def states(self, windows: Sequence[Window]) -> "Tensor":
        """(windows, steps, width), on the device. Only the steps that the poolings read are sure to be right."""
        if self.packing:
            poolings = self.settings.pooling
            read = [list(map(w.position, poolings)) for w in windows] if set(poolings) <= ONE_TOKEN else None
            return self.packing.states([window.tokens for window in windows], read)
        real = _real_tokens(windows)
        tokens = np.full(real.shape, self.tokenizer.pad_token_id or 0, dtype=np.int64)
        tokens[real] = list(chain.from_iterable(window.tokens for window in windows))
        return self.encoder.states(input_ids=tokens, attention_mask=real.astype(np.int64))

    def vectors(self, states: "Tensor", windows: Sequence[Window], pooling: str) -> "Tensor":
        """Each window's state at its `mask`, `first` or `last` token, or else its mean. This is done on the device."""
        from sentifuse.numerics.masking import masked_mean  # here, since it needs torch

        if pooling in ONE_TOKEN:
            return states[range(len(windows)), [window.position(pooling) for window in windows]]
        return masked_mean(states, states.new_tensor(_real_tokens(windows)), dim=1)

    def _window_views(self, windows: list[Window]) -> list[Views]:
        """Every token's state leaves the device only if a pooling needs it."""
        states, poolings = self.encoder.checked(partial(self.states, windows)), set(self.settings.pooling)
        views = {name: self.vectors(states, windows, name)[:, None].cpu().numpy() for name in poolings - EVERY_TOKEN}
        if poolings & EVERY_TOKEN:
            views["sequence"] = states.cpu().numpy()
        return [{name: x[n, : len(window.tokens)] for name, x in views.items()} for n, window in enumerate(windows)]

    def _row_views(self, windows: list[Window], parts: list[Views]) -> Views:
        views = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if "sequence" in views:
            views |= pool_steps(views.pop("sequence"), EVERY_TOKEN.intersection(self.settings.pooling))
        if len(windows) > 1:
            tokens = np.array([len(window.tokens) for window in windows], np.float32)
            weights = {"mean": tokens, "first": np.eye(len(tokens), dtype=np.float32)[0]}
            weights |= dict.fromkeys(("mask", "last"), np.ones_like(tokens))
            views |= {n: np.average(views[n], 0, weights[n], keepdims=True) for n in weights.keys() & views.keys()}
        return self.encoder.split(views)


def _real_tokens(windows: Sequence[Window]) -> NDArray[np.bool_]:
    lengths = np.array([len(window.tokens) for window in windows])
    return np.arange(lengths.max()) < lengths[:, None]


def _halves(text: str) -> list[str]:
    middle = len(text) // 2
    cut = space if (space := text.rfind(" ", middle // 2, middle)) > 0 else middle
    return [text[:cut], text[cut:].lstrip()]
