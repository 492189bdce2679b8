"""The error that users see, and the hints that go in it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# What other toolkits call our settings, where the spelling alone would not lead to them.
SYNONYMS = {
    "lr": ("learning_rate", "learn_rate"),
    "patience": ("early_stop", "early_stopping"),
    "weight_decay": ("wd", "l2"),
    "average": ("ema", "ema_decay"),
    "folds": ("cv", "k_fold", "cross_validation"),
    "steps": ("max_length", "max_len", "seq_len"),
    "width": ("hidden", "hidden_size", "hidden_dim", "d_model"),
    "attention_heads": ("num_heads", "n_heads", "nhead"),
}


class SentifuseError(Exception):
    """A fault that the user can mend. The message names the place, the cause and the remedy."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest known one, or to all of them."""
    names = {own.casefold(): own for own in known}
    synonyms = {synonym: names[ours] for ours, own in SYNONYMS.items() if ours in names for synonym in own}
    for candidates, cutoff in ((synonyms | names, 0.85), (names, 0.5)):
        if nearest := get_close_matches(name.casefold(), candidates, n=1, cutoff=cutoff):
            return f"Did you mean '{candidates[nearest[0]]}'?"
    return f"Choose from: {', '.join(names.values())}."


def require(condition: bool, rule: str) -> None:
    """Check a rule on settings. Whoever read them from a file adds the place."""
    if not condition:
        raise ValueError(rule)


def first_few(names: Sequence[str], limit: int) -> str:
    """List the first `limit` names, and say so if there are more."""
    return ", ".join(names[:limit]) + (" and more" if len(names) > limit else "")


DERIVED = {"derived": True}  # the metadata of a settings field that params.yaml can't set
