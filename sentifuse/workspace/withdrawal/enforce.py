"""Keeping the withdrawn out: on every machine that learns of a withdrawal, and after a merge that brings rows back."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sentifuse.files import write_file
from sentifuse.manifests.media import MediaFolder
from sentifuse.workspace.clips import locate_media
from sentifuse.workspace.params import Params, read_params
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.stamps import forget_files
from sentifuse.workspace.withdrawal.inputs import Inputs
from sentifuse.workspace.withdrawal.outputs import remove_from_outputs, unmarked_outputs
from sentifuse.workspace.withdrawal.register import Withdrawals


def enforce(workspace: Workspace) -> Inputs | None:
    """Does nothing where all is clean. An experiment's copy only leaves the rows out: the pool is not its own."""
    if workspace.root != workspace.home:
        return None
    if not (withdrawals := Withdrawals.read(workspace)).mark:
        workspace.cleaned.unlink(missing_ok=True)  # an older commit may bring them into the pool again
        return None
    is_new = not workspace.cleaned.exists() or workspace.cleaned.read_text() != withdrawals.mark
    inputs = Inputs(workspace, read_params(workspace.params), withdrawals)
    inputs.remove()
    if is_new or inputs.changed or unmarked_outputs(workspace, withdrawals.mark):
        workspace.cleaned.unlink(missing_ok=True)
        remove_from_outputs(workspace, read_params(workspace.params))
        forget_files(workspace.hashes, partial(_is_withdrawn_clip, inputs.withdrawals))
        write_file(workspace.cleaned, withdrawals.mark)
    return inputs


def _is_withdrawn_clip(withdrawals: Withdrawals, path: Path) -> bool:
    """Under any media folder that this machine has had."""
    return any(withdrawals.holds_clip("/".join(path.parts[n:])) for n in range(len(path.parts)))


def withdrawn_clips(workspace: Workspace, params: Params, inputs: Inputs) -> Iterator[Path]:
    """The files on this machine that only withdrawn rows had."""
    if params.dataset.media:
        folder = MediaFolder(locate_media(workspace, params.dataset.media))
        for path in folder.unused(folder.find_all(inputs.staying).values()):
            if inputs.withdrawals.holds_clip(folder.name_of(path)):
                yield path
