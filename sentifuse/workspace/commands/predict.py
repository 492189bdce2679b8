"""`sentifuse predict`: the predictions as lines, a table or a page, and what it tells the user besides."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from sentifuse.files import write_file
from sentifuse.fusion.evaluation.prediction_files import write_predictions
from sentifuse.fusion.evaluation.predictions import scored_rows
from sentifuse.manifests.utterances import SPLITS
from sentifuse.report.scores import titled_scores
from sentifuse.report.timeline import Line, Point, Timeline, clock
from sentifuse.targets.base import Target
from sentifuse.workspace.prediction.predicted import Predicted, TargetPrediction

WORDS_SHOWN = 3


def format_results(results: Sequence[Predicted], targets: Sequence[Target]) -> Iterator[str]:
    """A line for each utterance: each target's prediction, the id, the times and the text. Then its explanations."""
    for result in results:
        cells = [_shown(target, result.targets[target.name]) for target in targets]
        times = [] if result.start is None or result.end is None else [f"{clock(result.start)}-{clock(result.end)}"]
        yield "  ".join([*cells, result.id, *times, result.text]).rstrip()
        for name, own in ((name, own) for name, own in result.targets.items() if own.baseline is not None):
            parts = ", ".join(f"{n} {x:+.3f}" for n, x in ({"baseline": own.baseline or 0} | own.contributions).items())
            words = sorted(own.words, key=lambda word: -abs(word["effect"]))[:WORDS_SHOWN]
            strongest = ", ".join(f"{word['word']} {word['effect']:+.3f}" for word in words)
            yield f"    {own.explained or name} = {parts}" + (f"; words: {strongest}" if words else "")


def write_table(path: Path, results: Sequence[Predicted], targets: Sequence[Target]) -> None:
    """A row with nothing to go on has no prediction."""
    rows = [
        row._replace(prediction="", probabilities=()) if result.prediction is None else row
        for result in results
        for row in result.rows
    ]
    write_predictions(path, rows, targets, {result.id: (result.start, result.end) for result in results})


def write_page(path: Path, title: str, run: str, results: Sequence[Predicted], targets: Sequence[Target]) -> None:
    def point(result: Predicted, target: Target) -> Point:
        own, seeds = result.targets[target.name], [row for row in result.rows if row.target == target.name]
        values = [r.probabilities[target.names.index(own.explained)] if own.explained else r.prediction for r in seeds]
        explanation = {"baseline": own.baseline, "contributions": own.contributions, "words": own.words}
        return Point(_shown(target, own), own.explained, list(map(float, values)), explanation)

    lines = [
        Line(r.speaker, r.text, r.clip, [point(r, target) for target in targets if r.prediction is not None], r.missing)
        for r in results
    ]
    write_file(path, Timeline(title, run, targets, lines).render(path))


def remarks(results: Sequence[Predicted], targets: Sequence[Target]) -> Iterator[str]:
    """Yield lines that say which features were masked, and give the scores where there are labels."""
    if transcribed := sum(result.transcribed for result in results):
        yield f"Transcribed {transcribed} of {len(results)} with Whisper."
    for (feature, reason), count in Counter(item for result in results for item in result.missing.items()).items():
        yield f"{feature} is masked for {count} of {len(results)}: {reason}."
    if blank := sum(result.prediction is None for result in results):
        yield f"{blank} of {len(results)} have nothing to go on, so they get no prediction and are not scored."
    rows = [row for result in results if result.prediction is not None for row in result.rows]
    for target, split in itertools.product(targets, SPLITS):
        if own := scored_rows(rows, split, target):
            labels = {row.label for row in rows if row.target == target.name and row.label is not None}
            scores = titled_scores(own, split, target.for_labels(labels | set(target.names)), per_class=False)
            figures = ", ".join(f"{title} {value}" for title, value in scores.items())
            name = f" of {target.name}" if len(targets) > 1 else ""
            yield f"{len({row.id for row in own})} labelled {split} rows{name}: {figures}"


def _shown(target: Target, own: TargetPrediction) -> str:
    """A class has its probability."""
    if own.prediction is None:
        return "n/a"
    chance = own.probabilities.get(str(own.prediction))
    return target.format(own.prediction) + ("" if chance is None else f" ({chance:.0%})")
