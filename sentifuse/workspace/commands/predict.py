"""`sentifuse predict`: what it tells the user besides the predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sentifuse.fusion.evaluation.metrics import fitting_protocol
from sentifuse.manifests.utterances import SPLITS
from sentifuse.report.scores import titled_scores
from sentifuse.workspace.config.params import DatasetSettings
from sentifuse.workspace.predicting import Predicted


def remarks(results: Sequence[Predicted], dataset: DatasetSettings) -> Iterator[str]:
    """Yield lines that say which features were masked, and give the scores where there are labels."""
    if transcribed := sum(result.transcribed for result in results):
        yield f"Transcribed {transcribed} of {len(results)} with Whisper."
    for (feature, reason), count in Counter(item for result in results for item in result.missing.items()).items():
        yield f"{feature} is masked for {count} of {len(results)}: {reason}."
    rows = [row for result in results for row in result.by_seed()]
    protocol = fitting_protocol((result.label for result in results), dataset.protocol, dataset.range)
    for split in SPLITS:
        if scores := titled_scores(rows, split, protocol):
            count = sum(result.split == split and result.label is not None for result in results)
            figures = ", ".join(f"{title} {value}" for title, value in scores.items())
            yield f"{count} labelled {split} rows: {figures}"
