"""Whatever its history, a workspace gives what a fresh one would give, or stops and says why.

Each seed is a random sequence of edits and commands. Set SENTIFUSE_HISTORIES to try more of them.
"""

import json
import os
import pickle
import random
import re
import shutil

import numpy as np
import pytest

from sentifuse.files import write_file
from tests.workspace.driver import Failed
from tests.workspace.study import features, fresh_copy, sentence, table, write_voice

ROUNDS = 3


def edit_a_label(study, rng):
    with study.labels() as rows:
        rng.choice(rows)["label"] = round(rng.uniform(-3, 3), 3)


def edit_a_transcript(study, rng):
    with study.labels() as rows:
        rng.choice(rows)["text"] = sentence(rng)


def move_a_dialogue(study, rng):
    with study.labels() as rows:
        dialogue, split = rng.choice(["talk1", "talk2", "talk5"]), rng.choice(["train", "valid", "test"])
        rows[:] = [row | {"split": split} if row["dialogue"] == dialogue else row for row in rows]


def move_a_turn(study, rng):
    with study.labels() as rows:
        rng.choice(rows[3:9])["split"] = "test"


def add_a_row(study, rng):
    with study.labels() as rows:
        number = rng.randrange(10, 10**6)
        rows.append(rng.choice(rows) | {"turn": number, "file": f"new{number}.wav", "text": sentence(rng)})
    write_voice(study.root.parent / "clips" / rows[-1]["file"], rng)


def remove_a_row(study, rng):
    with study.labels() as rows:
        rows.remove(rng.choice([row for row in rows if row["turn"] != "1"]))


def swap_two_files(study, rng):
    with study.labels() as rows:
        first, second = rng.sample(rows, 2)
        first["file"], second["file"] = second["file"], first["file"]


def a_clip(study, rng):
    return rng.choice(sorted((study.root.parent / "clips").iterdir()))


def replace_a_clip(study, rng):
    write_voice(a_clip(study, rng), rng)


def damage_a_clip(study, rng):
    a_clip(study, rng).write_bytes(rng.randbytes(50))


def delete_a_clip(study, rng):
    a_clip(study, rng).unlink()


def change_the_channel(study, rng):
    with study.params() as params:
        params["dataset"]["channel"] = "right" if params["dataset"].get("channel") == "left" else "left"


def misspell_the_media(study, rng):
    with study.params() as params:
        params["dataset"]["media"] = "../clisp"


def move_the_project(study, rng):
    study.root = study.root.parent.rename(study.root.parent.with_name(f"moved{rng.randrange(10**9)}")) / "study"
    replace_a_clip(study, rng)


def edit_the_plugins_data(study, rng):
    write_file(study.root / "own/scores.json", json.dumps({"good": rng.random(), "film": rng.random()}))


def edit_the_plugins_helper(study, rng):
    write_file(study.root / "own/helper.py", f"SCALE = {rng.randint(2, 9)}\n")


def edit_the_feature_table(study, rng):
    lines = (path := study.root / "data/tables/units.csv").read_text().splitlines()
    number = rng.randrange(1, len(lines))
    lines[number] = f"{lines[number].rpartition(',')[0]},{rng.random()}"
    write_file(path, "\n".join(lines) + "\n")


def edit_a_feature(study, rng):
    with study.params() as params:
        params["features"]["voice"]["mfccs"] = 7 - params["features"]["voice"]["mfccs"]


def edit_a_run(study, rng):
    with study.params() as params:
        params["runs"]["all"]["lr"] = rng.choice([0.002, 0.02, 0.05])


def edit_the_about(study, rng):
    with study.params() as params:
        params["ablations"]["context"]["about"] = sentence(rng)


def reorder_the_variants(study, rng):
    with study.params() as params:
        ablation = params["ablations"]["context"]
        ablation["variants"] = dict(reversed(list(ablation["variants"].items())))


def withdraw_a_speaker(study, rng):
    study.run("sentifuse", "withdraw", rng.choice(["Carmen", "Farid"]), fails=None)


def go_back_to_the_first_inputs(study, rng):
    study.run("git", "checkout", "first", "--", "params.yaml", "data", "own")


def collect_garbage(study, rng):
    study.run("sentifuse", "store", "gc", "--yes", *rng.choice([[], ["--rewrite"]]), fails=None)


def run_one_stage(study, rng):
    stage = rng.choice(["manifest", "extract@voice", "extract@tuned", "plan", "train@all", "report"])
    study.repro(*rng.choice([[], ["--single-item"], ["--single-item", "--force"]]), stage, fails=None)


def lose_a_folder(study, rng):
    shutil.rmtree(study.root / rng.choice([".sentifuse/pool", "cache/voice", "runs/all", ".dvc/cache"]), True)


EDITS = [
    *(edit_a_label, edit_a_transcript, move_a_dialogue, move_a_turn, add_a_row, remove_a_row, swap_two_files),
    *(replace_a_clip, damage_a_clip, delete_a_clip, change_the_channel, misspell_the_media, move_the_project),
    *(edit_the_plugins_data, edit_the_plugins_helper, edit_the_feature_table, edit_a_feature, edit_a_run),
    *(edit_the_about, reorder_the_variants, withdraw_a_speaker, go_back_to_the_first_inputs),
    *(collect_garbage, run_one_stage, lose_a_folder),
]


def trained(study):
    said = study.run("sentifuse", "train", "all", fails=None)
    return said if isinstance(said, Failed) else table(study.root / "runs/all/predictions.csv")


def searched(study):
    said = study.run("sentifuse", "search", "text", "--trials", 1, "--seeds", 1, "--vary", "window=0:2", fails=None)
    return said if isinstance(said, Failed) else table(study.root / "searches/text.csv")


def exported(study):
    (path := study.root.parent / "export.pkl").unlink(missing_ok=True)
    if isinstance(said := study.run("sentifuse", "store", "export", path, "--run", "all", fails=None), Failed):
        return said
    parts = pickle.loads(path.read_bytes()).values()
    return [
        x
        for part in parts
        for key in ("id", "regression_labels", "audio", "text")
        for x in np.ravel(part[key]).tolist()
    ]


def results(study):
    """Every prediction and table, and the words of the report."""
    files = (
        "runs/all/predictions.csv",
        "runs/text/predictions.csv",
        "ablations/context/table.csv",
        "reports/valid.csv",
    )
    page = re.sub(r"<img .*?>|\w{32}|\d+\.\d+", "", (study.root / "reports/index.html").read_text())
    return [*(cell for file in files for cell in table(study.root / file)), *page.splitlines()]


def check_same(ours, fresh, history):
    assert ours == pytest.approx(fresh, abs=2e-3, nan_ok=True), history


@pytest.mark.parametrize("seed", range(int(os.environ.get("SENTIFUSE_HISTORIES", 2))))
def test_any_history_gives_what_a_fresh_workspace_gives_or_stops(study, tmp_path, seed):
    rng, history = random.Random(seed), []
    study.run("git", "tag", "first")
    # Every edit is met once in two seeds.
    edits = random.Random(seed // 2).sample(EDITS, len(EDITS))[seed % 2 :: 2]
    for number in range(ROUNDS):
        for edit in edits[number::ROUNDS]:
            history.append(edit.__name__)
            edit(study, rng)
        fresh = fresh_copy(study, tmp_path / f"fresh{number}")
        works = not isinstance(fresh.repro(fails=None).output, Failed)
        for command in rng.sample([trained, searched, exported], 2):
            history.append(command.__name__)
            if isinstance(given := command(study), Failed):
                assert re.search("dvc repro|params.yaml", given), (history, given)
            else:
                assert works, history
                check_same(given, command(fresh), history)

        history.append("dvc repro")
        said = study.repro(fails=None).output
        assert isinstance(said, Failed) != works, (history, said)
        if not works:
            with study.params() as params:
                params["dataset"]["media"] = "../clips"
            continue
        check_same(results(study), results(fresh), history)
        for (name, (rows, missing)), theirs in zip(
            sorted(features(study).items()), sorted(features(fresh).items()), strict=True
        ):
            assert (name, missing, rows.keys()) == (theirs[0], theirs[1][1], theirs[1][0].keys()), history
            check_same(np.ravel(list(rows.values())), np.ravel(list(theirs[1][0].values())), history)
        study.commit()
