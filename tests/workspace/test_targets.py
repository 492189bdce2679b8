"""A study with several targets and no test split, through DVC."""

import csv
import json
import random
import re
import shutil

import pytest

from sentifuse.cache.store import Store
from sentifuse.workspace.predicting import Predictor
from tests.workspace.driver import Driver, shell, write_rows

PEOPLE = ("Annika", "Boris", "Carmen", "Dmitri")
WORDS = {"joy": "good", "anger": "bad", "calm": "fine"}
VALENCE = {"joy": 7, "anger": 2, "calm": 5}
OWN_HEAD = """
import os, torch, sentifuse

class Own(torch.nn.Module):
    def __init__(self, widths, outputs):
        super().__init__()
        self.outputs, self.last = torch.nn.Linear(widths["face"], outputs), lambda x: x[:, -1]
        with open("pids", "a") as file:
            print(os.getpid(), file=file)

    def forward(self, batch):
        return sentifuse.Output(self.outputs(self.last(batch.streams["face"])))
"""


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="session")
def finished_folds(tmp_path_factory, tiny_bert):
    """The emotion shows in the words and in a table of the face, and two flags lie in a second table."""
    rng, project, rows, face, acts = random.Random(0), tmp_path_factory.mktemp("folds"), [], [], []
    for number, speaker in enumerate(PEOPLE):
        for turn, emotion in enumerate(rng.sample([*WORDS] * 4, 12)):
            key, text = {"dialogue": f"talk{number}", "turn": turn}, f"{WORDS[emotion]} {'a ' * turn}{'b ' * number}"
            ratings = {f"v{rater}": VALENCE[emotion] + rng.choice([-1, 0, 1]) for rater in (1, 2)}
            rows.append(key | {"speaker": speaker, "text": text, "emotion": emotion} | ratings)
            face.append(key | {name: (name == emotion) + rng.gauss(0, 0.1) for name in WORDS} | {"asks": turn % 2})
            acts.append(key | {"asks": turn % 2, "laughs": int(emotion == "joy")})
    tables = [
        write_rows(project / f"{n}.csv", own) for n, own in (("labels", rows), ("acts", acts[1:]), ("face", face))
    ]
    shell(
        project,
        *("sentifuse", "init", "study", "--labels", tables[0], "--labels", tables[1], "--folds", "speaker"),
        *("--target", "emotion=emotion", "--target", "valence=v1,v2", "--target", "acts:flags=asks,laughs"),
        *("--table", f"face:units={tables[2]}", "--language", "en"),
    )
    study, words = Driver(project / "study", forks=True), {"extractor": "text", "model": tiny_bert}
    with study.params() as params:
        params["features"] = {"words": words | {"precision": "exact"}, "units": params["features"]["units"]}
        both, quick = {"text": "words", "face": "units"}, {"seeds": 2, "epochs": 2, "model": {"width": 8}}
        params["runs"] = {
            "all": {"head": "gcmn", "streams": both, "window": "all", "context": "turns", "speakers": "apart", **quick},
            "face": {"head": "ridge", "streams": {"face": "units"}, "seeds": 1, "targets": "emotion"},
        }
        params["ablations"] = {"blind": {"base": "face", "variants": {"no face": {"test": {"drop": ["face"]}}}}}
    output = study.repro().output
    study.commit()
    return study, output


@pytest.fixture
def folds(finished_folds, tmp_path):
    shell(tmp_path, "cp", "-a", finished_folds[0].root, "study")
    return Driver(tmp_path / "study", forks=True)


def test_every_row_is_held_out_once_for_each_seed_and_target(finished_folds):
    rows = read(finished_folds[0].root / "runs/all/predictions.csv")
    assert list(rows[0])[:5] == ["id", "split", "seed", "label", "prediction"]
    assert list(rows[0])[5:] == ["p_anger", "p_calm", "p_joy", "p_asks", "p_laughs", "target", "fold"]
    assert len({(row["id"], row["seed"], row["target"]) for row in rows}) == len(rows) == 48 * 2 * 3
    assert {(row["split"], row["fold"], row["id"][4]) for row in rows} == {
        ("cv", name, str(n)) for n, name in enumerate(PEOPLE)
    }


def test_the_report_leads_with_the_folds_and_shows_each_and_a_constant_guess(finished_folds):
    page = (finished_folds[0].root / "reports/index.html").read_text()
    text = " ".join(re.sub(r"<.*?>", " ", page).split())
    assert "On emotion, face scores Weighted F1 100.0" in text and "in cross-validation" in text
    assert "A constant guess scores Weighted F1 16.7" in text and "Krippendorff" in text
    assert all(f"<tr><th>{name}</th><td>12</td>" in page for name in PEOPLE)


def test_a_dropped_stream_is_scored_on_every_fold(finished_folds):
    scores = {row["variant"]: row for row in read(finished_folds[0].root / "ablations/blind/table.csv")}
    assert float(scores["face"]["accuracy"]) == 1 and float(scores["no face"]["accuracy"]) == pytest.approx(1 / 3)


@pytest.mark.slow
def test_folds_and_variants_side_by_side_give_what_they_give_in_turn(folds, monkeypatch):
    (folds.root / "own.py").write_text(OWN_HEAD)
    with folds.params() as params:
        variants = {"slow": {"lr": 1e-4}, "own": {"head": "own.py:Own"}, "blind": {"test": {"drop": ["face"]}}}
        params["ablations"] = {"many": {"base": "all", "variants": variants}}
    folds.repro("plan")
    tables = []
    for workers in ("16", "1"):
        monkeypatch.setenv("SENTIFUSE_WORKERS", workers)
        shell(folds.root, "rm", "-rf", "ablations/many", ".sentifuse/trials", ".dvc/cache", "pids")
        assert "2 trained, 2 reused" in folds.repro("--force", "--single-item", "ablate@many").output
        tables.append((folds.root / "ablations/many/table.csv").read_text())
        assert (len(set((folds.root / "pids").read_text().split())) > 2) == (workers == "16")
    assert tables[0] == tables[1]


def test_score_gives_the_runs_own_metrics_wherever_the_file_lies(finished_folds, tmp_path):
    study, run = finished_folds[0], finished_folds[0].root / "runs/all"
    expected = json.loads((run / "metrics.json").read_text())["cv"]
    for path in (run / "predictions.csv", shutil.copy(run / "predictions.csv", tmp_path)):
        scores = json.loads(study.run("sentifuse", "score", path, "--json"))
        assert scores == {name: pytest.approx({m: x["mean"] for m, x in own.items()}) for name, own in expected.items()}


def test_predict_gives_each_targets_prediction_with_its_probabilities(finished_folds):
    study = finished_folds[0]
    results = Predictor(study.root / "runs/face")(study.root / "data/labels.csv")
    assert all(r.prediction == r.label == max(r.probabilities, key=r.probabilities.get) for r in results)
    [result] = (r.as_json() for r in Predictor(study.root / "runs/all")(text="good"))
    assert sum(result["probabilities"].values()) == pytest.approx(1) and result["prediction"] in WORDS
    assert 1 < result["targets"]["valence"]["prediction"] < 8
    assert list(result["targets"]["acts"]["probabilities"]) == ["asks", "laughs"]


def test_a_run_that_tells_speakers_apart_refuses_a_table_without_them(finished_folds, saved):
    path = saved("dialogue,text\na,good\na,bad\n")
    assert "a/1 has no speaker" in finished_folds[0].run("sentifuse", "predict", "runs/all", path, fails=True)


def test_changing_a_target_encodes_nothing_and_trains_only_the_runs_that_learn_it(folds):
    with folds.params() as params:
        params["dataset"]["targets"]["valence"] |= {"columns": ["v1"], "neutral": 5}
    assert folds.repro("train").stages == {"plan", "train@all"}


def test_withdrawing_a_speaker_reaches_the_second_table(folds):
    folds.run("sentifuse", "withdraw", "Dmitri", "--yes")
    assert {row["dialogue"] for row in read(folds.root / "data/targets/acts.csv")} == {"talk0", "talk1", "talk2"}
    folds.repro("train@face")
    assert {row["fold"] for row in read(folds.root / "runs/face/predictions.csv")} == set(PEOPLE[:3])


def test_an_adapter_is_tuned_for_each_fold_and_never_on_its_held_out_rows(folds, tmp_path):
    with folds.params() as params:
        params["features"]["words"]["adapt"] = {"rank": 2, "epochs": 2, "lr": 0.02}
        params["runs"] = {"text": {"head": "ridge", "streams": {"text": "words"}, "seeds": 1, "targets": "emotion"}}
        params["ablations"] = {}

    def by_fold():
        rows = read(folds.root / "runs/text/predictions.csv")
        return {name: [row["p_joy"] for row in rows if row["fold"] == name] for name in PEOPLE}

    assert re.findall(r"tuned on (\d+)", folds.repro("train").output) == ["24"] * 4 + ["36"]
    before, adapters = by_fold(), {Store(path).index.recipe.id for path in folds.root.glob("cache/words/fold-*")}
    assert len(adapters) == 4 and "words/fold-4: intact" in folds.run("sentifuse", "store", "verify")
    folds.run("sentifuse", "store", "gc", "--yes")
    assert all((folds.root / ".sentifuse/pool" / recipe).exists() for recipe in adapters)

    folds.share(tmp_path / "remote")
    assert "tuned on" not in folds.clone(tmp_path / "clone").repro("--force", "--no-run-cache", "extract@words").output

    with folds.labels() as rows:
        for row in rows:
            row["emotion"] = "joy" if row["speaker"] == "Annika" else row["emotion"]
    folds.repro("train")
    assert [name for name, own in by_fold().items() if own == before[name]] == ["Annika"]


def test_probe_and_search_choose_by_the_targets_own_metric(folds):
    assert "The best Weighted F1 is that of mean at layer" in folds.run("sentifuse", "probe", "words")
    assert "The best MAE is" in folds.run("sentifuse", "probe", "words", "--target", "valence")
    folds.run("sentifuse", "search", "face", "--vary", "window=0,3", "--trials", "3")
    scores = [float(row["f1_weighted"]) for row in read(folds.root / "searches/face.csv")]
    assert scores == sorted(scores, reverse=True) and scores[0] == 1
