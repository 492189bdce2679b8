import re

import numpy as np
import pytest

from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.progress import TrainingProgress, expected_epochs
from sentifuse.progress import StatusLine
from tests.fusion.corpus import CPU
from tests.fusion.training.test_trainer import corpus


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [
        ([[0, 0], [0, 0]], 120),  # nothing is known but the limit
        ([[3, 9], [0, 0]], 30),  # the running seed may improve again, and the next may be like it
        ([[20, 20], [3, 9], [0, 0]], 60),  # a finished one is a better guide
        ([[10, 10], [25, 30], [0, 0]], 50),
    ],
)
def test_the_epochs_still_to_come_are_estimated_from_the_seeds_so_far(epochs, expected):
    assert expected_epochs(np.array(epochs, float), most=60, patience=6) == expected


@pytest.mark.parametrize("workers", ["1", "2"])
def test_the_line_counts_the_epochs_of_every_seed_and_fold(tmp_path, monkeypatch, capsys, workers):
    monkeypatch.setenv("SENTIFUSE_WORKERS", workers)
    monkeypatch.setattr(StatusLine, "is_due", True)
    run = RunSettings(model=HEADS["late"](width=4), streams={"text": ("text",)}, seeds=2, epochs=3)
    data, progress = RunData(*corpus(tmp_path), run, CPU), TrainingProgress("mine", run, rounds=2)
    assert [trained.seed for n in range(2) for trained in progress.fit_seeds(data, n)] == [0, 1, 0, 1]
    lines = capsys.readouterr().err.splitlines()
    done = [int(re.fullmatch(r"mine: (\d+) of about 12 epochs .*spent, about .* left", line)[1]) for line in lines]
    assert done == sorted(done) and 6 in done and done[-1] == 12
    assert lines[-1].endswith("about 0:00:00 left")
