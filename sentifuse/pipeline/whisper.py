"""Transcripts from Whisper."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import transformers

from sentifuse.cache.shards import Array
from sentifuse.device import BatchSize, default_device
from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import Clip
from sentifuse.numerics.batching import map_by_length
from sentifuse.pipeline.encoders.encoder import best_dtype, load_pretrained
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.media.decoding import read_audio
from sentifuse.pipeline.settings import Unreadable

CLIPS_PER_BATCH = {"cpu": 16, "gpu": 64}
SILENT_BELOW = 1e-3  # -60 dB at the peak
SPEECH = {"threshold": 0.3, "min_speech_duration_ms": 100}  # below the detector's own, so that a quiet "no" counts
# Telugu takes some 50 tokens a second, and English 4. The limit ends a loop of repeated words early.
TOKENS_A_SECOND, MOST_TOKENS = 100, 440
SHORTEST_SECONDS = 4  # of a clip that is halved. In less, only such a loop reaches the limit


class Transcriber:
    def __init__(self, model: str, language: str | None = None) -> None:
        """Load the model. If no `language` is given, Whisper detects it for each clip."""
        settings = SpeechSettings(model=model)
        device = default_device()
        self.processor = load_pretrained(transformers.WhisperProcessor.from_pretrained, settings)
        load = transformers.AutoModelForSpeechSeq2Seq.from_pretrained
        self.model = load_pretrained(load, settings, dtype=best_dtype(device, "fast")).to(device)
        self.clips = BatchSize(device, **CLIPS_PER_BATCH)
        self.rate = self.processor.feature_extractor.sampling_rate
        known = getattr(self.model.generation_config, "lang_to_id", None) or {}
        if language and known and f"<|{language}|>" not in known:
            raise SentifuseError(f"{model} knows no language '{language}'. Give a code such as en, de or zh.")
        self.options = {"task": "transcribe", "language": language} if known else {}  # else it knows only English
        threads = torch.get_num_threads()
        import silero_vad  # here, since importing it sets torch to one thread

        torch.set_num_threads(threads)
        self._find_speech = partial(
            silero_vad.get_speech_timestamps, model=silero_vad.load_silero_vad(onnx=True), **SPEECH
        )

    def read(self, clip: Clip) -> Array:
        """Decode a clip. Silence and noise are refused, since Whisper makes up words for them."""
        waveform = read_audio([clip], self.rate)
        if np.ptp(waveform) < 2 * SILENT_BELOW:
            raise Unreadable("it is silent")
        if not self._has_speech(waveform):
            raise Unreadable("no speech was heard")
        return waveform

    def __call__(self, waveforms: Sequence[Array]) -> list[str | None]:
        """Transcribe the waveforms. The result is None where Whisper falls into repeating itself.

        A clip is halved at a pause until each part fits Whisper's limits of 30 s and 448 tokens.
        """
        fitting = [n for n, wave in enumerate(waveforms) if len(wave) <= self.processor.feature_extractor.n_samples]
        [generated] = self.clips.run(
            partial(map_by_length, self._generate, [[waveforms[n] for n in fitting]], lambda _: 1)
        )
        texts = dict(zip(fitting, generated, strict=True))
        whole: list[str | None] = []
        for number, waveform in enumerate(waveforms):
            text, is_cut_off = texts.get(number, ("", True))
            if not is_cut_off:
                whole.append(text)
            elif len(waveform) > SHORTEST_SECONDS * self.rate:
                parts = self(list(filter(self._has_speech, self._halves(waveform))))
                whole.append(None if None in parts else " ".join(filter(None, parts)))
            else:
                whole.append(None)
        return whole

    def _has_speech(self, waveform: Array) -> bool:
        at_full_level = waveform / max(np.abs(waveform).max(), SILENT_BELOW)
        return bool(self._find_speech(torch.from_numpy(at_full_level), sampling_rate=self.rate))

    def _halves(self, waveform: Array) -> list[Array]:
        """Cut the waveform in two at the quietest tenth of a second in its middle half."""
        size, start = self.rate // 10, len(waveform) // 4
        middle = waveform[start : start + 2 * start // size * size].reshape(-1, size)
        cut = start + size * int(middle.var(axis=1).argmin()) + size // 2
        return [waveform[:cut], waveform[cut:]]

    @torch.inference_mode()
    def _generate(self, waveforms: list[Array]) -> list[tuple[str, bool]]:
        """Return each waveform's text, and whether it reached the token limit."""
        inputs = self.processor(waveforms, sampling_rate=self.rate, return_tensors="pt", return_attention_mask=True)
        most = min(MOST_TOKENS, 24 + TOKENS_A_SECOND * max(map(len, waveforms)) // self.rate)
        tokens = self.model.generate(
            **inputs.to(self.model.device, self.model.dtype), max_new_tokens=most, **self.options
        )
        counts = (tokens < self.processor.tokenizer.eos_token_id).sum(dim=1).tolist()  # all special tokens come after
        texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return [(" ".join(text.split()), count >= most - 1) for text, count in zip(texts, counts, strict=True)]
