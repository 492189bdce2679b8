import numpy as np
import pytest
import torch

from sentifuse.device import computes_in_int8
from sentifuse.pipeline.transcribing import network
from sentifuse.pipeline.transcribing.word_times import timed_words
from tests.media import TINY_WHISPER, demo_speech, shared_words

TEXTS, SOUNDS = zip(*demo_speech("synthetic01", (2, 3)), strict=True)


def filled(sound, seconds):
    return np.pad(sound, (0, 16_000 * seconds - len(sound)))


def test_it_decodes_as_transformers_does_whatever_else_is_in_the_batch(monkeypatch):
    monkeypatch.setattr(network, "best_dtype", lambda *_: torch.float32)
    whisper = network.Whisper(TINY_WHISPER, None, try_int8=False)
    features = whisper.spectrogram(SOUNDS[0], sampling_rate=16_000, return_tensors="pt").input_features
    [theirs] = whisper.model.generate(features, task="transcribe", max_new_tokens=30).tolist()
    whole, short, cut = whisper([filled(SOUNDS[0], 30), *[filled(SOUNDS[1], 12)] * 2], [30, 30, 2])
    assert whole.tokens == [token for token in theirs if token < whisper.tokenizer.eos_token_id]
    [alone] = whisper([filled(SOUNDS[1], 12)], [30])
    assert (short.tokens, short.confidence) == (alone.tokens, pytest.approx(alone.confidence, abs=1e-4))
    assert (cut.tokens, cut.is_cut_off, short.is_cut_off) == (short.tokens[:2], True, False)


@pytest.mark.skipif(not computes_in_int8("cpu"), reason="this CPU has no fast int8")
def test_in_int8_it_hears_the_same_words():
    whisper = network.Whisper(TINY_WHISPER, "en", try_int8=True)
    assert whisper.model.proj_out.weight.numel() == 0
    for text, decoded in zip(TEXTS, whisper([filled(sound, 12) for sound in SOUNDS], [30, 30]), strict=True):
        assert shared_words(whisper.tokenizer.decode(decoded.tokens), text) > 0.7


def test_words_get_the_steps_that_their_tokens_attend_to_and_a_character_may_span_tokens():
    pieces = [b" Hel", b"lo", b".", " 好".encode()[:2], " 好".encode()[2:], "。".encode(), "对".encode()]
    attention = np.eye(len(pieces) + 1, dtype=np.float32).repeat(10, axis=1)
    words = timed_words(range(7), attention, 1.6, lambda own: b"".join(pieces[n] for n in own).decode(errors="replace"))
    assert [word.text for word in words] == [" Hello.", " 好。", "对"]
    np.testing.assert_allclose([word[1:3] for word in words], [(0, 0.4), (0.6, 1), (1.2, 1.4)], atol=1e-6)
