"""Cross-validation over the training and validation rows. The test split takes no part in it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sentifuse.errors import SentifuseError
from sentifuse.files import digest
from sentifuse.manifests.ids import natural_key
from sentifuse.manifests.utterances import UNSEEN, Manifest, Utterance

BY_SPEAKER = "speaker"  # as dataset.folds: leave one speaker out
FEWEST_FOLDS = 3


def group_of(utterance: Utterance, group: str) -> str:
    if group == "speaker" and not utterance.speaker:
        raise SentifuseError(
            f"Folds by speaker need a speaker for {utterance.id}. "
            "Fill that column in, and name it in params.yaml as dataset.columns: {speaker: NAME}."
        )
    return {"speaker": utterance.speaker, "dataset": utterance.group}.get(group) or utterance.dialogue


def assign_folds(manifest: Manifest, folds: int, group: str) -> dict[str, int]:
    """Give each group a fold, so that the folds have similar sizes. Raise if there are too few groups."""
    if not folds or manifest.awaits_labels:
        return {}
    rows = [utterance for utterance in manifest if utterance.split != "test"]
    sizes = Counter(group_of(utterance, group) for utterance in rows if utterance.is_labelled)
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


def with_folds(manifest: Manifest, folds: int | str, group: str = "dataset") -> Manifest:
    """Give each row outside the test split its fold: one of so many, one for each speaker, or the table's own."""
    if manifest.awaits_labels:
        return manifest
    rows = [u for u in manifest if u.split != "test"]
    if isinstance(folds, int):
        fold_of = assign_folds(manifest, folds, group)
        names = {u.id: str(fold_of[own] + 1) for u in rows if (own := group_of(u, group)) in fold_of}
    elif folds == BY_SPEAKER:
        spelling = {u.speaker.casefold(): u.speaker for u in reversed(rows)}
        names = {u.id: spelling[group_of(u, "speaker").casefold()] for u in rows if u.is_labelled or u.speaker}
    else:
        if lacking := next((u.id for u in rows if u.is_labelled and not u.fold), None):
            raise SentifuseError(f"{lacking} has a label but no fold in the column '{folds}'. Fill that in.")
        names = {u.id: u.fold for u in rows}
    folded = manifest.changed(replace(u, fold=names.get(u.id, "")) for u in manifest)
    if len(fold_names(folded)) < FEWEST_FOLDS:
        raise SentifuseError(
            f"Folds by {folds} give only {len(fold_names(folded))}, and it takes {FEWEST_FOLDS}: one to hold out, "
            "one to stop training on, and one to train on. Give a number of folds instead."
        )
    return folded


def fold_names(manifest: Manifest) -> list[str]:
    return sorted({u.fold for u in manifest if u.fold and u.is_labelled}, key=lambda name: (natural_key(name), name))


def fold_manifests(manifest: Manifest, folds: int, group: str) -> Iterator[Manifest]:
    """Yield a manifest for each fold, in which that fold is `test` and the next is `valid`, for early stopping.

    `folds` and `group` are a run's. Where it has none, the corpus's own folds are used, if there are any.
    Those may be many and small, so a fifth of them are then `valid`.
    """
    folded = with_folds(manifest, folds, group) if folds else manifest
    names = fold_names(folded)
    stopping = 1 if folds else max(1, len(names) // 5)
    for number, name in enumerate(names):
        splits = {names[(number + step) % len(names)]: "valid" for step in range(1, stopping + 1)} | {name: "test"}
        # A test row keeps its place, so that its neighbours' context stays theirs, but it is never seen.
        resplit = (replace(u, split=UNSEEN if u.split == "test" else splits.get(u.fold, "train")) for u in folded)
        yield manifest.changed(resplit, original=manifest)


def has_only_folds(manifest: Manifest) -> bool:
    """Whether the corpus has no splits, and so is scored by cross-validation alone."""
    return all(u.split == "train" for u in manifest) and any(u.fold for u in manifest)


def with_validation_folds(manifest: Manifest) -> Manifest:
    """For the final model of such a corpus: some folds choose the epoch, and all others are trained on."""
    first = next(fold_manifests(manifest, 0, "dataset"))
    return manifest.changed((replace(u, split="train") if u.split == "test" else u for u in first), original=manifest)
