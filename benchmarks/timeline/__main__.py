"""python -m benchmarks.timeline FOLDER --clips CLIPS --run RUN [--music FOLDER] [--only PART...]

CLIPS is a folder with label.csv and Raw, and RUN was trained on it. The rival needs `pip install '.[rivals]'`.
"""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.timeline.browser import time_page, write_page
from benchmarks.timeline.recordings import RATE, join_clips, read_rows, repeat
from benchmarks.timing import whole_process
from sentifuse import Predictor, read_labels
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.manifests.media import Clip, MediaFolder
from sentifuse.pipeline.media.decoding import describe, read_audio
from sentifuse.pipeline.settings import WHISPER
from sentifuse.pipeline.transcribing.segments import segment_recording

FILLERS = {"um", "uh", "umm", "uhh"}  # which Whisper leaves out
SINGLE_CLIPS = 24
FRAME_SECONDS, LOUD_DECIBELS = 0.05, 25


def word_errors(truth: list[str], heard: list[str]) -> str:
    import jiwer

    def plain(text: str) -> str:
        return " ".join(w for w in re.sub(r"[^\w ]", "", text.lower().replace("-", " ")).split() if w not in FILLERS)

    return f"{jiwer.wer(list(map(plain, truth)), list(map(plain, heard))):.1%} word errors"


def overlaps(true: list[dict], found: list[dict]) -> np.ndarray:
    """In seconds, (true, found)."""
    return np.array(
        [
            [(a["file"] == b["file"]) * max(0, min(a["end"], b["end"]) - max(a["start"], b["start"])) for b in found]
            for a in true
        ]
    )


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.folder, self.run = options, options.folder.resolve(), options.run.resolve()
        if not (own := self.folder / options.split).exists():
            join_clips(options.clips, options.split, own)
        self.true, self.recordings = read_rows(own / "true.csv"), sorted(own.glob("*.mp4"))
        self.seconds = sum(describe(path)[0] for path in self.recordings)

    def segment(self) -> None:
        (table := self.folder / "segments.csv").unlink(missing_ok=True)
        ours = whole_process(
            self.folder, "sentifuse", "segment", self.options.split, "--output", table, "--language=en"
        )
        found = read_rows(table)
        covered = overlaps(self.true, found).sum() / sum(row["end"] - row["start"] for row in self.true)
        print(f"{len(found)} segments cover {covered:.1%} of {len(self.true)} clips' time, in {self.seconds:.0f} s")
        loud = [frame for row in self.true for frame in self._loud_frames(row)]
        print(f"and {overlaps(loud, found).sum() / len(loud) / FRAME_SECONDS:.1%} of their loud frames")
        print(f"segment: {ours.seconds:.0f} s, {word_errors(self._by_file(self.true), self._by_file(found))}")

    def segment_rival(self) -> None:
        self._rival(self.recordings, self._by_file(self.true))

    def clips(self) -> None:
        utterances = [u for u in read_labels(self.options.clips / "label.csv") if u.split == self.options.split]
        utterances = [utterances[n] for n in np.linspace(0, len(utterances) - 1, SINGLE_CLIPS).astype(int)]
        paths = [clip.path.resolve() for clip in MediaFolder(self.options.clips).find_all(utterances).values()]
        (table := self.folder / "clips.csv").write_text(format_csv(["file", "label"], [[path, 0] for path in paths]))
        ours = whole_process(self.folder, "sentifuse", "transcribe", table, "--language=en")
        heard = {u.media: u.text for u in read_labels(table, split_seed=0)}
        truth = [u.text for u in utterances]
        print(f"{len(paths)} clips: {ours.seconds:.0f} s, {word_errors(truth, [heard[str(path)] for path in paths])}")
        self._rival(paths, truth)

    def no_speech(self) -> None:
        from scipy.io import wavfile

        time, rng = np.arange(30 * RATE) / RATE, np.random.default_rng(0)
        sounds = {"silence": 0 * time, "hiss": rng.normal(0, 0.02, len(time))}
        sounds["hum"] = sum(0.1 / n * np.sin(2 * np.pi * 50 * n * time) for n in range(1, 8))
        for path in sorted(self.options.music.iterdir()) if self.options.music else ():
            sounds[path.name] = read_audio([Clip(path)], RATE)
        first, second = (np.pad(self._sound(row), RATE // 2) for row in self.true[:2])
        for name, sound in sounds.items():
            wavfile.write(path := self.folder / "between.wav", RATE, np.hstack([first, sound, second], dtype="f"))
            inner = [{"file": "", "start": len(first) / RATE, "end": (len(first) + len(sound)) / RATE}]
            found = segment_recording(Clip(path), WHISPER, "en")
            taken = overlaps(inner, [one._asdict() | {"file": ""} for one in found]).sum()
            print(f"{name}: {taken:.1f} of {len(sound) / RATE:.0f} s are taken for speech")

    def page(self) -> None:
        found, seconds = [], 0.0
        for path in self.recordings:
            done = whole_process(
                self.folder, "sentifuse", "predict", self.run, path, "--json", f"--html={path.stem}.html"
            )
            found += [row | {"file": path.name} for row in json.loads(re.search(r"^\[.*", done.output, re.M)[0])]
            print(f"{path.name}: {describe(path)[0]:.0f} s to a page in {done.seconds:.0f} s")
            seconds += done.seconds
        shared, labels = overlaps(self.true, found), [float(row["label"]) for row in self.true]
        # A clip that no segment overlaps counts as neutral.
        by_time = shared @ [row["prediction"] for row in found] / np.maximum(shared.sum(axis=1), 1e-9)
        given = [result.prediction for result in Predictor(self.run)(self.recordings[0].with_name("true.csv"))]
        timeline, best = (np.corrcoef(labels, values)[0, 1] for values in (by_time, given))
        print(f"{self.seconds / seconds:.2f} times real time; r {timeline:.3f}, and {best:.3f} from the true cuts")

    def hour(self) -> None:
        repeat(self.recordings, 3600, path := self.folder / "hour.mp4")
        done = whole_process(self.folder, "sentifuse", "predict", self.run, path, "--html=hour.html")
        print(f"An hour: {describe(path)[0] / done.seconds:.2f} times real time, {done.total_gigabytes:.2f} GB in all")

    def browser(self) -> None:
        repeat(self.recordings, 7200, path := self.folder / "two-hours.mp4")
        write_page(page := path.with_suffix(".html"), path, read_labels(self.options.clips / "label.csv").targets[0])
        time_page(page)

    def _sound(self, row: dict) -> np.ndarray:
        return read_audio([Clip(self.recordings[0].with_name(row["file"]), row["start"], row["end"])], RATE)

    def _loud_frames(self, row: dict) -> list[dict]:
        """Those near the clip's loudest, which leaves out its own pauses."""
        sound, size = self._sound(row), round(FRAME_SECONDS * RATE)
        power = sound[: len(sound) // size * size].reshape(-1, size).var(axis=1)
        starts = row["start"] + FRAME_SECONDS * np.flatnonzero(power > power.max() * 10 ** (-LOUD_DECIBELS / 10))
        return [row | {"start": start, "end": start + FRAME_SECONDS} for start in starts]

    def _by_file(self, rows: list[dict]) -> list[str]:
        return [" ".join(row["text"] for row in rows if row["file"] == path.name) for path in self.recordings]

    def _rival(self, paths: list[Path], truth: list[str]) -> None:
        if not (model := self.folder / "faster-whisper").exists():
            from ctranslate2.converters import TransformersConverter

            TransformersConverter(WHISPER, copy_files=["tokenizer.json"]).convert(str(model), quantization="int8")
        script = shutil.copy(Path(__file__).with_name("rival.py"), self.folder)
        theirs = whole_process(self.folder, sys.executable, script, model, *paths)
        heard = json.loads(theirs.output.splitlines()[-1])
        print(f"faster-whisper: {theirs.seconds:.0f} s, {word_errors(truth, heard)}")


if __name__ == "__main__":
    parts = ["segment", "segment_rival", "clips", "no_speech", "page", "hour", "browser"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips", type=Path, required=True)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--music", type=Path, help="a folder of sound files with no speech")
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    bench = Bench(options := parser.parse_args())
    for part in options.only:
        getattr(bench, part)()
