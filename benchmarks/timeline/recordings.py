"""Joining a corpus's clips into recordings, so that the true cuts are known."""

import csv
import random
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from sentifuse import read_labels
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.manifests.media import MediaFolder
from sentifuse.pipeline.media.decoding import read_audio, read_frames

RATE, FRAMES_A_SECOND, SIZE = 16_000, 25, (640, 360)
PAUSE_SECONDS = (0.3, 1.0)


def join_clips(corpus: Path, split: str, folder: Path) -> None:
    """Write a video for each dialogue of the split, and true.csv with every clip's times, transcript and label."""
    manifest, dialogues, rows = read_labels(corpus / "label.csv"), defaultdict(list), []
    clips, rng = MediaFolder(corpus).find_all(manifest), random.Random(0)
    for utterance in (u for u in manifest if u.split == split):
        dialogues[utterance.dialogue].append(utterance)
    folder.mkdir(parents=True)
    for name, utterances in dialogues.items():
        with av.open(folder / f"{name}.mp4", "w") as file:
            video = file.add_stream("libx264", FRAMES_A_SECOND, {"preset": "veryfast"}, width=SIZE[0], height=SIZE[1])
            audio, samples, frames = file.add_stream("aac", rate=RATE, layout="mono"), 0, 0
            for u in utterances:
                sound, images = read_audio([clips[u.id]], RATE), list(read_frames(clips[u.id], 10, SIZE[1]))
                start, end = samples / RATE, (samples + len(sound)) / RATE
                rows.append([f"{name}.mp4", start, end, u.text, u.label])
                sound = np.pad(sound, (0, round(RATE * rng.uniform(*PAUSE_SECONDS))))
                piece = av.AudioFrame.from_ndarray(sound[None], format="fltp", layout="mono")
                piece.sample_rate, piece.pts, piece.time_base = RATE, samples, Fraction(1, RATE)
                file.mux(audio.encode(piece))
                samples += len(sound)
                while (time := frames / FRAMES_A_SECOND) < samples / RATE:
                    image = images[min(len(images) - 1, int(len(images) * (time - start) / (end - start)))]
                    file.mux(video.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
                    frames += 1
            file.mux([*audio.encode(), *video.encode()])
    (folder / "true.csv").write_text(format_csv(["file", "start", "end", "text", "label"], rows), encoding="utf-8")


def repeat(recordings: list[Path], seconds: float, path: Path) -> None:
    """Copy the recordings into one file, again and again, until it is so long."""
    with av.open(path, "w") as file:
        with av.open(recordings[0]) as first:
            streams = [file.add_stream_from_template(stream) for stream in first.streams]
        offset = 0
        while offset < seconds:
            with av.open((recordings := [*recordings[1:], recordings[0]])[0]) as part:
                for packet in (packet for packet in part.demux() if packet.dts is not None):
                    shift = round(offset / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = streams[packet.stream.index]
                    file.mux(packet)
                offset += part.duration / av.time_base + 0.3


def read_rows(path: Path) -> list[dict]:
    with path.open(encoding="utf-8-sig") as file:
        return [row | {"start": float(row["start"]), "end": float(row["end"])} for row in csv.DictReader(file)]
