"""Adapted features, through DVC."""

import re
import shutil

import pytest

from sentifuse.cache.store import Store
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.adapters import with_adapter
from sentifuse.workspace.features.requests import with_training_hash
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.predicting import Predictor
from tests.workspace.commands.test_predict import recorded
from tests.workspace.driver import write_rows


@pytest.fixture
def adapted(workspace):
    with workspace.params() as params:
        params["features"]["words"] |= {"adapt": {"rank": 2, "epochs": 4, "lr": 0.02}, "precision": "exact"}
    return workspace


def tuned_anew(driver):
    """The adapter's hash, from a pool that holds nothing."""
    shutil.rmtree(driver.root / ".sentifuse")
    paths = Workspace(driver.root, driver.root)
    corpus = Corpus(paths, (params := read_params(paths.params)).dataset)
    settings = with_training_hash(corpus, Revisions(paths).pin(params.features["words"]))
    return settings.trained_on, with_adapter(corpus, "words", settings).adapter


def test_no_validation_or_test_row_reaches_the_adapter(adapted):
    before = tuned_anew(adapted)
    with adapted.labels() as rows:
        for row in rows:
            row |= {} if row["mode"] == "train" else {"label": -float(row["label"]), "text": "hated it"}
    assert tuned_anew(adapted) == before
    for change in ({"label": "0.123"}, {"text": "very good"}, {"mode": "valid"}):
        with adapted.labels() as rows:
            rows[0] |= change
        after = tuned_anew(adapted)
        assert set(after).isdisjoint(before)
        before = after


def test_it_is_tuned_once_for_the_team_and_travels_with_the_run(adapted, tmp_path):
    model = read_params(adapted.root / "params.yaml").features["words"].model
    frozen = TextSettings(model=model, precision="exact").load().encode(["fine"])[0]["mean"]
    with adapted.labels() as rows:
        rows[15]["text"] = "fine"
    first = adapted.repro("train@gcmn")
    assert "words: tuned on 10 training utterances" in first.output
    store = Store(adapted.root / "cache/words")
    assert abs(store.read("mean")["synthetic04/1"] - frozen).max() > 0.001
    assert "words" not in adapted.run("sentifuse", "store", "gc", "--yes")

    run, expected = shutil.copytree(adapted.root / "runs/gcmn", tmp_path / "run"), recorded(adapted.root / "runs/gcmn")
    results = Predictor(run)(adapted.root / "data/labels.csv", media=adapted.root / "clips")
    assert {r.id: r.prediction for r in results if r.id in expected} == pytest.approx(expected, abs=1e-4)

    adapted.share(tmp_path / "remote")
    clone = adapted.clone(tmp_path / "clone")
    with clone.labels() as rows:
        rows[19]["text"] = "very good"
    repro = clone.repro("extract@words")
    assert ("tuned on" in repro.output, repro.counts) == (False, {"words": (1, 19, 0)})
    assert Store(clone.root / "cache/words").index.recipe == store.index.recipe

    (clone.root / "cache/words/adapter.safetensors").unlink()
    assert "adapter.safetensors is missing" in clone.run("sentifuse", "store", "verify", "cache/words", fails=True)


def test_a_pinned_adapter_outlives_corrections_but_never_scores_a_row_that_it_saw(adapted):
    [adapter] = re.findall(r"as the adapter (\w+)", adapted.repro("extract@words").output)
    with adapted.params() as params:
        params["features"]["words"]["adapter"] = adapter
    with adapted.labels() as rows:
        rows[4] |= {"text": "very good", "label": "0.5"}
    repro = adapted.repro("train@gcmn")
    assert ("tuned on" in repro.output, repro.counts) == (False, {"words": (1, 19, 0)})
    adapted.run("sentifuse", "store", "gc", "--yes")
    assert adapted.repro("--force", "extract@words").counts == {"words": (0, 20, 0)}

    with adapted.labels() as rows:
        rows[4]["mode"] = "test"
    for command in (("sentifuse", "train", "gcmn"), ("dvc", "repro")):
        assert "was tuned on synthetic01/5, which is no longer" in adapted.run(*command, fails=True)
    with adapted.params() as params:
        params["features"]["words"]["adapter"] = "f" * 32
    assert "is not on this machine" in adapted.repro(fails=True).output


def test_a_history_is_tuned_on_encoded_predicted_and_explained_alike(adapted, tmp_path):
    with adapted.params() as params:
        params["features"]["words"]["adapt"]["history"] = 1
    assert "take `context` out" in adapted.repro(fails=True).output
    with adapted.params() as params:
        params["features"]["words"]["context"] = 0
        params["runs"]["gcmn"] = {"head": "gcmn", "streams": {"text": "words"}, "window": 0, "seeds": 1, "epochs": 2}
    with adapted.labels() as rows:
        rows[0]["label"], rows[16]["text"] = "", "not\ngood film"
    [adapter] = re.findall(r"as the adapter (\w+)", adapted.repro("train@gcmn").output)
    predictor, expected = (
        Predictor(shutil.copytree(adapted.root / "runs/gcmn", tmp_path / "run")),
        recorded(adapted.root / "runs/gcmn"),
    )
    results = predictor(adapted.root / "data/labels.csv")
    assert {r.id: r.prediction for r in results if r.id in expected} == pytest.approx(expected, abs=1e-4)

    def last(*texts, **options):
        rows = [{"dialogue": "a", "turn": turn, "text": text} for turn, text in enumerate(texts)]
        return predictor(write_rows(tmp_path / "new.csv", rows), **options)[-1]

    whole = last("bad", "not good", explain=True)
    assert last("very good", "bad", "not good").prediction == pytest.approx(whole.prediction, abs=1e-5)
    assert abs(last("very good", "not good").prediction - whole.prediction) > 1e-4
    lost = [whole.prediction - last("bad", text).prediction for text in ("good", "not")]
    assert [word["effect"] for word in whole.words] == pytest.approx(lost, abs=1e-5)

    with adapted.params() as params:
        params["features"]["words"]["adapter"] = adapter
    with adapted.labels() as rows:
        rows[17]["text"] = "very bad"
    assert adapted.repro("extract@words").counts == {"words": (2, 18, 0)}
    assert "layer" in adapted.run("sentifuse", "probe", "words")
    with adapted.labels() as rows:
        rows[0]["mode"] = "test"  # it has no label, but was read as the next turn's history
    assert "was tuned on synthetic01/1, which is no longer a training row" in adapted.repro(fails=True).output


def test_no_training_turn_is_joined_into_a_test_turns_adapted_context(adapted):
    with adapted.labels() as rows:
        rows[3]["mode"] = rows[4]["mode"] = "test"
    adapted.repro("extract@words")
    index = Store(adapted.root / "cache/words").index
    assert "synthetic01/4" not in index.joined[2]
    assert index.joined[2]["synthetic01/5"] == index.rows["synthetic01/4"]
