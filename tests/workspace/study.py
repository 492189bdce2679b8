"""A small study with one of everything: speakers, clips named in the table, a plug-in, an adapter and an ablation."""

import csv
import json
import random
import shutil
from pathlib import Path

import numpy as np

from sentifuse.cache.store import Store
from sentifuse.files import write_file
from sentifuse.workspace.commands.init import init_workspace
from tests.media import WORDS, tone, write_clip
from tests.workspace.driver import Driver, write_rows

SPEAKERS = {
    "Annika": "train",
    "Boris": "train",
    "Carmen": "train",
    "Dmitri": "valid",
    "Esther": "test",
    "Farid": "test",
}
LEXICON = """
import json
from pathlib import Path

import helper

class Lexicon:
    def __init__(self, file):
        self.scores = json.loads(Path(file).read_text())

    def __call__(self, text):
        return [helper.SCALE * len(text), sum(self.scores.get(word, 0) for word in text.split()), helper.SCALE]
"""


def sentence(rng):
    return " ".join(rng.choices(WORDS[:11], k=rng.randint(6, 9)))


def write_voice(path, rng):
    write_clip(path, np.stack([tone(0.3, rng.uniform(100, 400)) * rng.uniform(0.2, 1) for _ in range(2)]))


def make_study(project, tiny_bert, media="../clips"):
    """The workspace is `project/study`. Nothing has been run in it."""
    rng, root, rows = random.Random(0), project / "study", []
    for number, (speaker, split) in enumerate(SPEAKERS.items()):
        for turn in range(1, 4):
            row = {"dialogue": f"talk{number}", "turn": turn, "speaker": speaker, "file": f"{speaker}{turn}.wav"}
            rows.append(row | {"text": sentence(rng), "label": round(rng.uniform(-3, 3), 3), "split": split})
            write_voice(root.joinpath(media).resolve() / row["file"], rng)
    units = [{"id": f"{r['dialogue']}/{r['turn']}", "smile": rng.random(), "frown": rng.random()} for r in rows]
    tables = [f"face:units={write_rows(project / 'units.csv', units)}"]
    init_workspace(root, write_rows(project / "labels.csv", rows), (root / media).resolve(), tables, language="en")
    write_file(root / "own/lexicon.py", LEXICON)
    write_file(root / "own/helper.py", "SCALE = 1\n")
    write_file(root / "own/scores.json", json.dumps({"good": 1, "bad": -1}))

    study, words = Driver(root, forks=True), {"extractor": "text", "model": tiny_bert, "precision": "exact"}
    with study.params() as params:
        params["features"] = {
            "words": words | {"context": 2},
            "tuned": words | {"adapt": {"rank": 2, "epochs": 2, "lr": 0.02}},
            "lexicon": {"extractor": "own/lexicon.py:Lexicon", "reads": "text", "options": {"file": "own/scores.json"}},
            "voice": {"extractor": "acoustics", "measures": ["mfcc"], "mfccs": 4},
            "units": params["features"]["units"],
        }
        streams = {"text": ["tuned", "lexicon"], "audio": "voice", "face": "units"}
        params["runs"] = {
            "all": {"head": "late", "streams": streams, "window": 1, "seeds": 1, "epochs": 1, "model": {"width": 4}},
            "text": {"head": "ridge", "streams": {"text": "words"}, "context": "joined", "window": 2, "seeds": 1},
        }
        variants = {"no context": {"window": 0}, "one turn": {"window": 1}}
        params["ablations"] = {"context": {"base": "text", "about": "As first written.", "variants": variants}}
    return study


def fresh_copy(study, project):
    """A workspace with the same inputs, and no past."""
    shutil.copytree(
        study.root.parent,
        project,
        ignore=shutil.ignore_patterns(
            *(".git", ".sentifuse", "cache", "tmp", "dvc.lock", "__pycache__"),
            *("manifests", "plans", "runs", "ablations", "reports", "searches"),
        ),
    )
    (fresh := Driver(project / "study", forks=True)).run("git", "init", "--quiet")
    return fresh


def table(path):
    """A CSV file's cells, with numbers as numbers."""

    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with Path(path).open() as file:
        return [value(cell) for row in csv.reader(file) for cell in row]


def features(study):
    stores = {folder.name: Store(folder) for folder in (study.root / "cache").iterdir()}
    return {name: (store.read("mean"), store.index.missing) for name, store in stores.items()}
