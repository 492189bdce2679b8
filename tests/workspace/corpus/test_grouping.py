"""Drawn splits keep on one side whatever is not independent."""

import random
from collections import defaultdict

import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.folds import fold_manifests
from sentifuse.manifests.labels import read_labels
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.audit import audit_corpus
from sentifuse.workspace.paths import Workspace
from tests.workspace.driver import Driver, write_rows

RATINGS = [{"id": n, "text": f"Sentence {n // 5}", "rater": n % 5, "label": n % 7} for n in range(300)]
DYADS = [
    {"dialogue": n // 4, "turn": n % 4, "Speaker": f"p{n // 8 * 2 + n % 2}", "text": f"{n}", "label": n % 7}
    for n in range(240)
]


def start(folder, rows, **options):
    notes = init_workspace(folder / "new", write_rows(folder / "labels.csv", rows), language="en", **options)
    return Driver(folder / "new"), "\n".join(notes)


def corpus(driver):
    return Corpus(Workspace(driver.root, driver.root), read_params(driver.root / "params.yaml").dataset)


def find_leak(manifest, field):
    splits = defaultdict(set)
    for u in manifest:
        splits[getattr(u, field)].add(u.split)
    return [value for value, own in splits.items() if len(own) > 1]


@pytest.mark.parametrize(
    ("rows", "whole"),
    [
        (RATINGS, ["text"]),
        ([{"participant": row.pop("rater"), **row} for row in map(dict, RATINGS)], ["text"]),  # they are the raters
        ([row | {"file": f"{row['id'] // 5}.wav", "dialogue": row["id"]} for row in RATINGS], ["media"]),
        ([row | {"Actor ID": row["id"] // 20} for row in RATINGS], ["text", "speaker"]),
        ([{"text": n, "subject": f"S{n % 3}", "label": n} for n in range(30)], ["speaker"]),
        (DYADS, ["dialogue", "speaker"]),
    ],
)
def test_no_person_clip_or_rated_sentence_is_in_two_splits_or_folds(tmp_path, rows, whole):
    driver, _ = start(tmp_path, rows)
    manifest = corpus(driver).manifest
    assert {u.split for u in manifest} == {"train", "valid", "test"}
    folds = list(fold_manifests(manifest, 3, "dataset")) if len(rows) > 30 else []
    assert [find_leak(one, field) for one in (manifest, *folds) for field in whole] == [[]] * len(whole) * (
        1 + len(folds)
    )
    dataset = corpus(driver).dataset
    assert list(read_labels(driver.root / dataset.labels, dataset.columns, dataset.split_seed)) == list(manifest)


def test_what_cannot_be_kept_apart_is_said(tmp_path):
    driver, notes = start(tmp_path, [row | {"Speaker": "AB"[row["turn"] % 2]} for row in DYADS])
    assert "Could not keep each speaker (Speaker) on one side" in notes
    assert find_leak(corpus(driver).manifest, "dialogue") == []


@pytest.mark.parametrize("seed", range(3))
def test_splits_stay_put_when_rows_are_added_removed_and_sorted(tmp_path, seed):
    driver, _ = start(tmp_path, DYADS)
    before, rng = {u.id: u.split for u in corpus(driver).manifest}, random.Random(seed)
    with driver.labels() as rows:
        rows += [row | {"turn": 9, "Speaker": f"a{n}"} for n, row in enumerate(rng.sample(rows[::4], 20))]
        rows[:] = rng.sample(rows, 200)
    after = corpus(driver).manifest
    assert all(before.get(u.id, u.split) == u.split for u in after)
    assert find_leak(after, "dialogue") == find_leak(after, "speaker") == []


def test_a_new_row_that_joins_two_splits_is_named(tmp_path):
    driver, _ = start(tmp_path, DYADS)
    first = {u.split: u for u in corpus(driver).manifest}
    with driver.labels() as rows:
        rows.append(rows[0] | {"dialogue": first["train"].dialogue, "turn": 9, "Speaker": first["test"].speaker})
    with pytest.raises(SentifuseError, match="newer rows join them by speaker or dialogue"):
        corpus(driver)


def test_a_workspace_with_no_grouping_keeps_its_splits_and_the_audit_shows_the_leak(tmp_path):
    driver, _ = start(tmp_path, RATINGS)
    with driver.params() as params:
        del params["dataset"]["group_by"]
    leaked = find_leak(corpus(driver).manifest, "text")
    findings = audit_corpus(corpus(driver), read_params(driver.root / "params.yaml")).findings
    assert len(findings["same sentence in two splits"]) == len(leaked) > 30
