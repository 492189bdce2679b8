"""The manifest stage: check the settings and the corpus, and write down what each feature needs."""

from sentifuse.files import write_file
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.refresh import refresh_manifests


def run(workspace: Workspace) -> None:
    # The report depends on this folder even while there are no ablations, and DVC warns of an empty one.
    if not (keep := workspace.ablation(".keep")).exists():
        write_file(keep, "")
    refresh_manifests(workspace)
