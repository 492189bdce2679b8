"""Cuts of recordings whose sound and picture tell the time, across containers and codecs."""

import av
import numpy as np
import pytest

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media.decoding import media_info, read_audio, read_frames
from sentifuse.pipeline.settings import Unreadable
from tests.media import tone, write_clip, write_recording

RATE = 16_000
SOUNDS = [
    *(("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("aac", "aac"), ("m4a", "aac")),
    *(("ogg", "libopus"), ("mkv", "aac"), ("webm", "libopus"), ("aiff", "pcm_s16be")),
]
FILMS = [
    *(("mp4", "aac", "libx264"), ("mov", "aac", "mpeg4"), ("mkv", "libopus", "libx264"), ("ts", "aac", "libx264")),
    *(("mpg", "ac3", "mpeg2video"), ("mpg", "mp2", "mpeg1video"), ("avi", "libmp3lame", "mpeg4")),
]


def time_heard(samples, at):
    """The clock's reading around this many seconds into the samples."""
    part = samples[round((at - 0.1) * RATE) : round((at + 0.1) * RATE)]
    spectrum = np.abs(np.fft.rfft(part * np.hanning(len(part)), 8 * RATE))
    return (spectrum.argmax() / 8 - 200) / 100


@pytest.mark.parametrize("form", SOUNDS + FILMS, ids="-".join)
def test_a_cut_holds_what_was_recorded_at_its_times(tmp_path, form):
    suffix, codec, video = (*form, None)[:3]
    path = write_recording(tmp_path / f"a.{suffix}", codec, video=video)
    found = media_info(path)
    assert (found.gaps, found.tracks, found.mute) == (False, False, False)  # so nothing healthy is encoded again
    for start, end in ((0.3, 1.5), (2, 3), (12.345, 15), (18.5, 19.7)):
        samples = read_audio([Clip(path, start, end)], RATE)
        assert len(samples) == pytest.approx((end - start) * RATE, abs=2)
        assert time_heard(samples, 0.5) == pytest.approx(start + 0.5, abs=0.09)
        if video:
            assert next(read_frames(Clip(path, start, end), 1, 32)).mean() / 10 == pytest.approx(start, abs=0.3)


@pytest.mark.parametrize("form", [("mp4", "aac"), ("mkv", "libopus"), ("ts", "aac")], ids="-".join)
def test_sound_after_a_gap_keeps_its_time(tmp_path, form):
    path = write_recording(tmp_path / f"a.{form[0]}", form[1], gap=(5, 8))
    assert media_info(path).gaps
    for start, end in ((None, None), (4, 10), (6, 10), (8.6, 12.6)):
        samples = read_audio([Clip(path, start, end)], RATE)
        assert time_heard(samples, 9.5 - (start or 0)) == pytest.approx(9.5, abs=0.09)
    into_the_gap = read_audio([Clip(path, 4, 7)], RATE)
    assert (len(into_the_gap), into_the_gap[-RATE:].any()) == (3 * RATE, False)


def test_tracks_are_mixed_or_chosen_as_channels_are(tmp_path):
    path = write_recording(tmp_path / "a.mp4", "aac", seconds=3, tracks=2)
    mixed, first, second = (read_audio([Clip(path, 1.5, 2.5, channel)], RATE) for channel in range(3))
    np.testing.assert_allclose(mixed, (first + second) / 2, atol=1e-6)
    assert [time_heard(first, 0.5), time_heard(second, 0.5)] == pytest.approx([2, 3], abs=0.05)


@pytest.mark.parametrize("second_rate", [16_000, 44_100])
def test_two_files_that_were_joined_are_heard_whole(tmp_path, second_rate):
    parts = [write_clip(tmp_path / f"{rate}.mp3", tone(1, rate=rate), rate=rate) for rate in (16_000, second_rate)]
    (path := tmp_path / "joined.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert len(read_audio([Clip(path)], RATE)) / RATE == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("share", [0.02, 0.9])
def test_bad_packets_are_passed_over_unless_most_are_bad(tmp_path, share):
    whole, rng = write_recording(tmp_path / "a.mkv", "aac", seconds=5), np.random.default_rng(0)
    with av.open(str(whole)) as file:
        packets = [bytes(packet) for packet in file.demux() if packet.size][5:]
    content = whole.read_bytes()
    for packet in (packet for packet in packets if rng.random() < share):
        content = content.replace(packet, b"\x40" + b"\xff" * (len(packet) - 1))
    whole.write_bytes(content)
    if share < 0.5:
        assert time_heard(read_audio([Clip(whole)], RATE), 4.5) == pytest.approx(4.5, abs=0.09)
    else:
        with pytest.raises(Unreadable, match="most of it is damaged"):
            read_audio([Clip(whole)], RATE)


def test_a_guessed_duration_is_not_trusted(tmp_path):
    loud = np.random.default_rng(0).uniform(-0.5, 0.5, 10 * RATE).astype(np.float32)
    path = write_clip(tmp_path / "a.aac", np.concatenate([loud, np.zeros(40 * RATE, np.float32), tone(2)]))
    assert media_info(path).seconds < 45
    assert read_audio([Clip(path, 50.5, 51.5)], RATE).std() == pytest.approx(tone(1).std(), abs=0.02)


def test_video_with_a_colour_tag_that_cannot_be_converted_is_read(tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("libx264", rate=4, width=32, height=32, options={"colorspace": "ycgco"})
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), 99, np.uint8))), *stream.encode()])
    with av.open(str(path)) as file:
        assert next(file.decode(video=0)).colorspace == 8
    assert next(read_frames(Clip(path), 1, 32)).mean() == pytest.approx(99, abs=3)
