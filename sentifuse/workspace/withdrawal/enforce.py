"""Applying withdrawals on every machine that learns of one, and again after a merge that brings rows back."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sentifuse.files import write_file
from sentifuse.manifests.media import MediaFolder
from sentifuse.workspace.config.params import Params, read_params
from sentifuse.workspace.corpus.clips import locate_media
from sentifuse.workspace.corpus.withdrawn import Withdrawals
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.stamps import forget_files
from sentifuse.workspace.withdrawal.outputs import remove_from_outputs, unmarked_outputs
from sentifuse.workspace.withdrawal.user_files import UserFiles


def enforce(workspace: Workspace) -> UserFiles | None:
    """Remove withdrawn rows from the inputs and outputs, if any are left.

    In an experiment's copy this does nothing, since the pool is not its own. The corpus leaves the rows out there
    anyway.
    """
    if workspace.root != workspace.home:
        return None
    if not (withdrawals := Withdrawals.read(workspace)).mark:
        workspace.cleaned.unlink(missing_ok=True)  # an older commit may bring them into the pool again
        return None
    is_new = not workspace.cleaned.exists() or workspace.cleaned.read_text() != withdrawals.mark
    inputs = UserFiles(workspace, read_params(workspace.params), withdrawals)
    inputs.remove()
    if is_new or inputs.changed or unmarked_outputs(workspace, withdrawals.mark):
        workspace.cleaned.unlink(missing_ok=True)
        remove_from_outputs(workspace, read_params(workspace.params))
        forget_files(workspace.hashes, partial(_is_withdrawn_clip, inputs.withdrawals))
        write_file(workspace.cleaned, withdrawals.mark)
    return inputs


def _is_withdrawn_clip(withdrawals: Withdrawals, path: Path) -> bool:
    """Whether a path is a withdrawn clip, under any media folder that this machine has had."""
    return any(withdrawals.holds_clip("/".join(path.parts[n:])) for n in range(len(path.parts)))


def withdrawn_clips(workspace: Workspace, params: Params, inputs: UserFiles) -> Iterator[Path]:
    """The files on this machine that only withdrawn rows had."""
    if params.dataset.media:
        folder = MediaFolder(locate_media(workspace, params.dataset.media))
        for path in folder.unused(folder.find_all(inputs.staying).values()):
            if inputs.withdrawals.holds_clip(folder.name_of(path)):
                yield path
