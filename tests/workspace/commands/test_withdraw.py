"""Withdrawing a participant, alone and in a team."""

import pickle
import shutil

import numpy as np
import pytest

from sentifuse.cache.store import Store
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.paths import Workspace
from tests.workspace.commands.test_store_import_export import features as mmsa_features
from tests.workspace.driver import Driver, write_rows
from tests.workspace.study import features, make_study
from tests.workspace.test_manual import blocks, follow


def traces(study, speaker):
    """The bytes of all that is theirs: name, ids, transcripts, labels, features and clip names."""
    with study.labels() as rows:
        theirs = [row for row in rows if row["speaker"] == speaker]
    ids = [f"{row['dialogue']}/{row['turn']}" for row in theirs]
    stores = features(study)
    vectors = [stores[name][0][id_].tobytes() for name in ("words", "tuned", "voice", "units") for id_ in ids]
    words = [speaker, theirs[0]["dialogue"], *(x for row in theirs for x in (row["text"], f",{row['label']},"))]
    return [*vectors, *(word.encode() for word in words)]


def holders(study, found):
    files = (path for path in study.root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return [path.relative_to(study.root) for path in files if any(trace in path.read_bytes() for trace in found)]


def corpus_of(root):
    return Corpus(Workspace(root, root), read_params(root / "params.yaml").dataset).manifest


def test_a_speaker_leaves_everything_and_the_others_are_not_encoded_again(study):
    found, before = traces(study, "Esther"), features(study)
    with study.params() as params:  # so that the pool and DVC's cache hold an older recipe too
        params["features"]["voice"]["mfccs"] = 5
    study.repro("extract@voice")
    shutil.copy(study.root / "data/labels.csv", study.root / "backup.csv")
    said = study.run("sentifuse", "withdraw", "esther")
    assert "Removed 3 utterances from data/tables/units.csv, data/labels.csv" in said
    assert all(part in said for part in ("Esther1.wav", "    backup.csv", "Git's history", "DVC remote"))
    (study.root / "backup.csv").unlink()
    assert holders(study, found) == []
    np.testing.assert_equal(features(study)["tuned"][0]["talk5/1"], before["tuned"][0]["talk5/1"])

    repro = study.repro()
    assert ("tuned on" in repro.output, set(repro.counts.values())) == (False, {(0, 15, 0)})
    assert holders(study, found) == []


@pytest.mark.parametrize("merger", [pytest.param("withdrawer", marks=pytest.mark.slow), "teammate"])
def test_a_withdrawal_holds_through_the_manuals_merge(study, tmp_path, merger):
    found = traces(study, "Farid")  # the last rows, next to which the teammate adds one
    study.share(tmp_path / "remote")
    teammate = study.clone(tmp_path / "teammate")
    teammate.run("dvc", "pull")
    with (teammate.root / "data/labels.csv").open("a", newline="") as file:
        file.write("talk6,1,Gustav,none.wav,it was very good,1.5,test\r\n")
    study.run("sentifuse", "withdraw", "Farid")
    for driver in (study, teammate):
        driver.repro()
        driver.run("git", "commit", "--all", "--message", "Work")
        driver.run("dvc", "push")

    ours, theirs = (study, teammate) if merger == "withdrawer" else (teammate, study)
    ours.run("git", "pull", "--no-rebase", theirs.root, fails=True)
    assert "Farid" in (ours.root / "data/labels.csv").read_text()  # git has brought them back
    ours.run("git", "checkout", "--ours", "dvc.lock", "manifests/features")
    repro = ours.repro()
    assert "Removed withdrawn rows from data/labels.csv" in repro.output
    assert {encoded for encoded, _, _ in repro.counts.values()} == {0}, repro.output
    assert "talk6/1" in features(ours)["words"][0]
    assert holders(ours, found) == []

    ours.commit()
    ours.run("dvc", "push")
    newcomer = ours.clone(tmp_path / "newcomer")
    newcomer.run("dvc", "pull")
    assert newcomer.repro().stages - {"plan", "report"} == set()


def test_a_clone_that_never_pulled_fetches_none_of_their_rows(study, tmp_path):
    found = traces(study, "Carmen")
    study.share(tmp_path / "remote")
    clone = study.clone(tmp_path / "clone")
    clone.run("sentifuse", "withdraw", "talk2")
    repro = clone.repro("extract")
    assert (repro.counts["voice"], "tuned on 6 training" in repro.output) == ((0, 15, 0), True)
    assert holders(clone, found) == []


def test_the_manuals_steps_clear_the_remote_and_the_clips_inside(tmp_path, tiny_bert):
    study = make_study(tmp_path, tiny_bert, media="clips")
    with study.params() as params:
        params["runs"], params["ablations"] = {"text": params["runs"]["text"]}, {}
    study.repro()
    found = traces(study, "Boris")
    study.share(study.root / "remote")
    script = blocks("docs/team.md", "sh")[2].replace("P07", "Boris").replace("--cloud", "--cloud --force")
    follow(study, script.replace(" && git push", ""))
    assert holders(study, found) == []
    assert sorted(path.name[0] for path in study.root.glob("clips/*")) == sorted("ACDEF" * 3)


def test_other_rows_keep_their_ids_and_splits_where_turns_are_counted(tmp_path):
    rows = [{"dialogue": f"d{n // 4}", "actor": f"p{n // 2}", "text": f"{n}\nwords", "label": n} for n in range(80)]
    units = write_rows(tmp_path / "units.csv", [{"id": f"d{n // 4}/{n % 4 + 1}", "smile": n} for n in range(80)])
    init_workspace(root := tmp_path / "new", write_rows(tmp_path / "labels.csv", rows), tables=[f"face:u={units}"])
    with (driver := Driver(root, forks=True)).params() as params:
        params["features"], params["runs"] = (
            {"u": params["features"]["u"]},
            {"r": {"head": "ridge", "streams": {"face": "u"}}},
        )
    before = corpus_of(root)
    driver.run("sentifuse", "withdraw", *(gone := [f"p{n}" for n in range(0, 20, 2)]))
    assert list(corpus_of(root)) == [u for u in before if u.speaker not in gone]
    assert len((root / "data/tables/u.csv").read_text().splitlines()) == 1 + 60
    assert "p2," not in (root / "data/split_groups.csv").read_text()


def test_an_import_loses_their_rows(study, tmp_path):
    pickled = mmsa_features(aligned=False)
    for part, dialogues in zip(pickled.values(), ([0, 1], [2, 3], [4, 5]), strict=True):
        part["id"] = [f"talk{dialogue}$_${turn}" for dialogue in dialogues for turn in (1, 2)]
        part["vision"][0, :3] = 1
    (tmp_path / "features.pkl").write_bytes(pickle.dumps(pickled))
    study.run("sentifuse", "store", "import", tmp_path / "features.pkl")
    before = Store(study.root / "data/imported/mmsa_audio").read("sequence")
    study.run("sentifuse", "withdraw", "Farid")
    assert holders(study, [before["talk5/2"].tobytes(), b"talk5"]) == []
    after = Store(study.root / "data/imported/mmsa_audio").read("sequence")
    np.testing.assert_equal(after, {id_: steps for id_, steps in before.items() if "talk5" not in id_})


def test_a_name_that_is_wrong_or_means_two_things_changes_nothing(study):
    with study.labels() as rows:
        rows[0]["speaker"] = "talk5"
    assert "Did you mean 'Carmen'" in study.run("sentifuse", "withdraw", "Boris", "Karmen", fails=True)
    assert "Write speaker:talk5 or dialogue:talk5" in study.run("sentifuse", "withdraw", "talk5", fails=True)
    assert not (study.root / "data/withdrawn.csv").exists()


def test_the_only_validation_speaker_can_be_withdrawn_too(study):
    found = traces(study, "Dmitri")
    assert "no labelled row in the split 'valid'" in study.run("sentifuse", "withdraw", "Dmitri")
    assert holders(study, found) == []


def test_their_clips_are_those_that_the_table_names_now(study):
    with study.labels() as rows:
        rows[0]["file"], rows[-1]["file"] = rows[-1]["file"], rows[0]["file"]
    said = study.run("sentifuse", "withdraw", "Farid")
    assert ("Annika1.wav" in said, "Farid3.wav" in said, "cut from too" in said) == (True, False, False)
