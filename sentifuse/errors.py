"""The error that users see, and the hints that go in it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class SentifuseError(Exception):
    """A fault that the user can mend. The message names the place, the cause and the remedy."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest known one, or to all of them."""
    names = list(known)
    if nearest := get_close_matches(name.casefold(), names, n=1, cutoff=0.5):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."


def require(condition: bool, rule: str) -> None:
    """Check a rule on settings. Whoever read them from a file adds the place."""
    if not condition:
        raise ValueError(rule)


def first_few(names: Sequence[str], limit: int) -> str:
    """List the first `limit` names, and say so if there are more."""
    return ", ".join(names[:limit]) + (" and more" if len(names) > limit else "")
