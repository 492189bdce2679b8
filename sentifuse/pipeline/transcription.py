"""Transcripts from Whisper."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers

from sentifuse.cache.shards import Array
from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.decoding import read_audio
from sentifuse.pipeline.encoder import best_dtype, pretrained
from sentifuse.pipeline.settings import SpeechSettings, Unreadable

SILENT_BELOW = 1e-3  # -60 dB at the peak. Whisper makes up words for silence


class Transcriber:
    def __init__(self, model: str, language: str | None = None) -> None:
        """With no language, Whisper tells it for each clip."""
        settings = SpeechSettings(model=model)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.processor = pretrained(transformers.WhisperProcessor.from_pretrained, settings)
        load = transformers.AutoModelForSpeechSeq2Seq.from_pretrained
        self.model = pretrained(load, settings, dtype=best_dtype(device, "fast")).to(device)
        self.rate = self.processor.feature_extractor.sampling_rate
        known = getattr(self.model.generation_config, "lang_to_id", None) or {}
        if language and known and f"<|{language}|>" not in known:
            raise SentifuseError(f"{model} knows no language '{language}'. Give a code such as en, de or zh.")
        self.options = {"task": "transcribe", "language": language} if known else {}  # else it knows only English

    def read(self, clip: Clip) -> Array:
        waveform = read_audio([clip], self.rate)
        if np.ptp(waveform) < 2 * SILENT_BELOW:
            raise Unreadable("it is silent")
        return waveform

    def __call__(self, waveforms: Sequence[Array]) -> list[str]:
        """A clip of over 30 s is transcribed whole, window after window."""
        limit = self.processor.feature_extractor.n_samples
        short = [waveform for waveform in waveforms if len(waveform) <= limit]
        texts = iter(self._generate(short, long=False) if short else [])
        return [next(texts) if len(wave) <= limit else self._generate([wave], long=True)[0] for wave in waveforms]

    @torch.inference_mode()
    def _generate(self, waveforms: list[Array], long: bool) -> list[str]:
        whole = {"truncation": False, "padding": "longest"} if long else {}
        inputs = self.processor(
            waveforms, sampling_rate=self.rate, return_tensors="pt", return_attention_mask=True, **whole
        ).to(self.model.device, self.model.dtype)
        # Nobody says so many tokens a second. The limit ends a loop of repeated words early.
        most = {} if long else {"max_new_tokens": min(440, 24 + 14 * max(map(len, waveforms)) // self.rate)}
        tokens = self.model.generate(**inputs, return_timestamps=long, **most, **self.options)
        return [" ".join(text.split()) for text in self.processor.batch_decode(tokens, skip_special_tokens=True)]
