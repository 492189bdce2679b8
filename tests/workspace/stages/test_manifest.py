import sys

from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.corpus.manifest_file import recorded_manifest
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.stages import manifest


def test_with_nothing_changed_it_ends_before_reading_anything(workspace):
    workspace.repro("manifest")
    blocked = "import sys; sys.modules.update(numpy=None, h5py=None); from sentifuse.cli import main; main()"
    workspace.run(sys.executable, "-c", blocked, "stage", "manifest")


def test_an_edit_while_it_runs_is_seen_the_next_time(workspace, monkeypatch):
    paths, record = Workspace(workspace.root, workspace.root), Corpus.record

    def record_then_edit(corpus):
        record(corpus)
        with workspace.labels() as rows:
            rows[0]["label"] = "0.25"

    with monkeypatch.context() as patch:
        patch.setattr(Corpus, "record", record_then_edit)
        manifest.run(paths)
    manifest.run(paths)
    assert recorded_manifest(paths).utterances[0].label == 0.25
