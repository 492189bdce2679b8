"""The inputs that int8 is calibrated and checked on. They are fixed, so that no corpus leaves a mark on an encoder."""

import numpy as np

from sentifuse.cache.shards import Array

SYLLABLE_SECONDS, SYLLABLES = 0.2, 7
PITCHES = (90, 110, 130, 170, 210, 260, 320)  # Hz, one for each voice

TEXTS = (
    "Oh no.",
    "Really?!",
    "Yeah, sure, why not",
    "I can't believe you told her about it!",
    "The meeting has been moved to Thursday at 3:30.",
    "Um, it was, you know, kind of okay I guess",
    "Thank you so much, this is the best present ever!",
    "Get out of my kitchen. Now.",
    "I miss him, and the house feels empty.",
    "Wait, did you hear that noise downstairs?",
    "the plot drags and the acting is wooden but the music almost saves it",
    "Our second quarter shows that customers prefer the cheaper plan, so we will keep it for another year.",
    "THAT SMELLS AWFUL",
    "今天真是太开心了",
    "你怎么又迟到了？",
    "Das hätte ich nie erwartet.",
    "¡Qué miedo, no quiero entrar!",
)


def sounds(sample_rate: int) -> list[Array]:
    """Babble in several voices, each at its own level and over its own noise: vowels, hisses and pauses."""
    rng, samples = np.random.default_rng(0), int(SYLLABLE_SECONDS * sample_rate)
    frequencies = np.fft.rfftfreq(samples, 1 / sample_rate)

    def syllable(pitch: float) -> Array:
        phase = np.cumsum(pitch * np.linspace(rng.uniform(0.8, 1.25), rng.uniform(0.8, 1.25), samples)) / sample_rate
        kind = rng.choice(["vowel", "hiss", "pause"], p=[0.6, 0.2, 0.2])
        source = phase % 1 - 0.5 if kind == "vowel" else rng.normal(0, 0.05 * (kind == "hiss"), samples)
        formants = rng.uniform([300, 900, 2300], [800, 2200, 3200]) * (1 if kind == "vowel" else 2)
        resonance = sum(1 / (1 + ((frequencies - formant) / (formant / 10)) ** 2) for formant in formants)
        return np.asarray(np.fft.irfft(np.fft.rfft(source) * resonance, samples) * np.hanning(samples), np.float32)

    voices = (np.concatenate([syllable(pitch) for _ in range(SYLLABLES)]) for pitch in PITCHES)
    noisy = (voice + rng.normal(0, 10 ** rng.uniform(-4, -2), len(voice)) for voice in voices)
    return [(voice * 10 ** rng.uniform(-1.5, 0.3)).astype(np.float32) for voice in noisy]
