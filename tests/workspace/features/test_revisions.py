import pytest

from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.paths import Workspace
from tests.media import save_tiny_bert


@pytest.mark.slow
def test_an_update_on_the_hub_changes_nothing_until_the_user_asks(workspace, tmp_path, monkeypatch):
    """The hub is played by its cache on disk, which is what its client goes by when it is offline."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    workspace.forks = False  # the client reads these as it is imported

    def publish(digit):
        save_tiny_bert(tmp_path / "hub/models--lab--tiny/snapshots" / (digit * 40), seed=int(digit))
        write_file(tmp_path / "hub/models--lab--tiny/refs/main", digit * 40)

    publish("1")
    with workspace.params() as params:
        params["features"]["words"]["model"] = "lab/tiny"
    workspace.repro("manifest")
    request = (workspace.root / "manifests/features/words.json").read_text()
    publish("2")
    workspace.run("touch", "params.yaml")
    workspace.repro("manifest")
    assert (workspace.root / "manifests/features/words.json").read_text() == request
    assert "1" * 40 in request
    with workspace.params() as params:
        params["features"]["words"]["revision"] = "2" * 40
    assert workspace.repro("extract").counts == {"words": (20, 0, 0)}


def test_a_model_that_is_nowhere_is_explained(tmp_path):
    with pytest.raises(SentifuseError, match="is no folder"):
        Revisions(Workspace(tmp_path, tmp_path)).pin(TextSettings(model="./no/such/folder"))
