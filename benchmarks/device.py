"""Check and time the encoders and heads on this machine's best device, with random weights of the real shapes.

    python -m benchmarks.device [--small]

It needs torch, transformers, peft and h5py, and no network. It fails if a check does.
"""

import argparse
import copy
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import write_shard
from sentifuse.cache.store import Store
from sentifuse.device import default_device
from sentifuse.fusion.heads.gcmn.settings import GCMNSettings
from sentifuse.fusion.heads.mcaf.settings import MCAFSettings
from sentifuse.fusion.settings import WHOLE_DIALOGUE, RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.outputs import predict_outputs
from sentifuse.fusion.training.seeds import fit_seeds
from sentifuse.fusion.training.trainer import TrainedSeed
from sentifuse.machine import DEVICE_VARIABLE, GRAPHS_VARIABLE
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.extractors.text import Adaptation, TextSettings
from sentifuse.pipeline.lora import Labels, adapt

LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
SPLITS = {"MOSI": {"train": 1284, "valid": 229, "test": 686}, "MOSEI": {"train": 16_326, "valid": 1871, "test": 4659}}
WIDTHS = {"text": 1024, "audio": 1024, "face": 30}
HEADS = {
    "gcmn": {"model": GCMNSettings(), "window": {"text": 2, "audio": 1}},
    "gcmn over whole dialogues": {"model": GCMNSettings(), "context": "turns", "window": {"text": WHOLE_DIALOGUE}},
    "mcaf": {"model": MCAFSettings()},
}
RNG = np.random.default_rng(0)


def time_encoder(kind: type, folder: Path, inputs: list, amount: float, unit: str) -> None:
    """In tasks of the size that a worker gets. `fast` rows in a batch must agree with `exact` ones from the CPU."""
    settings = kind(model=str(folder), pooling=("mean",))
    fast = settings.load()
    with mock.patch.dict(os.environ, {DEVICE_VARIABLE: "cpu"}):
        exact = replace(settings, precision="exact").load()
    rows = np.concatenate([views["mean"] for views in fast.encode(inputs[:16])])
    alone = np.concatenate([exact.encode([row])[0]["mean"] for row in inputs[:16]])
    cosine = torch.cosine_similarity(torch.from_numpy(rows), torch.from_numpy(alone)).min().item()
    assert cosine > 0.99, f"{settings.name}: fast and exact rows have a cosine of only {cosine:.4f}"

    inputs, started = sorted(inputs, key=len), time.perf_counter()
    for start in range(0, len(inputs), settings.rows_per_task):
        fast.encode(inputs[start : start + settings.rows_per_task])
    print(f"{settings.name}: {amount / (time.perf_counter() - started):,.0f} {unit} a second in {fast.encoder.dtype}")


def time_encoders(folder: Path, sizes: dict[str, int], count: int) -> None:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(1000))]
    transformers.RobertaModel(transformers.RobertaConfig(pad_token_id=0, **sizes)).save_pretrained(folder / "text")
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder / "text")
    texts = [" ".join(RNG.choice(words[5:], length)) for length in RNG.gamma(3, 8, count).astype(int) + 1]
    time_encoder(TextSettings, folder / "text", texts, len(texts), "utterances")

    settings, started = TextSettings(model=str(folder / "text"), adapt=Adaptation(epochs=1)), time.perf_counter()
    adapt(
        settings,
        texts[:1284],
        Labels(RNG.standard_normal((len(texts[:1284]), 1), np.float32)),
        folder / "adapter",
        lambda *_: None,
    )
    print(f"adapting: one epoch on {len(texts[:1284]):,} utterances in {time.perf_counter() - started:.1f} s")
    adapted = replace(settings, adapter_file=str(folder / "adapter"))
    before, after = (kind.load().encode(texts[:1])[0]["mean"] for kind in (settings, adapted))
    assert not np.allclose(before, after), "the adapter changes nothing"

    transformers.Data2VecAudioModel(transformers.Data2VecAudioConfig(**sizes)).save_pretrained(folder / "speech")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder / "speech")
    seconds = RNG.gamma(3, 2.5, count // 16) + 0.2
    waves = [RNG.standard_normal(int(16_000 * length), dtype=np.float32) for length in seconds]
    time_encoder(SpeechSettings, folder / "speech", waves, seconds.sum(), "seconds of audio")


def time_heads(folder: Path, corpus: str, share: float, epochs: int) -> None:
    """On CMU-MOSEI, GCMN alone, with the `best` preset's batches."""
    splits = [split for split, count in SPLITS[corpus].items() for _ in range(int(count * share))]
    manifest = Manifest(Utterance(str(i // 24), str(i), split, RNG.normal()) for i, split in enumerate(splits))
    recipe, steps = Recipe("random", 1, {}), RNG.gamma(3, 5, len(manifest)).astype(int) + 2
    heads, batch_size = HEADS, 32
    if corpus == "MOSEI":
        heads, batch_size, steps = dict(list(HEADS.items())[:1]), 128, np.ones_like(steps)
    keys = {utterance.id: recipe.key([utterance.id]) for utterance in manifest}
    for name, width in WIDTHS.items():
        rows = ({"sequence": RNG.standard_normal((length, width), dtype=np.float32)} for length in steps)
        shard = write_shard(folder / name, recipe, dict(zip(keys.values(), rows, strict=True)), {})
        Store.publish(folder / name, Index(recipe, ["sequence"], keys, {}, {}), [shard])

    stores, streams = {name: Store(folder / name) for name in WIDTHS}, {name: (name,) for name in WIDTHS}
    for title, own in heads.items():
        run = RunSettings(streams=streams, epochs=epochs, patience=epochs, **own)
        run = replace(run, stream_dropout=0.15, linear_path=0.3, batch_size=batch_size)
        data, started = RunData(manifest, stores, run, default_device()), time.perf_counter()
        first = list(fit_seeds(data))
        print(f"{title}, {corpus}: {run.seeds} seeds of {epochs} epochs in {time.perf_counter() - started:.1f} s")
        once, again = (
            predict_outputs(fit.head, data, data.splits["test"]) for fit in (first[0], next(fit_seeds(data)))
        )
        assert np.array_equal(once, again), f"{title}: the same seed gave other numbers"
        on_cpu = RunData(manifest, stores, run, torch.device("cpu"))
        gap = np.abs(once - predict_outputs(copy.deepcopy(first[0].head).cpu(), on_cpu, data.splits["test"])).max()
        assert gap < 0.01, f"{title}: a prediction differs from the CPU's by {gap:.4f}"
        if data.device.type == "cuda":
            time_graphs(data, first)


def time_graphs(data: RunData, eager: list[TrainedSeed]) -> None:
    """Rounding grows over the epochs, so it is the first whose loss must agree."""
    with mock.patch.dict(os.environ, {GRAPHS_VARIABLE: "1"}):
        started, fits = time.perf_counter(), list(fit_seeds(data))
    print(f"  with {GRAPHS_VARIABLE}=1: {time.perf_counter() - started:.1f} s")
    losses = [[fit.history[0]["train_loss"] for fit in own] for own in (eager, fits)]
    assert np.allclose(*losses, rtol=0.02), f"replayed steps give other losses: {losses}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="small shapes, to try the script on a CPU")
    small = parser.parse_args().small
    transformers.logging.disable_progress_bar()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        time_encoders(Path(folder, "models"), SMALL if small else LARGE, 256 if small else 8192)
        for corpus in SPLITS:
            time_heads(Path(folder, corpus), corpus, *((0.05, 1) if small else (1.0, 15)))


if __name__ == "__main__":
    main()
