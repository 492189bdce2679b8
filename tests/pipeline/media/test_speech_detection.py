import numpy as np
import pytest

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media import speech_detection
from sentifuse.pipeline.media.speech_detection import FRAME_SECONDS, find_speech
from sentifuse.pipeline.settings import Unreadable
from tests.media import demo_speech, face_image, joined, tone, write_clip

SOUNDS = [sound for _, sound in demo_speech("synthetic01", (2, 3, 4, 5))]
TALK, TIMES = joined(SOUNDS, 1)
# Two people who take turns.
FIRST, SECOND = (joined([sound * (n % 2 == own) for n, sound in enumerate(SOUNDS)], 1)[0] for own in (0, 1))


def assert_holds(stretches, times):
    assert len(stretches) == len(times)
    for found, (start, end) in zip(stretches, times, strict=True):
        assert start - 0.35 < found.start < start + 0.02 and end - 0.02 < found.end < end + 0.45


@pytest.mark.parametrize("name", ["a.wav", "a.mp4"])
def test_the_speech_is_found_a_block_at_a_time_and_hum_and_hiss_are_not(tmp_path, monkeypatch, name):
    others = np.concatenate([tone(3, 50), np.random.default_rng(0).normal(0, 0.03, 48_000)], dtype="f")
    path = write_clip(tmp_path / name, np.concatenate([others, TALK]))
    times = np.array(TIMES) + len(others) / 16_000
    read, lengths = speech_detection.read_audio, []
    monkeypatch.setattr(speech_detection, "BLOCK_SECONDS", 200 * FRAME_SECONDS)
    monkeypatch.setattr(speech_detection, "read_audio", lambda *a: lengths.append(len(x := read(*a))) or x)
    assert_holds(find_speech(Clip(path)), times)
    assert max(lengths) <= 200 * 512
    assert_holds(find_speech(Clip(path, times[1][0] - 0.5, times[2][1] + 0.5)), times[1:3])


@pytest.mark.parametrize(("bleed", "gain"), [(0, 1), (0.15, 1), (0.1, 0.15)])
def test_each_speaker_keeps_to_their_channel_though_the_microphones_hear_each_other(tmp_path, bleed, gain):
    path = write_clip(tmp_path / "a.wav", np.stack([FIRST + bleed * SECOND, gain * (SECOND + bleed * FIRST)]))
    assert_holds(stretches := find_speech(Clip(path)), TIMES)
    assert [one.channel for one in stretches] == [1, 2, 1, 2]
    assert {one.channel for one in find_speech(Clip(path), by_channel=False)} == {0}


@pytest.mark.parametrize("right", [TALK, 0.2 * TALK, 0 * TALK, 0.7 * FIRST + 1.3 * SECOND])
def test_plain_stereo_has_no_speakers(tmp_path, right):
    stretches = find_speech(Clip(write_clip(tmp_path / "a.wav", np.stack([TALK, right]))))
    assert_holds(stretches, TIMES)
    assert {one.channel for one in stretches} == {0}


def test_two_who_speak_at_once_are_both_heard(tmp_path):
    both = np.stack([np.concatenate([own, other]) for own, other in ((FIRST, TALK), (SECOND, np.roll(TALK, 2000)))])
    late = [one for one in find_speech(Clip(write_clip(tmp_path / "a.wav", both))) if one.start > len(TALK) / 16_000]
    assert sorted(one.channel for one in late) == [1] * 4 + [2] * 4


def test_a_file_with_no_sound_says_so(tmp_path):
    with pytest.raises(Unreadable, match="no audio track"):
        find_speech(Clip(write_clip(tmp_path / "a.mp4", frames=[face_image()] * 2)))
