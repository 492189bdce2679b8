"""The order of a dialogue's turns, where the table gives both names and times."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from sentifuse.manifests.ids import natural_key
from sentifuse.manifests.utterances import Utterance

MOST_SLIPS = 0.25  # of the dialogues, in which the times may be what is wrong where the turns are numbered


def out_of_time(utterances: Sequence[Utterance]) -> dict[str, bool]:
    """For each dialogue whose times are on one clock, whether its turns go back in time."""
    dialogues, found = defaultdict(list), {}
    for u in utterances:
        dialogues[u.dialogue].append(u)
    for name, turns in dialogues.items():
        turns.sort(key=lambda u: (u.position, natural_key(u.turn)))
        times = [(u.start, u.end) for u in turns if u.start is not None and u.end is not None]
        # Times within each turn's own file all start near 0, and so overlap.
        apart = sum(second[0] > (first[0] + first[1]) / 2 for first, second in pairwise(sorted(times)))
        if len(times) == len(turns) > 1 and 2 * apart > len(times) - 1:
            found[name] = any(first[0] > second[0] for first, second in pairwise(times))
    return found


def in_time_order(utterances: Sequence[Utterance]) -> list[Utterance] | None:
    """Order each dialogue's turns by their start times. Return None if the turns' names should give the order.

    Names such as F000 and M000 do not give it. Numbers do, unless the times contradict them in many dialogues.
    """
    dialogues = out_of_time(utterances)
    allowed = MOST_SLIPS * len(dialogues) if all(u.turn.isdecimal() for u in utterances) else 0
    if sum(dialogues.values()) <= allowed:
        return None
    return [replace(u, position=u.start or 0) if u.dialogue in dialogues else u for u in utterances]
