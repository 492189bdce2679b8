"""Bringing `manifests/` up to date with params.yaml and the corpus. Whatever reads the manifests does this first."""

import os
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import sentifuse
from sentifuse.files import digest, read_json, write_file, write_json
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.stamps import changed_since, stamp

if TYPE_CHECKING:
    from sentifuse.workspace.runs.plans import Planner


def current_planner(workspace: Workspace) -> "Planner":
    """The planner for the workspace as it stands now."""
    from sentifuse.workspace.runs.plans import Planner  # here, as in `_write_manifests`

    refresh_manifests(workspace)
    return Planner(workspace)


def refresh_manifests(workspace: Workspace) -> None:
    """Rewrite the manifests. This runs before every stage, so it returns at once if no input or output has changed."""
    last = read_json(workspace.stamps) if workspace.stamps.exists() else {}
    setting = digest([str(workspace.root), sentifuse.__file__])
    if last.get("setting") == setting and all(stamp(path) == was for path, was in last["stamps"].items()):
        return
    if workspace.withdrawn.exists() or workspace.cleaned.exists():
        _keep_the_withdrawn_out(workspace)
    started = time.time_ns()
    inputs = _write_manifests(workspace)
    stamps = {str(path): stamp(path) for path in (*inputs, workspace.manifests, *workspace.manifests.rglob("*"))}
    # A file that changed while this ran, such as a clip still being copied, may have been read as it was before.
    if not any(changed_since(stamps[str(path)], started) for path in inputs):
        write_json(workspace.stamps, {"setting": setting, "stamps": stamps})


def _keep_the_withdrawn_out(workspace: Workspace) -> None:
    from sentifuse.workspace.withdrawal.enforce import enforce, withdrawn_clips  # here, as below

    if inputs := enforce(workspace):
        for path in inputs.changed:
            print(f"Removed withdrawn rows from {os.path.relpath(path, workspace.root)}.")
        if clips := len(list(withdrawn_clips(workspace, inputs.params, inputs))):
            print(f"{clips} clips of withdrawn rows are on this machine. `sentifuse withdraw` deletes or lists them.")


def _write_manifests(workspace: Workspace) -> set[Path]:
    """Write the manifests, and return every file and folder that they depend on."""
    # Imported here, so that a workspace with no change loads none of these.
    from sentifuse.fusion.settings import TRAINER_VERSION
    from sentifuse.workspace.config.params import read_params
    from sentifuse.workspace.corpus.corpus import Corpus
    from sentifuse.workspace.features.requests import corpus_request
    from sentifuse.workspace.features.revisions import Revisions
    from sentifuse.workspace.preflight import check_before_extraction

    params = read_params(workspace.params)
    corpus, revisions = Corpus(workspace, params.dataset), Revisions(workspace)
    requests = {
        name: corpus_request(corpus.by_store(name, feature)[name], revisions.pin(feature)).index
        for name, feature in params.features.items()
    }
    check_before_extraction(params, corpus.manifest, revisions, requests)
    # The installed code is not in the workspace, so this is how DVC learns that a head has changed.
    versions: dict[str, list[int | str]] = {"trainer": [TRAINER_VERSION]}
    for head in params.heads:
        own = versions.setdefault(getattr(head, "code", head.name), [])
        own += {revisions.head_version(head)} - set(own)  # its options may name other files
    for path in set(workspace.requests.glob("*.json")) - set(map(workspace.request, requests)):
        path.unlink()
    for name, index in requests.items():
        index.write(workspace.request(name))
    corpus.record()
    revisions.save()
    write_json(workspace.versions, {name: own if len(own) > 1 else own[0] for name, own in versions.items()})

    # All else that the report shows, and DVC would miss: it compares params without their order, and no `about`.
    # Git ignores this, since it would conflict in every merge.
    shown = [
        repr((list(params.features), params.runs, params.ablations, replace(params.dataset, labels="", media=""))),
        [u.text for u in corpus.manifest],
        *corpus.labels.describe_columns(),
    ]
    write_file(workspace.manifests / "local" / ".gitignore", "*\n")
    spare = corpus.clips.spare() if corpus.clips else []
    write_file(workspace.manifests / "local" / "report.txt", digest([sentifuse.__version__, shown, spare]))

    for line in corpus.clips.remarks() if corpus.clips else ():
        print(line)
    decoder = find_spec("av")
    code = [
        *Path(sentifuse.__file__).parent.rglob("*.py"),
        *([Path(decoder.origin)] if decoder and decoder.origin else []),
    ]
    return {workspace.params, *corpus.watched, *revisions.watched, *code}
