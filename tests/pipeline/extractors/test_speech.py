from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.fixes import FIXES
from tests.media import FACE_CLIP, save_tiny_speech, tone

WAVES = [np.random.default_rng(n).normal(0, 0.1, n).astype(np.float32) for n in (9_000, 30_000, 4_000, 17_001)]


def check_against_one_clip_at_a_time(model, layers):
    encoder = SpeechSettings(model=model, layers=layers, pooling=("sequence",), rate=100, precision="exact").load()
    plain = transformers.AutoModel.from_pretrained(model)
    preprocess = transformers.AutoFeatureExtractor.from_pretrained(model)
    for wave, views in zip(WAVES, encoder.encode(WAVES), strict=True):
        with torch.no_grad():
            output = plain(**preprocess(wave, sampling_rate=16_000, return_tensors="pt"), output_hidden_states=True)
        states = torch.cat([*output.hidden_states[:-1], output.last_hidden_state])
        np.testing.assert_allclose(views["sequence"], states[list(layers)].mean(dim=0), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("layers", [(1, 2), (-1,)])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("data2vec-audio", {}),
        ("wav2vec2", {}),
        ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
        ("hubert", {}),
        ("wavlm", {}),
        ("unispeech", {}),
    ],
)
def test_a_clips_features_do_not_depend_on_its_batch(tmp_path, family, options, layers):
    check_against_one_clip_at_a_time(save_tiny_speech(tmp_path, family, **options), layers)


def test_the_same_with_pretrained_wav2vec2():
    check_against_one_clip_at_a_time("facebook/wav2vec2-base-960h", (1, 2, 3))


def test_whisper_gives_steps_for_the_clip_and_not_for_its_filling():
    encoder = SpeechSettings(model="openai/whisper-tiny", layers=(2,), pooling=("sequence",), rate=100).load()
    assert encoder.encode([tone(2)])[0]["sequence"].shape == (100, 384)


def test_a_wide_whisper_is_never_rounded_and_its_rounded_rows_are_encoded_again(monkeypatch):
    monkeypatch.setattr("sentifuse.pipeline.encoders.speech.WIDE_WHISPER", 384)
    monkeypatch.setattr("sentifuse.pipeline.encoders.encoder.computes_in_bf16", lambda _: True)
    fast = SpeechSettings(model="openai/whisper-tiny", layers=(2,), trim=True)
    exact = replace(fast, precision="exact").load().encode(WAVES)
    for size in (1, 10**9):
        np.testing.assert_equal(fast.for_job(size).load().encode(WAVES), exact)
    medium = replace(fast, model="openai/whisper-medium")
    changed = [
        any(fix.can_change(s, None) for fix in FIXES) for s in (fast, medium, replace(medium, precision="exact"))
    ]
    assert changed == [False, True, False]


def test_very_short_silent_and_long_clips(tmp_path):
    encoder = SpeechSettings(model=save_tiny_speech(tmp_path, "data2vec-audio"), pooling=("sequence", "std")).load()
    rows = encoder.encode([tone(0.001), np.zeros(16_000, dtype=np.float32), tone(50), encoder.read([Clip(FACE_CLIP)])])
    assert [len(views["sequence"]) for views in rows[:3]] == [1, 5, 250]
    assert all(np.isfinite(values).all() for views in rows for values in views.values())


def test_trimmed_whisper_hears_what_it_does_in_a_window_of_that_length():
    settings = SpeechSettings(model="openai/whisper-tiny", layers=(2,), pooling=("sequence",), rate=100, trim=True)
    encoder = replace(settings, precision="exact").load()
    plain = transformers.AutoModel.from_pretrained(settings.model).encoder
    plain.config.max_source_positions = 50
    plain.embed_positions = torch.nn.Embedding.from_pretrained(plain.embed_positions.weight[:50])
    with torch.no_grad():
        mel = encoder.encoder.preprocess(tone(1), sampling_rate=16_000, max_length=16_000, return_tensors="pt")
        expected = plain(**mel, output_hidden_states=True).hidden_states[2][0]
    rows = encoder.encode([tone(0.3), tone(1), tone(2.01)])
    assert [len(views["sequence"]) for views in rows] == [15, 50, 101]
    np.testing.assert_allclose(rows[1]["sequence"], expected, atol=1e-4)
