"""Which words mattered: how a prediction changes when each is left out, and the text is encoded again."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import nn

from sentifuse.cache.shards import Array
from sentifuse.fusion.evaluation.explanations import values_in_context
from sentifuse.fusion.training.inputs import RunData
from sentifuse.manifests.audit import IDEOGRAPH
from sentifuse.workspace.prediction.features import Features, Stores

# With the space after it. Where a script has no spaces, it is one character.
WORD = re.compile(rf"(?:{IDEOGRAPH.pattern}[^\w\s]*|(?:(?!{IDEOGRAPH.pattern})\S)+)\s*")
MOST_PIECES = 40  # of one text. A longer one is left out several words at a time, since the work grows with the square
TEXTS_AT_ONCE = 2000


def word_effects(
    heads: Sequence[nn.Module], data: RunData, features: Features, stores: Stores
) -> dict[str, list[tuple[str, Array]]]:
    """For each utterance with a transcript that the run reads: its words, each with what it adds to every output."""
    if all(settings.reads != "text" for settings in features.run.features.values()):
        return {}
    utterances = data.manifest.utterances
    pieces = {row: _pieces(u.text) for row, u in enumerate(utterances) if u.text}
    count = math.ceil(sum(len(own) + 1 for own in pieces.values()) / TEXTS_AT_ONCE)
    effects = {}
    for rows in filter(len, np.array_split(list(pieces), max(1, count))):
        # The whole text comes last. It is encoded again too, so that it is rounded as the others are.
        texts = [(r, "".join(pieces[r][:n] + pieces[r][n + 1 :])) for r in rows for n in range(len(pieces[r]) + 1)]
        changed = data.manifest.changed(
            replace(utterances[row], dialogue=f"{n:09}", text=text.strip()) for n, (row, text) in enumerate(texts)
        )
        origins = np.array([row for row, _ in texts])
        ids = {u.id: data.ids[row] for u, row in zip(changed, origins, strict=True)}
        encoded = features.with_other_words(changed, data.manifest, stores, ids)
        own = RunData(changed, encoded, data.run, data.device, data.scalings)
        values = values_in_context(heads, own, data, origins)
        for row in rows:
            *without, whole = values[origins == row]
            effects[data.ids[row]] = [(w.strip(), whole - x) for w, x in zip(pieces[row], without, strict=True)]
    return effects


def _pieces(text: str) -> list[str]:
    words = WORD.findall(text)
    size = math.ceil(len(words) / MOST_PIECES)
    return ["".join(words[start : start + size]) for start in range(0, len(words), size)]
