"""Whether `fast` features are as good as `exact` ones."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed.bench import Bench, beside, preset_features
from benchmarks.speed.extraction import clip_rows, extract, text_job
from benchmarks.timing import whole_process
from sentifuse.cache.store import Store

LEAST_COSINE, LEAST_SHARE, MOST_MAE = 0.99, 0.99, 0.01
CLIPS = 200


def text(bench: Bench) -> Iterator[str]:
    rows, exact = bench.rows(bench.options.mosi), preset_features("best", "roberta", precision="exact")
    ours, small = extract(bench, rows, exact)
    yield bench.ours(f"RoBERTa-large in fp32, {len(rows):,} utterances of CMU-MOSI", ours, small)
    for title, equal in (("sorted batches", False), ("sorted batches, at equal depth", True)):
        yield beside(title, bench.baseline("text", **text_job(rows, exact["roberta"], 32, equal)), ours, small)

    features, runs = bench.mosi_section("features"), {"gcmn": bench.mosi_section("runs")["gcmn"]}
    workspaces, maes = [bench.mosi_with(features=features | changes, runs=runs) for changes in ({}, exact)], []
    for workspace in workspaces:
        whole_process(workspace, "dvc", "repro", "train")
        maes.append(json.loads((workspace / "runs/gcmn/metrics.json").read_text())["test"]["mae"]["mean"])
    yield from store_cosines("roberta", *workspaces)
    yield f"  GCMN's test MAE: {maes[0]:.3f} fast, {maes[1]:.3f} exact: {_verdict(abs(maes[0] - maes[1]) <= MOST_MAE)}"


def clips(bench: Bench) -> Iterator[str]:
    """Against `exact` features whose every frame is searched whole."""
    (rows, media), names = clip_rows(bench, CLIPS), ("roberta", "bert", "wav2vec2", "dinov2")
    exact = preset_features("light", *names, precision="exact")
    exact["dinov2"]["search_every"] = 0
    workspaces = [bench.workspace(rows, features, media) for features in (preset_features("light", *names), exact)]
    yield f"\nThe light preset, {len(rows)} clips"
    for name in names:
        yield from store_cosines(name, *workspaces)


def centred_cosines(fast: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Of each row, after the mean row is taken off: raw states all point much the same way."""
    fast, exact = fast - exact.mean(axis=0), exact - exact.mean(axis=0)
    return (fast * exact).sum(axis=1) / np.linalg.norm(fast, axis=1) / np.linalg.norm(exact, axis=1)


def store_cosines(feature: str, *workspaces: Path) -> Iterator[str]:
    stores = [Store(workspace / "cache" / feature) for workspace in workspaces]
    for view in stores[0].index.views:
        fast, exact = (store.read(view) for store in stores)
        cosines = centred_cosines(*(np.stack([np.nanmean(rows[i], axis=0) for i in exact]) for rows in (fast, exact)))
        yield describe_cosines(f"{feature}:{view}", cosines)


def describe_cosines(title: str, cosines: np.ndarray) -> str:
    share = np.mean(cosines >= LEAST_COSINE)
    figures = f"median {np.median(cosines):.4f}, least {cosines.min():.4f}, {share:.1%} of rows at {LEAST_COSINE}"
    return f"  centred cosine of {title}: {figures}: {_verdict(share >= LEAST_SHARE)}"


def _verdict(holds: bool) -> str:
    return "good" if holds else "TOO FAR APART"
