"""Check and time the encoders and heads on this machine's best device, with random weights of the real shapes.

    python -m benchmarks.device [--small] [PART ...]

It needs torch, transformers, peft and h5py, and no network. It fails if a check does.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import transformers

from benchmarks.device import encoders, heads
from sentifuse.machine import GRAPHS_VARIABLE, tune_process

PARTS = {
    "check-encoders": encoders.check,
    "check-heads": heads.check,
    "text": encoders.time_text,
    "speech": encoders.time_speech,
    "mosi": heads.time_mosi,
    "mosei": heads.time_mosei,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--small", action="store_true", help="small shapes, to try the script on a CPU")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    tune_process()
    os.environ.setdefault(GRAPHS_VARIABLE, "1")
    transformers.logging.disable_progress_bar()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", "with torch", torch.__version__)
    for name in asked.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), asked.small)


if __name__ == "__main__":
    main()
