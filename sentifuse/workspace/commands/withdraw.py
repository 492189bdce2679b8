"""`sentifuse withdraw`: resolving the names, removing their rows, and saying what remains."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path

from sentifuse.errors import SentifuseError, suggest
from sentifuse.files import remove
from sentifuse.manifests.media import SUFFIXES
from sentifuse.manifests.utterances import Utterance
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.corpus.withdrawn import PEOPLE, Entry, Withdrawals, entry
from sentifuse.workspace.features.adapters import UNPIN
from sentifuse.workspace.git import git
from sentifuse.workspace.paths import OUTPUTS, Workspace
from sentifuse.workspace.refresh import refresh_manifests
from sentifuse.workspace.withdrawal.dvc_cache import DvcCache
from sentifuse.workspace.withdrawal.enforce import enforce, withdrawn_clips
from sentifuse.workspace.withdrawal.user_files import UserFiles

LISTED = 10
MOST_SEARCHED_BYTES = 2**28
MOST_SENTENCES, SHORTEST_SENTENCE, SHORTEST_NAME = 50, 20, 3  # that other files are searched for


class Withdrawal:
    """One withdrawal. Nothing changes until `carry_out`. With no names, it finishes teammates' withdrawals."""

    def __init__(self, workspace: Workspace, names: Sequence[str]) -> None:
        self.workspace, self.params = workspace, read_params(workspace.params)
        self.before = Withdrawals.read(workspace)
        if not names and not self.before.mark:
            raise SentifuseError("Nobody has been withdrawn. Name a speaker or a dialogue.")
        self.corpus = Corpus(workspace, self.params.dataset, to_train=False)
        self.entries = {self._resolve(name) for name in names}
        self.inputs = UserFiles(workspace, self.params, Withdrawals(self.before.entries | self.entries))
        self._check()

    def question(self) -> str:
        rows = self.inputs.gone
        return (
            f"This deletes {len(rows)} utterances of {len({u.dialogue for u in rows})} dialogues, the clips of all "
            "withdrawn rows inside the workspace, and every model, result and cached version from before. Go on?"
        )

    def carry_out(self) -> Iterator[str]:
        """Remove them, and yield the lines to print."""
        workspace, gone = self.workspace, self.inputs.gone
        shared = self.inputs.clip_names(gone) & self.inputs.clip_names(self.inputs.staying)
        self.before.add(workspace, self.entries)
        git(workspace, "add", "--", str(workspace.withdrawn))  # or `git commit --all` would leave it out
        workspace.cleaned.unlink(missing_ok=True)
        done = enforce(workspace)
        assert done is not None
        clips = list(withdrawn_clips(workspace, self.params, done))
        inside = [path for path in clips if path.parent.resolve().is_relative_to(workspace.root.resolve())]
        for path in inside:
            remove(path)
            with suppress(OSError):
                path.parent.rmdir()
        problem = self._write_manifests()

        tables = ", ".join(os.path.relpath(path, workspace.root) for path in done.changed) or "no table"
        yield f"Removed {len(gone)} utterances from {tables}, and {len(inside)} clips."
        yield "Removed their features, and the models, results and cached versions from before."
        yield "What remains:"
        yield from _listed("Clips outside the workspace, for you to delete", [p for p in clips if p not in inside])
        yield from _listed("Recordings that other rows are cut from too", sorted(shared))
        yield from _listed("Tables outside the workspace, whose rows of theirs are now passed over", done.outside)
        yield from _listed("Other files that seem to hold them", list(self._other_files(done)))
        yield from self._elsewhere()
        yield f"Before the next `dvc repro`: {problem}" if problem else "Next: dvc repro, then commit and push."

    def _resolve(self, given: str) -> Entry:
        prefix, _, rest = given.partition(":")
        kinds, name = ([prefix], rest) if prefix in PEOPLE and rest else (list(PEOPLE), given)
        rows = {
            kind: [u.id for u in self.corpus.manifest if getattr(u, kind) and entry(kind, getattr(u, kind)) == wanted]
            for kind in kinds
            for wanted in [entry(kind, name)]
        }
        found = [kind for kind in kinds if rows[kind]] or [kind for kind in kinds if self.before.holds(kind, name)]
        if not found:
            known = sorted({getattr(u, kind) for u in self.corpus.manifest for kind in kinds} - {""})
            hint = suggest(name, known) if len(known) <= LISTED or "Did you" in suggest(name, known) else ""
            column = "" if "speaker" in self.corpus.labels.roles else " Name a speaker column under dataset.columns."
            raise SentifuseError(f"The corpus has no {' or '.join(kinds)} called '{name}'. {hint}{column}".rstrip())
        if len(found) > 1 and rows["speaker"] != rows["dialogue"]:
            raise SentifuseError(f"'{name}' is a speaker and a dialogue. Write speaker:{name} or dialogue:{name}.")
        return entry(found[0], name)

    def _check(self) -> None:
        labels, gone = self.inputs.labels, {u.id for u in self.inputs.gone}
        if not self.inputs.staying:
            raise SentifuseError("That is the whole corpus. Delete the workspace instead.")
        by_number = any(kind == "dialogue" for kind, _ in self.entries) or self.inputs.renumbering_matters()
        if labels.is_numbered and by_number:
            raise SentifuseError(
                f"The rows of {labels.table.source} are known only by their numbers, and removing some would renumber "
                "the others. Add a column `id` that holds those numbers, then run this again."
            )
        for name, feature in self.params.features.items():
            if (
                isinstance(feature, TextSettings)
                and feature.adapter
                and gone & {u.id for u in self.corpus.adapter_rows}
            ):
                raise SentifuseError(f"{name} has a pinned adapter, and these are training rows. {UNPIN}")
            self.corpus.contents(feature)  # so that a table or clips that can't be read stop this before any change

    def _write_manifests(self) -> str:
        """Rewrite the manifests.

        If the corpus can no longer be trained on, remove the old ones and return the reason.
        """
        self.workspace.stamps.unlink(missing_ok=True)
        try:
            with redirect_stdout(io.StringIO()):  # what it would say of their clips is said here in full
                refresh_manifests(self.workspace)
        except SentifuseError as error:
            for path in self.workspace.requests.glob("*.json"):
                path.unlink()
            Corpus(self.workspace, read_params(self.workspace.params).dataset, to_train=False).record()
            return str(error)
        return ""

    def _other_files(self, done: UserFiles) -> Iterator[str]:
        """Find other files that seem to mention them, such as an export or the original label table."""
        if not (pattern := _traces(self.inputs.gone, self.inputs.staying)):
            return
        for folder, folders, files in os.walk(self.workspace.root):
            is_top = Path(folder) == self.workspace.root
            folders[:] = sorted(name for name in folders if name[0] != "." and not (is_top and name in OUTPUTS))
            for path in (Path(folder, name) for name in sorted(files)):
                ours = path in (*done.changed, self.workspace.withdrawn) or path.name == "dvc.lock"
                if not ours and path.suffix.lower() not in (*SUFFIXES, ".h5") and path.is_file():  # noqa: SIM102
                    if path.stat().st_size <= MOST_SEARCHED_BYTES and pattern.search(path.read_bytes()):
                        yield path.relative_to(self.workspace.root).as_posix()

    def _elsewhere(self) -> Iterator[str]:
        workspace, dvc = self.workspace, DvcCache(self.workspace)
        if git(workspace, "rev-list", "--all", "--max-count=1", "--", "."):
            remotes = ", ".join(git(workspace, "remote").decode().split())
            also = f", also on the git remote {remotes}" if remotes else ""
            yield (
                f"  Git's history{also}: the earlier commits hold their ids, transcripts and labels. "
                "Only rewriting it removes them, as with git-filter-repo."
            )
        else:
            yield "  Nothing in git's history: there is no commit yet."
        if dvc.is_shared:
            yield f"  DVC's cache in {dvc.folder}, which other workspaces may share. `dvc gc --workspace` clears it."
        if dvc.remotes:
            yield (
                f"  The DVC remote {', '.join(dvc.remotes)}: the features and models that were pushed. After the next "
                "`dvc push`, `dvc gc --workspace --cloud` deletes all there that this workspace does not use."
            )
        else:
            yield "  Nothing on a DVC remote: none is set."
        yield "  Teammates' clones, until they pull this and run `sentifuse withdraw` with no name."


def _listed(title: str, paths: Sequence[object]) -> Iterator[str]:
    if paths:
        yield f"  {title}:"
        yield from (f"    {path}" for path in paths)


def _traces(gone: Sequence[Utterance], staying: Sequence[Utterance]) -> re.Pattern[bytes] | None:
    """A pattern for the names and sentences that only the withdrawn rows have."""

    def traces(rows: Sequence[Utterance]) -> tuple[set[str], set[str]]:
        names = {name for u in rows for name in (u.speaker, u.dialogue) if len(name) >= SHORTEST_NAME}
        return names, {u.text for u in rows if len(u.text) >= SHORTEST_SENTENCE}

    names, sentences = (sorted(theirs - others) for theirs, others in zip(traces(gone), traces(staying), strict=True))
    parts = [rf"\b{re.escape(n)}\b" for n in names[:MOST_SENTENCES]] + list(map(re.escape, sentences[:MOST_SENTENCES]))
    return re.compile("|".join(parts).encode(), re.IGNORECASE) if parts else None
