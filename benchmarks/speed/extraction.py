"""`dvc repro extract`, from nothing, beside the scripts and the toolkit that it replaces."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.speed.bench import Bench, Cost, beside, evenly_spaced, preset_features, write_rows
from benchmarks.speed.rivals import FP32
from benchmarks.timing import whole_process
from sentifuse.manifests.labels import clean_text
from sentifuse.pipeline.media.decoding import describe

SMALL_TEXTS, SMALL_CLIPS = 100, 16
LIGHT_ROWS = 10_000


def extract(bench: Bench, rows: Sequence[dict], features: dict, media: Path | None = None) -> tuple[Cost, float]:
    """The cost of all rows, and the small input's share of them."""
    few = _small_input(rows, media)
    runs = []
    for own in (few, rows):
        workspace = bench.workspace(own, features, media, timed=True)
        runs.append(whole_process(workspace, "dvc", "repro", "extract"))
    bench.keep(workspace)
    small = _share(few, rows, _duration(media) if media else lambda row: len(row["text"]))
    return Cost.through((small, runs[0].seconds), (1, runs[1].seconds), runs[1].gigabytes), small


def text_job(rows: Sequence[dict], feature: dict, batch: int, equal_depth: bool) -> dict:
    """The arguments of the baseline `text`, in fp32."""
    texts = [feature.get("prompt", "{text}").replace("{text}", clean_text(row["text"])) for row in rows]
    encoder = {"model": feature["model"], "layers": feature["layers"], "runtime": FP32}
    return encoder | {"texts": texts, "batch": batch, "depth": max(feature["layers"]) if equal_depth else None}


def light(bench: Bench) -> Iterator[str]:
    rows, features = bench.rows(bench.options.mosei, LIGHT_ROWS), preset_features("light", "roberta", "bert")
    ours, small = extract(bench, rows, features)
    theirs = []
    for equal in (False, True):  # one script would run both encoders, and start once
        first, second = (bench.baseline("text", **text_job(rows, feature, 1, equal)) for feature in features.values())
        theirs.append(Cost(first.start_up, first.steady + second.steady, first.flops + second.flops))
    yield bench.ours(f"The light preset's text stages, {len(rows):,} utterances", ours, small, theirs[1].flops)
    yield beside("one at a time", theirs[0], ours, small)
    yield beside("one at a time, at equal depth", theirs[1], ours, small)


def speech(bench: Bench) -> Iterator[str]:
    rows, media = clip_rows(bench)
    ours, small = extract(bench, rows, features := preset_features("light", "wav2vec2"), media)
    job = {"model": features["wav2vec2"]["model"], "clips": _clips(rows, media)}
    every, equal = (bench.baseline("speech", **job, depth=n) for n in (None, max(features["wav2vec2"]["layers"])))
    yield bench.ours(f"wav2vec2-base, {len(rows)} clips", ours, small, equal.flops)
    yield beside("one clip at a time", every, ours, small)
    yield beside("one clip at a time, at equal depth", equal, ours, small)


def faces(bench: Bench) -> Iterator[str]:
    rows, media = clip_rows(bench)
    ours, small = extract(bench, rows, features := preset_features("light", "dinov2", rate=2.0), media)
    job = {key: features["dinov2"][key] for key in ("model", "size", "rate")}
    theirs = bench.baseline("faces", **job, clips=_clips(rows, media))
    yield bench.ours(f"Faces, {len(rows)} clips", ours, small, theirs.flops)
    yield beside("through image files, one at a time", theirs, ours, small)


def mmsa_fet(bench: Bench) -> Iterator[str]:
    rows, media = clip_rows(bench)
    features, points = preset_features("light", "bert", "wav2vec2"), []
    for own in (_small_input(rows, media), rows):
        folder = bench.new_folder()
        blank = dict.fromkeys(["label_T", "label_A", "label_V", "annotation"], "")
        write_rows(folder / "label.csv", [blank | row for row in own])
        (folder / "Raw").symlink_to(media)
        job = {"text": features["bert"]["model"], "speech": features["wav2vec2"]["model"], "folder": folder}
        found = bench.peer("fet", {"OMP_NUM_THREADS": "1"}, **job, workers=len(os.sched_getaffinity(0)))
        assert found["clips"] == len(own), f"MMSA-FET encoded only {found['clips']} of {len(own)} clips"
        points.append((_share(own, rows, _duration(media)), found["whole"]))
    for depth, changes in (("", {}), (", every layer", {"layers": [-1]})):
        ours, small = extract(bench, rows, preset_features("light", *features, **changes), media)
        yield bench.ours(f"BERT and wav2vec2 from {len(rows)} clips{depth}", ours, small)
        yield beside("MMSA-FET", Cost.through(*points), ours, small)


def clip_rows(bench: Bench, most: int | None = None) -> tuple[list[dict], Path]:
    return bench.rows(bench.options.clips / "label.csv", most), bench.options.clips / "Raw"


def _small_input(rows: Sequence[dict], media: Path | None) -> list[dict]:
    return evenly_spaced(rows, min(SMALL_CLIPS if media else SMALL_TEXTS, len(rows) // 2))


def _path(row: dict, media: Path) -> Path:
    return media / row["video_id"] / f"{row['clip_id']}.mp4"


def _duration(media: Path) -> Callable[[dict], float]:
    return lambda row: describe(_path(row, media))[0]


def _clips(rows: Sequence[dict], media: Path) -> list[tuple[Path, float]]:
    return [(_path(row, media), _duration(media)(row)) for row in rows]


def _share(some: Sequence[dict], rows: Sequence[dict], size: Callable[[dict], float]) -> float:
    return sum(map(size, some)) / sum(map(size, rows))
