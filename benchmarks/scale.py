"""How the store and the stages grow with the corpus: at CMU-MOSEI's size, and at ten times that.

    python -m benchmarks.scale FOLDER [--times 1 10]

It runs the real commands on a made-up corpus. The encoder is a stand-in that draws random features of BERT-base's
shape, so that the figures are those of the pipeline and not of a model. Ten times MOSEI takes 20 GB in FOLDER.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from benchmarks.timing import whole_process
from sentifuse.cache.store import Store

MOSEI = 22_856
PLUGINS = """
import numpy as np
from torch import nn

from sentifuse import Output, masked_mean


class Random:
    def __init__(self, width, by_token):
        self.table, self.by_token = np.random.default_rng(0).standard_normal((1000, width), dtype="f"), by_token

    def __call__(self, text):
        tokens = [int(word) for word in text.split()]
        return self.table[tokens] if self.by_token else self.table[tokens[:2]].sum(axis=0)


class Linear(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.outputs = nn.Linear(widths["text"], 1)

    def forward(self, batch):
        return Output(self.outputs(masked_mean(batch.streams["text"], batch.masks["text"], 1))[:, 0])
"""


def make_workspace(root: Path, count: int) -> None:
    from sentifuse.workspace.commands.init import init_workspace  # here, to keep this process small

    rng = np.random.default_rng(0)
    with (root / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["video_id", "clip_id", "text", "label", "mode"])
        for row, length in enumerate(rng.gamma(3, 8, count).astype(int) + 2):
            split = ["valid", "test", "test", *["train"] * 7][row // 7 % 10]
            writer.writerow(
                [row // 7, row % 7, " ".join(map(str, rng.integers(1000, size=length))), row % 3 - 1, split]
            )
    init_workspace(root, root / "labels.csv", language="en")
    (root / "plugins.py").write_text(PLUGINS)
    random = {"extractor": "plugins.py:Random", "reads": "text", "rows_per_task": 256}
    run = {
        "head": "plugins.py:Linear",
        "model": {"axis": "steps"},
        "streams": {"text": "tokens"},
        "seeds": 1,
        "epochs": 1,
    }
    params = YAML().load(root / "params.yaml") | {
        "features": {
            "pooled": random | {"options": {"width": 1024, "by_token": False}},
            "tokens": random | {"options": {"width": 768, "by_token": True}, "pooling": "sequence"},
        },
        "runs": {"linear": run},
    }
    YAML().dump(params, root / "params.yaml")


def best_seconds(work: Callable[[], object]) -> float:
    timings = []
    for _ in range(5):
        started = time.perf_counter()
        work()
        timings.append(time.perf_counter() - started)
    return min(timings)


def apart(work: Callable[..., None], *arguments: object) -> None:
    """In another process. A command's peak memory starts at that of the process that starts it."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(work, *arguments).result()


def measure(root: Path, count: int) -> None:
    apart(make_workspace, root, count)
    print(f"\n{count:,} utterances")
    for title, command in {
        "manifest": "sentifuse stage manifest",
        "extract pooled features": "dvc repro extract@pooled",
        "extract token features": "dvc repro extract@tokens",
        "one epoch on token features, then the report": "dvc repro",
        "dvc repro with nothing to do": "dvc repro",
    }.items():
        finished = whole_process(root, *command.split())
        print(f"  {title}: {finished.seconds:.1f} s, {finished.gigabytes:.2f} GB", flush=True)
    apart(measure_reading, root / "cache" / "pooled")


def measure_reading(folder: Path) -> None:
    opening = best_seconds(lambda: Store(folder))
    stores = iter([Store(folder) for _ in range(5)])  # each reads and checks its shards anew
    reading = best_seconds(lambda: next(stores).read("mean"))
    raw = best_seconds(lambda: [path.read_bytes() for path in folder.glob("*.h5")])
    print(f"  open the pooled store: {opening:.3f} s")
    print(f"  check and read it: {reading:.3f} s, at {raw / reading:.2f} of the speed of its raw bytes ({raw:.3f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to work; nothing is left there")
    parser.add_argument("--times", type=float, nargs="+", default=[1, 10], help="sizes, as multiples of MOSEI")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for times in arguments.times:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as root:
            measure(Path(root), int(times * MOSEI))


if __name__ == "__main__":
    main()
