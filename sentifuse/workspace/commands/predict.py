"""`sentifuse predict`: what it tells the user besides the predictions."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from sentifuse.fusion.evaluation.predictions import scored_rows
from sentifuse.manifests.utterances import SPLITS
from sentifuse.report.scores import titled_scores
from sentifuse.targets.base import Target
from sentifuse.workspace.runs.predicted import Predicted


def format_results(results: Sequence[Predicted], targets: Sequence[Target]) -> Iterator[str]:
    """A line for each utterance: each target's prediction, the id and the text. A class has its probability."""
    for result in results:
        cells = []
        for target in targets:
            own = result.targets[target.name]
            chance = own.probabilities.get(str(own.prediction))
            cells.append(target.format(own.prediction) + ("" if chance is None else f" ({chance:.0%})"))
        yield "  ".join([*cells, result.id, result.text]).rstrip()


def remarks(results: Sequence[Predicted], targets: Sequence[Target]) -> Iterator[str]:
    """Yield lines that say which features were masked, and give the scores where there are labels."""
    if transcribed := sum(result.transcribed for result in results):
        yield f"Transcribed {transcribed} of {len(results)} with Whisper."
    for (feature, reason), count in Counter(item for result in results for item in result.missing.items()).items():
        yield f"{feature} is masked for {count} of {len(results)}: {reason}."
    rows = [row for result in results for row in result.rows]
    for target, split in itertools.product(targets, SPLITS):
        if own := scored_rows(rows, split, target):
            labels = {row.label for row in rows if row.target == target.name and row.label is not None}
            scores = titled_scores(own, split, target.for_labels(labels | set(target.names)), per_class=False)
            figures = ", ".join(f"{title} {value}" for title, value in scores.items())
            name = f" of {target.name}" if len(targets) > 1 else ""
            yield f"{len({row.id for row in own})} labelled {split} rows{name}: {figures}"
