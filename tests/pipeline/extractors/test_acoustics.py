import numpy as np
import pytest

from sentifuse.pipeline.extractors.acoustics import AcousticSettings
from tests.media import tone


def mean_of(measure, wave):
    return AcousticSettings(measures=(measure,), pooling=("mean",)).load().encode([wave])[0]["mean"][0]


@pytest.mark.parametrize(("hertz", "semitones"), [(110, 24), (220, 36), (440, 48)])
def test_the_pitch_of_a_tone(hertz, semitones):
    assert mean_of("pitch", tone(2, hertz)) == pytest.approx([semitones, 1], abs=0.1)


def test_noise_is_unvoiced():
    assert mean_of("pitch", np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32))[1] == 0


def test_energy_and_spectral_shape_of_a_tone():
    assert mean_of("energy", tone(4))[0] == pytest.approx(20 * np.log10(0.3 / np.sqrt(2)), abs=0.1)
    centroid, *_, crossings = mean_of("spectral", tone(4, 1000))
    assert (centroid, crossings) == pytest.approx((1000, 2 * 1000 / 16_000), rel=0.05)


@pytest.mark.parametrize(
    ("wave", "steps"), [(np.zeros(16_000, dtype=np.float32), 5), (tone(0.001), 1), (tone(130), 650)]
)
def test_silent_short_and_long_clips_give_finite_values(wave, steps):
    [views] = AcousticSettings(pooling=("mean", "std", "sequence")).load().encode([wave])
    assert views["sequence"].shape == (steps, 20 + 2 + 1 + 5)
    assert all(np.isfinite(values).all() for values in views.values())
