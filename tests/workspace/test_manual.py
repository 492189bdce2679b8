"""The manual's commands and code, as they stand there. Only the encoders and the schedules are made small."""

import csv
import pickle
import re
import shlex
import shutil

import numpy as np
from ruamel.yaml import YAML

from sentifuse.cache.store import Store
from tests.media import DEMO, FACE_CLIP
from tests.workspace.commands.test_store_import_export import OPENFACE, features
from tests.workspace.conftest import DIALOGUES
from tests.workspace.driver import Driver, demo_rows, write_rows


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DEMO.parent / page).read_text(), re.DOTALL)


def follow(driver, *scripts):
    """A line that is one plain command needs no shell."""
    lines = (line for script in scripts for line in script.splitlines())
    commands = (["sh", "-ec", line] if "&&" in line else shlex.split(line, comments=True) for line in lines)
    return "".join(driver.run(*command) for command in commands)


def make_small(driver, tiny_bert):
    with driver.params() as params:
        text = params["features"]["roberta"] | {"model": tiny_bert, "layers": [2]}
        params["features"] = {"roberta": text, "librosa": params["features"]["librosa"]}
        for run in params["runs"].values():
            run |= {"seeds": 1, "epochs": 1, "model": {"width": 8}}
            run["streams"] = {s: f for s, f in (("text", "roberta"), ("audio", "librosa")) if s in run["streams"]}
        del params["runs"]["text"]


def test_the_manual_from_the_first_run_on(tmp_path, tiny_bert, monkeypatch):
    rows, pickled = demo_rows(DIALOGUES), features(aligned=False)
    for dialogue in DIALOGUES:
        shutil.copytree(DEMO / "clips" / dialogue, tmp_path / "Raw" / dialogue)
    shutil.copy(FACE_CLIP, tmp_path / "new.mp4")
    write_rows(tmp_path / "label.csv", rows)
    shutil.copytree(DEMO / "clips/synthetic09", tmp_path / "other/synthetic09")
    write_rows(tmp_path / "other/label.csv", demo_rows({"synthetic09": "test"}))
    for part, dialogue in zip(pickled.values(), DIALOGUES, strict=False):
        part["id"] = [f"{dialogue}$_${turn}" for turn in range(1, 5)]
        part["vision"][0, :3] = 1
    (tmp_path / "unaligned_50.pkl").write_bytes(pickle.dumps(pickled))
    (tmp_path / "processed").mkdir()
    for row in rows:
        (tmp_path / f"processed/{row['video_id']}_{row['clip_id']}.csv").write_text(OPENFACE)

    _, example, ablations = blocks("README.md", "sh")
    init, _, rest = example.partition("cd my-study\n")
    shutil.copytree(tmp_path / "Raw", tmp_path / "demo/clips")
    shutil.copy(tmp_path / "label.csv", tmp_path / "demo/labels.csv")
    follow(Driver(tmp_path), init)
    make_small(study := Driver(tmp_path / "my-study"), tiny_bert)
    first_run, _, later = rest.partition("sentifuse predict")
    assert "ΔMAE from its own text alone [95% interval]  Verdict" in follow(study, first_run)
    study.forks = True
    follow(study, f"sentifuse predict{later}", ablations)
    assert "no router" in (study.root / "reports/index.html").read_text()
    pages = ("benchmarks", "data", "predict", "mmsa", "tuning", "targets")
    said = follow(study, *(script for page in pages for script in blocks(f"docs/{page}.md", "sh")))
    assert all(part in said for part in ("0 transcribed, 20 kept", "5 labelled test rows: MAE", "The best: "))
    assert all(
        (tmp_path / made).exists()
        for made in ("mosi/dvc.yaml", "emotions/dvc.yaml", "from-pickle/dvc.yaml", "features.pkl")
    )

    monkeypatch.chdir(study.root)
    exec(*blocks("docs/predict.md", "python"), names := {})
    with (study.root / "other.csv").open() as file:
        written = [float(row["prediction"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose([result.prediction for result in names["results"]], written, atol=1e-5)


def test_sharing_and_then_cutting_deleted_rows_from_the_shards(workspace, tmp_path):
    share = blocks("docs/team.md", "sh")[0]  # the others are in test_team.py and test_withdraw.py
    workspace.run("git", "clone", "--quiet", "--bare", ".", tmp_path / "origin")
    workspace.run("git", "remote", "add", "origin", tmp_path / "origin")
    workspace.run("git", "config", "push.default", "current")
    follow(workspace, share.replace("/shared/folder", str(tmp_path / "remote")))
    before = {name: Store(workspace.root / "cache" / name).read("mean") for name in ("words", "librosa")}
    with workspace.labels() as rows:
        rows[:] = [row for row in rows if row["video_id"] != "synthetic01"]
    assert "Run `dvc repro extract` first" in workspace.run("sentifuse", "store", "gc", "--rewrite", fails=True)
    workspace.repro("extract")
    workspace.run("sentifuse", "store", "gc", "--rewrite", "--yes")
    workspace.repro()
    workspace.run("dvc", "push")
    workspace.run("dvc", "gc", "--workspace", "--cloud", "--force")

    everything = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for name, rows in before.items():
        kept = {id_: values for id_, values in rows.items() if not id_.startswith("synthetic01/")}
        assert {id_ for id_, values in rows.items() if values.tobytes() in everything} == set(kept)
        np.testing.assert_equal(Store(workspace.root / "cache" / name).read("mean"), kept)


def test_the_manuals_examples_agree(finished, monkeypatch):
    monkeypatch.chdir(finished[0].root)
    names = {}
    for code in blocks("docs/store.md", "python"):
        exec(code, names)
    np.testing.assert_equal(names["vector"], names["vectors"]["synthetic01/1"])
    assert names["batch"]["audio"].shape[:2] == (10, 3)


def test_the_manuals_ablation_runs(workspace):
    with workspace.params() as params:
        params["runs"]["gcmn"]["context"] = "pooled"
        params["ablations"] = YAML().load(*blocks("docs/ablations.md", "yaml"))["ablations"]
    assert "mine: 4 trained, 2 reused" in workspace.repro().output
    assert len((workspace.root / "ablations/mine/table.md").read_text().splitlines()) == 2 + 6


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    def headings(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in (*DEMO.parent.glob("*.md"), *DEMO.parent.glob("docs/*.md")):
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)
        ):
            target = page.parent / (file or page.name)
            assert target.exists() and (not anchor or anchor in headings(target)), (page.name, file, anchor)
