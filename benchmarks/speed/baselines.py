"""The scripts that people write, with the libraries' own threads. Each imports only what it needs.

Each gives the pieces of its job, their sizes, and a function that does one. Pieces are done until the time is up,
in an order that spreads over all sizes, and the time is scaled up to the whole job.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from benchmarks.speed import rivals

Job = tuple[Sequence, Sequence[float], Callable]

STARTED = time.perf_counter()
GOLDEN_RATIO = 0.6180339887
COUNTED = 8  # pieces whose operations are counted, if there is time


def _encoder(model: str, depth: int | None = None):
    from transformers import AutoModel

    return AutoModel.from_pretrained(model, **{"num_hidden_layers": depth} if depth else {}).requires_grad_(False)


def text(texts: list[str], batch: int, **encoder: object) -> Job:
    """A piece is a batch of texts of similar length. `encoder` has the arguments of `rivals.load`."""
    from transformers import AutoTokenizer

    tokenizer, run = AutoTokenizer.from_pretrained(encoder["model"]), rivals.load(**encoder)
    texts = [text.replace("<mask>", tokenizer.mask_token) for text in texts]
    rows = sorted(zip(map(len, tokenizer(texts).input_ids), texts, strict=True))
    batches = [rows[start : start + batch] for start in range(0, len(rows), batch)]

    def encode(rows):
        inputs = tokenizer([text for _, text in rows], padding=True, truncation=True, return_tensors="np")
        return run(inputs.input_ids, inputs.attention_mask)[inputs.input_ids == tokenizer.mask_token_id]

    return batches, [len(rows) * rows[-1][0] for rows in batches], encode


def at_the_mask(**job: object) -> dict[str, list]:
    batches, _, encode = text(**job)
    return {"vectors": [vector.tolist() for rows in batches for vector in encode(rows)]}


def speech(model: str, clips: list[tuple[str, float]], depth: int | None) -> Job:
    import torch
    from transformers import AutoFeatureExtractor

    from sentifuse.manifests.media import Clip
    from sentifuse.pipeline.media.decoding import read_audio  # faster than the usual ffmpeg process for each clip

    preprocess, encoder = AutoFeatureExtractor.from_pretrained(model), _encoder(model, depth)

    @torch.inference_mode()
    def encode(path):
        waveform = read_audio([Clip(Path(path))], 16_000)
        return encoder(**preprocess(waveform, sampling_rate=16_000, return_tensors="pt")).last_hidden_state.numpy()

    return *zip(*clips, strict=True), encode


def faces(model: str, clips: list[tuple[str, float]], size: int, rate: float) -> Job:
    """Only the sampled frames are written, and uncompressed. The detector has our settings."""
    import av
    import cv2
    import torch

    from sentifuse.pipeline.media.face_detection import FaceFinder

    find, encoder = FaceFinder(size), _encoder(model)

    @torch.inference_mode()
    def encode(path):
        files = []
        with av.open(path) as clip:
            clip.streams.video[0].thread_type = "AUTO"
            for frame in clip.decode(video=0):
                if frame.time * rate >= len(files):
                    files.append(f"{len(files)}.bmp")
                    cv2.imwrite(files[-1], frame.to_ndarray(format="bgr24"))
        for file in files:
            if found := find(cv2.cvtColor(cv2.imread(file), cv2.COLOR_BGR2RGB)):
                crop = torch.from_numpy(max(found, key=lambda face: face.side).found)
                encoder(crop.permute(2, 0, 1)[None] / 127.5 - 1).last_hidden_state.mean(dim=1).numpy()

    return *zip(*clips, strict=True), encode


def plain_loop(workspace: str, name: str, epochs: int) -> Job:
    """The same head on the same tensors, with AdamW, clipping and a validation pass. A piece is an epoch."""
    import numpy as np
    import torch

    from sentifuse.cache.store import Store
    from sentifuse.fusion.training.inputs import RunData
    from sentifuse.fusion.training.losses import TOTAL
    from sentifuse.fusion.training.outputs import predict_outputs
    from sentifuse.fusion.training.trainer import training_losses
    from sentifuse.workspace.config.params import read_params
    from sentifuse.workspace.corpus.manifest_file import recorded_manifest
    from sentifuse.workspace.paths import Workspace

    place = Workspace(Path(workspace), Path(workspace))
    run = read_params(place.params).runs[name]
    stores = {feature: Store(place.cache(feature)) for feature in run.features}
    data = RunData(recorded_manifest(place), stores, run, torch.device("cpu"))
    head, rng, epoch = run.model.build(data.widths), np.random.default_rng(0), count()
    optimiser = torch.optim.AdamW(head.parameters(), lr=run.lr)

    def train(_):
        rows, number = rng.permutation(data.labelled["train"]), next(epoch)
        head.train()
        for start in range(0, len(rows), run.batch_size):
            optimiser.zero_grad()
            training_losses(head, run, data.batch(rows[start : start + run.batch_size], number))[TOTAL].backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            optimiser.step()
        predict_outputs(head, data, data.labelled["valid"])

    return range(run.seeds * epochs), [1] * run.seeds * epochs, train


def end_to_end(model: str, texts: list[str]) -> Job:
    """One epoch of GCMN with its text encoder in the loop, on each utterance and the two before it."""
    import torch
    from transformers import AutoTokenizer

    from sentifuse.fusion.batch import Batch
    from sentifuse.fusion.heads.gcmn.settings import GCMNSettings

    tokenizer, encoder = AutoTokenizer.from_pretrained(model), _encoder(model).requires_grad_().train()
    head = GCMNSettings().build({"text": encoder.config.hidden_size})
    optimiser = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=5e-6)
    pairs = [(" ".join(texts[max(0, i - 2) : i]), text) for i, text in enumerate(texts)]
    batches = [pairs[start : start + 16] for start in range(0, len(pairs), 16)]

    def step(rows):
        inputs = (tokenizer(list(part), padding=True, return_tensors="pt") for part in zip(*rows, strict=True))
        turns = torch.stack([encoder(**part).last_hidden_state[:, 0] for part in inputs], dim=1)
        batch = Batch(
            {"text": turns}, {"text": torch.ones(turns.shape[:2], dtype=torch.bool)}, [], torch.ones(len(rows))
        )
        optimiser.zero_grad()
        batch.error(head(batch).prediction).mean().backward()
        optimiser.step()

    return batches, [sum(len(context) + len(text) for context, text in rows) for rows in batches], step


def measure(job: Job, seconds: float) -> dict[str, float]:
    (pieces, sizes, work), start_up = job, time.perf_counter() - STARTED
    from torch.utils.flop_counter import FlopCounterMode

    by_size = sorted(range(len(pieces)), key=sizes.__getitem__)
    # Steps of the golden ratio leave even gaps, wherever the time runs out.
    order = [by_size.pop(int((0.5 + step * GOLDEN_RATIO) % 1 * len(by_size))) for step in range(len(pieces))]
    work(pieces[order[0]])  # to warm up, which is not counted

    def for_a_time(most: float, among: list[int]) -> tuple[float, float]:
        started, done = time.perf_counter(), 0.0
        for piece in among:
            work(pieces[piece])
            done += sizes[piece]
            if time.perf_counter() - started > most:
                break
        return time.perf_counter() - started, done / sum(sizes)

    spent, share = for_a_time(seconds, order)
    with FlopCounterMode(display=False) as counter:
        _, counted = for_a_time(1, order[:COUNTED])
    return {"start_up": start_up, "steady": spent / share, "flops": counter.get_total_flops() / counted}


def peak() -> dict[str, float]:
    import torch

    from sentifuse.device import computes_in_bf16

    x, timings = torch.randn(2048, 2048).to(torch.bfloat16 if computes_in_bf16("cpu") else torch.float32), []
    for _ in range(30):
        started = time.perf_counter()
        torch.nn.functional.linear(x, x)
        timings.append(time.perf_counter() - started)
    return {"flops": 2 * len(x) ** 3 / min(timings)}


if __name__ == "__main__":
    name, path = sys.argv[1], Path(sys.argv[2])
    given = json.loads(path.read_text())
    seconds = given.pop("seconds", None)  # only a job that is to be timed has any
    found = (rivals.convert if name == "convert" else globals()[name])(**given)
    path.write_text(json.dumps(measure(found, seconds) if seconds else found or {}))
