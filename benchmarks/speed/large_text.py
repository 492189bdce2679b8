"""The large text encoders beside each rival, with how close each side's features are to those in fp32."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.speed.accuracy import centred_cosines, describe_cosines, store_cosines
from benchmarks.speed.bench import BASELINES, Bench, beside, evenly_spaced, preset_features
from benchmarks.speed.extraction import extract, text_job
from benchmarks.speed.rivals import BF16, FP32, ONNX_RUNTIME, OPENVINO
from sentifuse.device import computes_in_bf16

BATCH, COMPARED_ROWS = 32, 200
FOR_EMOTIONS = '"{text}" I feel <mask>.'


def mosi(bench: Bench) -> Iterator[str]:
    for name in bench.options.encoders:
        yield from _compare(bench, name, "CMU-MOSI", bench.rows(bench.options.mosi))


def mosei(bench: Bench) -> Iterator[str]:
    for name in bench.options.encoders:
        yield from _compare(bench, name, "CMU-MOSEI", bench.rows(bench.options.mosei))


def meld(bench: Bench) -> Iterator[str]:
    """The labels play no part in extraction, so they are made up."""
    paths = sorted(bench.options.meld.glob("*_sent_emo.csv"))
    texts = evenly_spaced([row["Utterance"] for path in paths for row in bench.rows(path)], bench.options.rows)
    rows = [{"video_id": n // 10, "clip_id": n, "text": text, "label": n % 3 - 1} for n, text in enumerate(texts)]
    for name in bench.options.encoders:
        yield from _compare(bench, name, "MELD", rows, prompt=FOR_EMOTIONS)


def _compare(bench: Bench, name: str, corpus: str, rows: Sequence[dict], **changes: str) -> Iterator[str]:
    ours, small = extract(bench, rows, features := preset_features("best", name, **changes))
    feature, sample = features[name], evenly_spaced(rows, COMPARED_ROWS)
    yield bench.ours(f"{feature['model']}, {len(rows):,} utterances of {corpus}", ours, small)
    exact = preset_features("best", name, precision="exact", **changes)
    yield from store_cosines(name, bench.workspace(sample, features), bench.workspace(sample, exact))
    yield beside("fp32, one at a time", bench.baseline("text", **text_job(rows, feature, 1, False)), ours, small)

    runtimes = [FP32, *([BF16] if computes_in_bf16("cpu") else []), ONNX_RUNTIME, OPENVINO]
    for equal_depth in (False, True):
        job = text_job(rows, feature, BATCH, equal_depth) | {"folder": bench.new_folder()}
        bench.script(BASELINES, "convert", **{key: job[key] for key in ("model", "layers", "depth", "folder")})
        for runtime in runtimes:
            title = f"{runtime}, sorted batches" + ", at equal depth" * equal_depth
            yield beside(title, bench.baseline("text", **job | {"runtime": runtime}), ours, small)

    job |= text_job(sample, feature, BATCH, equal_depth=True)
    vectors = {r: np.array(bench.script(BASELINES, "at_the_mask", **job | {"runtime": r})["vectors"]) for r in runtimes}
    for runtime in runtimes[1:]:
        yield describe_cosines(f"{runtime} at the mask", centred_cosines(vectors[runtime], vectors[FP32]))
