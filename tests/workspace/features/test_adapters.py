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
    return settings.trained_on, with_adapter(paths, "words", settings, corpus.adapter_rows).adapter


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


def test_no_training_turn_is_joined_into_a_test_turns_adapted_context(adapted):
    with adapted.labels() as rows:
        rows[3]["mode"] = rows[4]["mode"] = "test"
    adapted.repro("extract@words")
    index = Store(adapted.root / "cache/words").index
    assert "synthetic01/4" not in index.joined[2]
    assert index.joined[2]["synthetic01/5"] == index.rows["synthetic01/4"]
