import re
import shutil
from pathlib import Path

import h5py
import pytest

from sentifuse.cache.store import Store
from sentifuse.files import file_digest
from sentifuse.pipeline.extractors.clip_checks import CheckSettings
from sentifuse.workspace.commands.store_gc import collect, find_garbage
from sentifuse.workspace.commands.withdraw import Withdrawal
from sentifuse.workspace.features.requests import recipe_of
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.stages import extract, train


def test_ls_shows_recipes_and_counts(finished):
    output = finished[0].run("sentifuse", "store", "ls")
    assert re.search(r"librosa: 19 rows, 1 missing, 0\.\d MB\n  acoustics v1 .*mfccs=20", output)


@pytest.mark.parametrize(("pattern", "pushed"), [("*.h5", False), ("*.h5", True), ("index.json", False)])
def test_damage_is_named_and_never_trained_on_and_the_remedy_mends_it(workspace, tmp_path, pattern, pushed):
    if pushed:
        workspace.share(tmp_path / "remote")
    for path in (workspace.root / "cache/librosa").glob(pattern):
        path.chmod(0o644)
        path.write_bytes(path.read_bytes()[:-1] + b"!")  # in place, so DVC's cache is damaged too
    verified = workspace.run("sentifuse", "store", "verify", fails=True)
    assert f"{path.name} is damaged" in verified
    assert "words: intact" in verified
    remedy = re.search("is damaged.*`dvc repro (.*)`", workspace.run("sentifuse", "train", "mcaf", fails=True))[1]
    assert workspace.repro(*remedy.split()).counts == {
        "librosa": (19, 0, 1) if (pattern, pushed) == ("*.h5", False) else (0, 19, 1)
    }
    workspace.run("sentifuse", "store", "verify")


def test_gc_asks_first_and_keeps_what_is_in_use(workspace):
    assert "Nothing to remove" in workspace.run("sentifuse", "store", "gc")
    with workspace.params() as params:
        del params["features"]["words"], params["runs"]["gcmn"]
    before = set(workspace.root.glob(".sentifuse/pool/*/*.h5"))
    assert "cache/words (a feature that is not in params.yaml)" in workspace.run(
        "sh", "-c", "echo n | sentifuse store gc", fails=True
    )
    assert set(workspace.root.glob(".sentifuse/pool/*/*.h5")) == before
    workspace.run("sh", "-c", "echo y | sentifuse store gc")
    kept = Store(workspace.root / "cache/librosa").index
    assert {path.name for path in workspace.root.glob("cache/*/*.h5")} == set(kept.shards)
    recipes = (kept.recipe.id, recipe_of(CheckSettings()).id)  # the audit's facts stay too
    assert set(workspace.root.glob(".sentifuse/pool/*/*.h5")) == {p for p in before if p.parent.name in recipes}


def test_a_teammates_newer_format_is_named_and_never_trained_on(workspace):
    store = Store(folder := workspace.root / "cache/librosa")
    newer = shutil.copyfile(folder / next(iter(store.index.shards)), workspace.root / "newer.h5")
    with h5py.File(newer, "r+") as file:
        file.attrs["format_version"] = 2
    Store.publish(folder, store.index, [newer := newer.rename(newer.with_stem(file_digest(newer)))])
    workspace.run("dvc", "commit", "--force", "extract@librosa")
    output = workspace.repro("train@mcaf", fails=True).output
    assert f"{newer.name} has format 2, which is newer than this sentifuse. Upgrade" in output


def test_where_read_only_files_cannot_be_deleted_or_replaced_as_on_windows(study, monkeypatch):
    def refusing(change, target_of):
        def refuse(*paths, **options):
            if (target := Path(target_of(paths))).is_file() and not target.stat().st_mode & 0o200:
                refused.append(target)
                raise PermissionError(13, "Access is denied", str(target))
            return change(*paths, **options)

        return refuse

    refused, paths = [], Workspace(study.root, study.root)
    with study.labels() as rows:
        del rows[-1]
    study.repro("extract")
    monkeypatch.chdir(study.root)
    monkeypatch.setattr(Path, "unlink", refusing(Path.unlink, lambda paths: paths[0]))
    monkeypatch.setattr(Path, "replace", refusing(Path.replace, lambda paths: paths[1]))
    extract.run(paths, "words")
    train.run(paths, "text")
    collect(paths, find_garbage(paths, rewrite=True))
    list(Withdrawal(paths, ["Esther"]).carry_out())
    assert {path.suffix for path in refused} >= {".h5", ".json", ".csv"}
    assert len(Store(paths.cache("words")).read("mean")) == 14
