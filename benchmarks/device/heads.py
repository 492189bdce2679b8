"""The heads: their values against the CPU's and against plain steps, and the time that five seeds take."""

import copy
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import write_shard
from sentifuse.cache.store import Store
from sentifuse.device import default_device
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.settings import WHOLE_DIALOGUE, RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.losses import TOTAL
from sentifuse.fusion.training.outputs import predict_outputs
from sentifuse.fusion.training.seeds import fit_seeds
from sentifuse.fusion.training.trainer import TrainedSeed, fit
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.targets.classes import Classes
from sentifuse.targets.flags import Flags
from sentifuse.targets.score import Score

MOSI, MOSEI = {"train": 1284, "valid": 229, "test": 686}, {"train": 16_326, "valid": 1871, "test": 4659}
WIDTHS = {"text": 1024, "audio": 1024, "face": 30}
EMOTIONS, ACTS = ("anger", "joy", "neutral"), ("asks", "laughs")
EVERY_KIND = (Score(), Classes(name="emotion", classes=EMOTIONS), Flags(name="acts", columns=ACTS))
POOLED = {"window": {"text": 2, "audio": 1}}
DIALOGUES = {"context": "turns", "window": {"text": WHOLE_DIALOGUE}}
RNG = np.random.default_rng(0)

Corpus = tuple[Manifest, dict[str, Store]]


def random_corpus(folder: Path, sizes: dict[str, int], small: bool, targets: tuple, steps: bool = True) -> Corpus:
    splits = [split for split, count in sizes.items() for _ in range(count // 8 if small else count)]
    labels = ({"emotion": EMOTIONS[i % 3], "acts": (*ACTS, "none")[i // 2 % 3]} for i in range(len(splits)))
    utterances = (
        Utterance(str(i // 24), str(i), split, RNG.normal(), speaker="ab"[i % 2], other_labels=own)
        for i, (split, own) in enumerate(zip(splits, labels, strict=True))
    )
    manifest, recipe = Manifest(utterances, targets=targets).with_fitted_targets(), Recipe("random", 1, {})
    lengths = RNG.gamma(3, 5, len(manifest)).astype(int) + 2 if steps else np.ones(len(manifest), int)
    keys = {utterance.id: recipe.key([utterance.id]) for utterance in manifest}
    for name, width in WIDTHS.items():
        rows = ({"sequence": RNG.standard_normal((length, width), dtype=np.float32)} for length in lengths)
        shard = write_shard(folder / name, recipe, dict(zip(keys.values(), rows, strict=True)), {})
        Store.publish(folder / name, Index(recipe, ["sequence"], keys, {}, {}), [shard])
    return manifest, {name: Store(folder / name) for name in WIDTHS}


def run_of(head: str, epochs: int, **changes: object) -> RunSettings:
    """As in the presets, but with no early stopping."""
    settings = {"epochs": epochs, "patience": epochs, "stream_dropout": 0.15, "linear_path": 0.3} | changes
    return RunSettings(model=HEADS[head](), streams={name: (name,) for name in WIDTHS}, **settings)


def fit_plainly(data: RunData) -> TrainedSeed:
    """The first seed alone, with no CUDA graph."""
    with mock.patch("sentifuse.fusion.training.trainer.is_replayed", return_value=False):
        return fit(data, data.run, 0)


def check(folder: Path, _small: bool) -> None:
    corpus = random_corpus(folder, MOSI, True, EVERY_KIND)
    runs = {head: run_of(head, 2, seeds=2) for head in HEADS}
    runs["gcmn with pooled context, refitted"] = run_of("gcmn", 2, seeds=2, refit=True, **POOLED)
    runs["gcmn over whole dialogues"] = run_of("gcmn", 2, seeds=2, speakers="apart", loss="ccc", **DIALOGUES)
    for title, run in runs.items():
        check_run(title, corpus, run)


def check_run(title: str, corpus: Corpus, run: RunSettings) -> None:
    data, on_cpu = (RunData(*corpus, run, device) for device in (default_device(), torch.device("cpu")))
    rows, together = data.splits["test"], list(fit_seeds(data))
    outputs = predict_outputs(together[1].head, data, rows)
    alone = predict_outputs(fit(data, run, 1).head, data, rows)
    from_cpu = np.abs(outputs - predict_outputs(copy.deepcopy(together[1].head).cpu(), on_cpu, rows)).max()
    from_plain = abs(together[0].history[-1][TOTAL] - fit_plainly(data).history[-1][TOTAL])
    print(f"{title}: predictions are {from_cpu:.0e} from the CPU's, and the loss {from_plain:.0e} from plain steps'")
    assert np.array_equal(outputs, alone), "a seed gives other numbers alone than beside another"
    assert from_cpu < 1e-3
    assert from_plain < 1e-3


def time_mosi(folder: Path, small: bool) -> None:
    corpus, epochs = random_corpus(folder, MOSI, small, (Score(),)), 1 if small else 15
    time_run("gcmn, MOSI", corpus, run_of("gcmn", epochs, **POOLED))
    time_run("gcmn over whole dialogues, MOSI", corpus, run_of("gcmn", epochs, **DIALOGUES))
    time_run("mcaf, MOSI", corpus, run_of("mcaf", epochs))


def time_mosei(folder: Path, small: bool) -> None:
    corpus = random_corpus(folder, MOSEI, small, (Score(),), steps=False)
    time_run("gcmn, MOSEI", corpus, run_of("gcmn", 1 if small else 15, batch_size=128, **POOLED))


def time_run(title: str, corpus: Corpus, run: RunSettings) -> None:
    """The plain steps are timed for one epoch of one seed, after everything is warm, and that is scaled up."""
    data, started = RunData(*corpus, run, default_device()), time.perf_counter()
    together = list(fit_seeds(data))
    seconds = time.perf_counter() - started
    data.run = replace(run, epochs=1)
    plain = fit_plainly(data)
    assert abs(plain.history[0][TOTAL] - together[0].history[0][TOTAL]) < 1e-3, "plain steps give another loss"
    estimate = plain.seconds * run.epochs * run.seeds
    print(f"{title}: {run.seeds} seeds of {run.epochs} epochs in {seconds:.1f} s. Plain steps: about {estimate:.0f} s")
