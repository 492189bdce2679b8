"""Makes workspace-0.3.0.tar.xz. Run it with that release first on PYTHONPATH, and a new folder as argument."""

import random
import sys
import tarfile
from pathlib import Path

import numpy as np

from tests.media import WORDS, save_tiny_bert, tone, write_clip
from tests.workspace.driver import Driver, shell, write_rows

PEAK = "class Peak:\n    def __call__(self, waveform):\n        return [waveform.max(), waveform.std()]\n"


def main(project):
    rng, rows = random.Random(0), []
    for number in range(24):
        dialogue, turn = divmod(number, 3)
        times = (turn, turn + 0.5) if dialogue == 0 else ("", "")  # of these, only the last seeks
        row = {"dialogue": f"talk{dialogue}", "turn": turn, "speaker": f"person{dialogue // 2}"}
        row |= {"file": f"{number}.flac" if dialogue else "long.flac", "start": times[0], "end": times[1]}
        rows.append(row | {"text": " ".join(rng.choices(WORDS[:11], k=5)), "label": round(rng.uniform(-3, 3), 2)})
        sound = tone(0.1, 100 + 10 * number, 8000) * rng.uniform(0.2, 1)
        write_clip(project / "clips" / rows[-1]["file"], sound if dialogue else np.tile(sound, 30), rate=8000)
    (project / "clips/5.flac").write_bytes(b"not a clip")
    labels = write_rows(project / "labels.csv", rows)
    shell(project, "sentifuse", "init", "study", "--labels", labels, "--media", "clips", "--language", "en")
    study, words = Driver(project / "study"), {"extractor": "text", "model": "bert", "precision": "exact"}
    save_tiny_bert(study.root / "bert")
    (study.root / "peak.py").write_text(PEAK)
    with study.params() as params:
        params["features"] = {
            "words": words | {"context": 2},
            "tuned": words | {"adapt": {"rank": 2, "epochs": 1}},
            "voice": {"extractor": "acoustics", "measures": ["mfcc"], "mfccs": 4},
            "peak": {"extractor": "peak.py:Peak", "reads": "audio"},
        }
        streams = {"text": ["words", "tuned"], "audio": ["voice", "peak"]}
        params["runs"] = {"late": {"head": "late", "streams": streams, "seeds": 1, "epochs": 1, "model": {"width": 4}}}
        params["ablations"] = {"heads": {"base": "late", "variants": {"ridge": {"head": "ridge"}}}}
    study.repro()

    def keep(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if Path(member.name).name in (".git", "tmp", "__pycache__") else member

    with tarfile.open(Path(__file__).with_name("workspace-0.3.0.tar.xz"), "w:xz") as archive:
        archive.add(project, "project", filter=keep)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
