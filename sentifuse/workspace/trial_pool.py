"""Finding a trial's results wherever they are, and training it only if they are nowhere."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sentifuse.files import link, read_json, remove
from sentifuse.fusion.settings import Disturbance
from sentifuse.report.results import TRIAL_FILES, TrialResult
from sentifuse.workspace.params import Variant
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.plans import Planner
from sentifuse.workspace.recorded import Recorded

WITH_WEIGHTS = (*TRIAL_FILES, "model/model.json")


class TrialPool:
    def __init__(self, planner: Planner, output: Path) -> None:
        """`output` is the folder of the stage that asks, in which DVC shares the trials that it used."""
        self.planner, self.workspace, self.output = planner, planner.workspace, output
        self.recorded = Recorded(self.workspace)
        self.trained = 0

    def result(self, title: str, variant: Variant) -> TrialResult:
        found = self._obtain(title, variant, TRIAL_FILES)
        result = TrialResult.read(found)
        for file in TRIAL_FILES:  # not the weights: they are rarely wanted, and would all be pushed
            link(found / file, self.output / "trials" / result.key / file)
        return result

    def _obtain(self, title: str, variant: Variant, needed: tuple[str, ...]) -> Path:
        key = self.planner.key(*variant)
        if found := next(trial_folders(self.workspace, key, needed), None):
            return found
        with replacing(self.workspace, self.workspace.trials / key) as made:
            self.recorded.fetch(self.output / "trials" / key, "*", made)
            if not all((made / file).exists() for file in needed):
                self._make(title, variant, made)
        return self.workspace.trials / key

    def _make(self, title: str, variant: Variant, folder: Path) -> None:
        from sentifuse.workspace.trials import Trial  # here, since only training needs torch

        trial = Trial(self.planner, title, variant.settings)
        if variant.test == Disturbance():
            trial.train(folder)
            self.trained += 1
        else:
            trained = self._obtain(title, variant._replace(test=Disturbance()), WITH_WEIGHTS)
            trial.test(trained, variant.test, folder)
            link(trained / "history.csv", folder / "history.csv")


def trial_folders(workspace: Workspace, key: str, needed: tuple[str, ...]) -> Iterator[Path]:
    """Those that hold these files of the trial: runs, then this machine's pool, then other stages' outputs."""
    runs = [path.parent for path in sorted(workspace.runs.glob("*/trial.json")) if read_json(path)["key"] == key]
    shared = [*workspace.ablations.glob(f"*/trials/{key}"), workspace.report.parent / "trials" / key]
    return (f for f in (*runs, workspace.trials / key, *shared) if all((f / file).exists() for file in needed))


@contextmanager
def replacing(workspace: Workspace, folder: Path) -> Iterator[Path]:
    """A scratch folder for a trial's files, which take the place of those in `folder` once all are written.

    An interruption leaves the old trial, or files of the new one alone. Only a whole one has its trial.json.
    """
    workspace.trials.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.trials, prefix=".") as scratch:
        yield (made := Path(scratch))
        if folder.parent != workspace.trials:  # there the folder holds this very trial, which another may be reading
            for name in (*reversed(TRIAL_FILES), "model"):
                remove(folder / name)
        for file in sorted(made.rglob("*.*"), key=lambda file: (file.name == "trial.json", file.suffix == ".json")):
            link(file, folder / file.relative_to(made))
