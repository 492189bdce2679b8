import av
import numpy as np
import pytest

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media import decoding
from sentifuse.pipeline.media.decoding import read_audio, read_frames, tracks_of
from sentifuse.pipeline.settings import Unreadable
from tests.media import FACE_CLIP, face_image, tone, write_clip


def test_any_rate_is_resampled_and_channels_are_averaged(tmp_path):
    left = tone(1, rate=44_100)
    path = write_clip(tmp_path / "a.wav", np.stack([left, np.zeros_like(left)]), rate=44_100)
    np.testing.assert_allclose(read_audio([Clip(path)], 16_000)[100:-100], tone(1)[100:-100] / 2, atol=2e-3)


def test_frames_are_taken_by_time_and_scaled_down(tmp_path):
    path = write_clip(tmp_path / "a.mp4", frames=[np.full((64, 96, 3), 10 * i, np.uint8) for i in range(20)], fps=10)
    frames = list(read_frames(Clip(path), rate=2, max_side=32))
    assert [frame.shape for frame in frames] == [(32, 48, 3)] * 4
    assert [frame.mean() for frame in frames] == pytest.approx([0, 50, 100, 150], abs=3)


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_phone_video_comes_out_upright(tmp_path, quarters):
    path = write_clip(tmp_path / "a.mp4", frames=[np.rot90(face_image(), -quarters)], rotation=90 * quarters)
    assert np.abs(next(read_frames(Clip(path), 1, 480)).astype(int) - face_image()).mean() < 4


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "the file is empty"),
        (b"not a clip", "can't be decoded"),
        (FACE_CLIP.read_bytes()[:3000], "can't be decoded"),
    ],
    ids=["empty", "text", "cut"],
)
def test_a_broken_file_has_a_reason(tmp_path, content, reason):
    (path := tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(Unreadable, match=reason):
        read_audio([Clip(path)], 16_000)
    with pytest.raises(Unreadable, match=reason):
        list(read_frames(Clip(path), 1, 480))


def test_half_a_download_is_not_taken_for_the_whole_clip(tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(str(FACE_CLIP)) as source, av.open(str(path), "w", options={"movflags": "faststart"}) as copy:
        streams = {stream: copy.add_stream_from_template(stream) for stream in source.streams}
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream]
                copy.mux(packet)
    whole = path.read_bytes()
    for share in (0.5, 0.6, 0.7):
        path.write_bytes(whole[: int(len(whole) * share)])
        with pytest.raises(Unreadable):
            read_audio([Clip(path)], 16_000)
        with pytest.raises(Unreadable):
            list(read_frames(Clip(path), 2, 480))


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = write_clip(tmp_path / "a.wav", tone(1))
    sound = read_audio([Clip(path)], 16_000)
    before, after = path.read_bytes().split(b"Lavf")  # the writer's name
    path.write_bytes(before + "café".encode("latin-1") + after)
    np.testing.assert_array_equal(read_audio([Clip(path)], 16_000), sound)


def test_an_absent_track_has_a_reason(tmp_path):
    sound, film = write_clip(tmp_path / "a.wav", tone(1)), write_clip(tmp_path / "a.mp4", frames=[face_image()])
    assert [tracks_of(path) for path in (sound, film, FACE_CLIP)] == [{"audio"}, {"video"}, {"audio", "video"}]
    with pytest.raises(Unreadable, match="no audio track"):
        read_audio([Clip(film)], 16_000)
    with pytest.raises(Unreadable, match="no video track"):
        list(read_frames(Clip(sound), 1, 480))


def test_a_playlist_posing_as_a_clip_reads_no_other_file(tmp_path):
    write_clip(tmp_path / "other.wav", tone(1))
    (path := tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(Unreadable):
        read_audio([Clip(path)], 16_000)


def test_a_clip_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_SECONDS", 1)
    with pytest.raises(Unreadable, match="longer than"):
        read_audio([Clip(write_clip(tmp_path / "a.wav", tone(2)))], 16_000)


def chirp(seconds, rate):
    """No two stretches of it are alike."""
    time = np.arange(int(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * (100 + 10 * time) * time)).astype(np.float32)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a", ".mkv", ".ogg"])
def test_a_stretch_of_a_recording_is_the_sound_at_those_times(tmp_path, suffix):
    path = write_clip(tmp_path / f"a{suffix}", chirp(20, 48_000), rate=48_000)
    whole = read_audio([Clip(path)], 16_000)
    for start, end in ((0, 0.5), (0.7, 2), (12.345, 15), (19, 19.9)):
        part, at = read_audio([Clip(path, start, end)], 16_000), round(16_000 * start)
        assert len(part) == round(16_000 * (end - start))
        nearby = range(max(0, at - 400), at + 400)  # 25 ms: a codec's priming is dropped by some containers only
        assert max(np.corrcoef(part, whole[i : i + len(part)])[0, 1] for i in nearby) > 0.99


def test_a_stretch_of_a_film_is_the_frames_at_those_times(tmp_path):
    path = write_clip(tmp_path / "a.mp4", frames=[np.full((32, 32, 3), 2 * i, np.uint8) for i in range(100)], fps=10)
    assert [f.mean() for f in read_frames(Clip(path, 6, 7.4), 2, 32)] == pytest.approx([120, 130, 140], abs=2)


def test_a_recording_may_pass_the_limit_and_a_cut_is_clamped_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_SECONDS", 3)
    path = write_clip(tmp_path / "a.wav", tone(6))
    assert [len(read_audio([Clip(path, *times)], 16_000)) for times in ((5, 7.5), (-0.4, 1))] == [16_000] * 2
    with pytest.raises(Unreadable, match="no stretch"):
        read_audio([Clip(path, 2, 2)], 16_000)
    with pytest.raises(Unreadable, match=r"over after 6\.0 s"):
        read_audio([Clip(path, 6.5, 7.5)], 16_000)


def test_a_chosen_channel_is_heard_alone(tmp_path):
    path = write_clip(tmp_path / "a.wav", np.stack([tone(1), tone(1, 330)]))
    np.testing.assert_allclose(read_audio([Clip(path, channel=2)], 16_000), tone(1, 330), atol=1e-4)
    with pytest.raises(Unreadable, match="no channel 3, only 2"):
        read_audio([Clip(path, channel=3)], 16_000)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize(("rate", "start"), [(2, None), (7, None), (3, 1.5)])
def test_passing_over_frames_leaves_those_that_are_sampled_as_they_are(tmp_path, suffix, rate, start):
    path = write_clip(tmp_path / f"a{suffix}", frames=[np.roll(face_image(), n, axis=1) for n in range(75)], fps=25)
    with av.open(str(path)) as file:
        assert file.streams.video[0].codec_context.has_b_frames
    clip = Clip(path, start, start and 2.9)
    every = list(read_frames(clip, 25, 480))
    expected = [image for n, image in enumerate(every) if n * rate // 25 > (n - 1) * rate // 25]
    np.testing.assert_array_equal(list(read_frames(clip, rate, 480)), expected)
