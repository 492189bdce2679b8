"""`sentifuse train`, beside MMSA's trainer and a plain loop; and one more variant, beside training end to end."""

from collections.abc import Iterator

import torch

from benchmarks.speed.bench import Bench, Cost, beside, set_params
from benchmarks.timing import whole_process
from sentifuse.fusion.heads import HEADS
from sentifuse.manifests.labels import clean_text

SEEDS = 5
EPOCHS = {"lmf": 20, "tfn": 5, "mult": 3, "gcmn": 15, "mcaf": 8}  # of the large job. The small one has one
MULT_AS_IN_MMSA = {"layers": 4, "attention_heads": 2}
FEWEST_EPOCHS_OF_THE_PAPER = 9  # it stops after 8 with no gain


def train(bench: Bench, run: dict) -> Cost:
    runs = []
    for epochs in (1, large := EPOCHS[run["head"]]):
        workspace = bench.mosi_with(runs={"timed": run | {"seeds": SEEDS, "epochs": epochs, "patience": epochs}})
        runs.append(whole_process(workspace, "sentifuse", "train", "timed"))
    return Cost.through((1 / large, runs[0].seconds), (1, runs[1].seconds), runs[1].gigabytes)


def heads(bench: Bench) -> Iterator[str]:
    for name, run in bench.mosi_section("runs").items():
        ours, small = train(bench, run), 1 / EPOCHS[name]
        theirs = bench.baseline("plain_loop", workspace=bench.mosi, name=name, epochs=EPOCHS[name])
        yield bench.ours(f"{name}, {SEEDS} seeds of {EPOCHS[name]} epochs on CMU-MOSI", ours, small, theirs.flops)
        yield beside("a plain loop", theirs, ours, small)


def mmsa(bench: Bench) -> Iterator[str]:
    """Both read BERT's tokens and the tables. Our heads are widened until they have as many parameters as MMSA's."""
    streams = bench.mosi_section("runs")["mcaf"]["streams"] | {"text": ["bert"]}
    workspace = bench.mosi_with(runs={"mcaf": {"head": "mcaf", "streams": streams}})
    whole_process(workspace, "sentifuse", "store", "export", pickle := workspace / "features.pkl")
    for head in ("lmf", "tfn", "mult"):
        found = bench.peer("mmsa", head=head, pickle=pickle, seconds=bench.options.seconds, most=SEEDS * EPOCHS[head])
        theirs = Cost(found["whole"] - sum(found["epochs"]), min(found["epochs"]) * SEEDS * EPOCHS[head])
        widths = {stream: found["widths"][stream] for stream in streams}
        model, size = _as_large_as(head, widths, found["parameters"])
        ours = train(bench, {"head": head, "streams": streams, "model": model, "batch_size": found["batch_size"]})
        small = 1 / EPOCHS[head]
        yield bench.ours(f"{head}, {size / 1e6:.2f}M parameters, {SEEDS} seeds of {EPOCHS[head]} epochs", ours, small)
        yield beside(f"MMSA, {found['parameters'] / 1e6:.2f}M parameters", theirs, ours, small)


def _as_large_as(head: str, widths: dict[str, int], parameters: int) -> tuple[dict, int]:
    model = MULT_AS_IN_MMSA if head == "mult" else {}
    for width in range(4, 4096, 4 if model else 1):
        with torch.device("meta"):
            size = sum(weights.numel() for weights in HEADS[head](width=width, **model).build(widths).parameters())
        if size >= parameters:
            break
    return model | {"width": width}, size


def variant(bench: Bench) -> Iterator[str]:
    workspace = bench.mosi_with(runs={"gcmn": bench.mosi_section("runs")["gcmn"]})
    whole_process(workspace, "dvc", "repro")
    set_params(workspace, ablations={"gates": {"base": "gcmn", "variants": {"fixed": {"model": {"gate": "fixed"}}}}})
    ours = whole_process(workspace, "dvc", "repro")
    assert "gates: 1 trained, 1 reused" in ours.output

    texts = [clean_text(row["text"]) for row in bench.rows(bench.options.mosi) if row["mode"] == "train"]
    epoch = bench.baseline("end_to_end", model=bench.mosi_section("features")["roberta"]["model"], texts=texts)
    theirs = epoch.at(SEEDS * FEWEST_EPOCHS_OF_THE_PAPER)
    yield f"\nOne more GCMN variant, from the edit to the report: {ours.seconds:.1f} s"
    yield f"  end to end, with the text encoder alone: {theirs / 3600:.1f} hours, {theirs / ours.seconds:,.0f} x"
