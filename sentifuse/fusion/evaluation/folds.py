"""Cross-validation over the training and validation rows. The test split takes no part in it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sentifuse.errors import SentifuseError
from sentifuse.files import digest
from sentifuse.manifests.utterances import UNSEEN, Manifest, Utterance


def group_of(utterance: Utterance, group: str) -> str:
    if group == "speaker" and not utterance.speaker:
        raise SentifuseError(
            f"Folds by speaker need a speaker for {utterance.id}. "
            "Fill that column in, and name it in params.yaml as dataset.columns: {speaker: NAME}."
        )
    return {"speaker": utterance.speaker, "dataset": utterance.group}.get(group) or utterance.dialogue


def assign_folds(manifest: Manifest, folds: int, group: str) -> dict[str, int]:
    """Give each group a fold, so that the folds have similar sizes. Raise if there are too few groups."""
    if not folds:
        return {}
    rows = [utterance for utterance in manifest if utterance.split != "test"]
    sizes = Counter(group_of(utterance, group) for utterance in rows if utterance.label is not None)
    if len(sizes) < folds:
        kind = group if group != "dataset" else "group" if any(u.group for u in rows) else "dialogue"
        raise SentifuseError(
            f"{folds} folds need as many {kind}s outside the test split; there are {len(sizes)}. Ask for fewer folds"
            + (", or set `group: dialogue` in place of dataset.group_by's." if kind == "group" else ".")
        )
    fold_of, filled = {}, [0] * folds
    for name in sorted(sizes, key=lambda name: (-sizes[name], digest(name))):  # each to the emptiest fold
        fold_of[name] = filled.index(min(filled))
        filled[fold_of[name]] += sizes[name]
    return fold_of


def fold_manifests(manifest: Manifest, folds: int, group: str) -> Iterator[Manifest]:
    """Yield a manifest for each fold, in which that fold is `test` and the next is `valid`, for early stopping."""
    fold_of = assign_folds(manifest, folds, group)
    for fold in range(folds):
        splits: dict[int | None, str] = {fold: "test", (fold + 1) % folds: "valid"}
        resplit = (
            # A test row keeps its place, so that its neighbours' context stays theirs, but it is never seen.
            replace(u, split=UNSEEN if u.split == "test" else splits.get(fold_of.get(group_of(u, group)), "train"))
            for u in manifest
        )
        yield Manifest(resplit, original=manifest)
