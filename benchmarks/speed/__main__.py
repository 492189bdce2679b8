"""Time sentifuse beside each baseline, on a quiet machine, and check that speed costs no accuracy.

    python -m benchmarks.speed FOLDER --mosi label.csv --mosei label.csv --clips DIR --peers PYTHON

A part whose data or peers are not given is left out, and says so.
"""

import argparse
from pathlib import Path

from benchmarks.speed import accuracy, commands, extraction, large_text, training
from benchmarks.speed.bench import Bench

PARTS = {  # with the options that each needs
    "text-mosi": (large_text.mosi, "mosi"),
    "text-mosei": (large_text.mosei, "mosei"),
    "text-meld": (large_text.meld, "meld"),
    "light": (extraction.light, "mosei"),
    "speech": (extraction.speech, "clips"),
    "mmsa-fet": (extraction.mmsa_fet, "clips", "peers"),
    "faces": (extraction.faces, "clips"),
    "mmsa": (training.mmsa, "mosi", "peers"),
    "heads": (training.heads, "mosi"),
    "variant": (training.variant, "mosi"),
    "idle": (commands.idle, "mosi"),
    "exact-text": (accuracy.text, "mosi"),
    "exact-clips": (accuracy.clips, "clips"),
}


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=path, help="where to work. Features that are not timed are kept there")
    parser.add_argument("--mosi", type=path, help="CMU-MOSI's label table")
    parser.add_argument("--table", action="append", default=[], help="ready-made features of CMU-MOSI, as for `init`")
    parser.add_argument("--mosei", type=path, help="CMU-MOSEI's label table")
    parser.add_argument("--meld", type=path, help="the folder of MELD's three tables")
    parser.add_argument("--clips", type=path, help="a folder with label.csv and Raw, in MMSA's layout")
    parser.add_argument("--peers", type=path, help="the python of an environment with MMSA and MMSA-FET")
    parser.add_argument("--seconds", type=float, default=12, help="for each baseline, before it is scaled up; or inf")
    parser.add_argument("--rows", type=int, default=10**9, help="the most rows of a corpus to encode")
    parser.add_argument("--encoders", nargs="+", default=["roberta", "modernbert"], help="of the preset `best`")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()

    bench = Bench(options)
    for name in options.only:
        part, *needs = PARTS[name]
        if lacking := [f"--{need}" for need in needs if not getattr(options, need)]:
            print(f"{name}: left out, for want of {' and '.join(lacking)}")
            continue
        for line in part(bench):
            print(line, flush=True)


if __name__ == "__main__":
    main()
