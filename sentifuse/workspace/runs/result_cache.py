"""Finding the results of some settings on this machine or through DVC, and training if there are none."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sentifuse.fusion.settings import Perturbation
from sentifuse.report.results import RunResults
from sentifuse.workspace.config.params import Variant
from sentifuse.workspace.dvc_outputs import DvcOutputs
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.runs.folder import RunFolder
from sentifuse.workspace.runs.plans import Planner

if TYPE_CHECKING:
    from sentifuse.workspace.runs.training import TrainingJob

SHARED = "trials"  # in a stage's output: the results that it used, by key, so that DVC shares them


class ResultCache:
    def __init__(self, planner: Planner, output: Path) -> None:
        """`output` is the folder of the stage that asks for results."""
        self.planner, self.workspace, self.output = planner, planner.workspace, output
        self.dvc_outputs = DvcOutputs(self.workspace)
        self.trained = 0
        self._last_job: TrainingJob | None = None

    def get_all(self, variants: Mapping[str, Variant]) -> dict[str, RunResults]:
        """The variants that are missing are made side by side, except that those with the same settings share a job."""
        jobs: dict[str, dict[str, Variant]] = {}
        for title, variant in variants.items():
            if not any(folders_with(self.workspace, self.planner.key(*variant), with_model=False)):
                jobs.setdefault(self.planner.key(variant.settings, Perturbation()), {})[title] = variant
        if len(missing := list(jobs.values())) > 1:
            from sentifuse.device import default_device  # here, since only training needs torch
            from sentifuse.fusion.training.workers import for_each_training

            def make(number: int) -> int:
                cache = ResultCache(self.planner, self.output)
                for title, variant in missing[number].items():
                    cache.get(title, variant)
                return cache.trained

            runs = [next(iter(own.values())).settings for own in missing]
            self.trained += sum(for_each_training(make, runs, default_device()))
        return {title: self.get(title, variant) for title, variant in variants.items()}

    def get(self, title: str, variant: Variant) -> RunResults:
        found = self._find_or_make(title, variant, with_model=False)
        results = found.read()
        # Without the weights, which are rarely wanted and would all be pushed.
        RunFolder(self.output / SHARED / results.key).link_from(found)
        return results

    def _find_or_make(self, title: str, variant: Variant, with_model: bool) -> RunFolder:
        key = self.planner.key(*variant)
        if found := next(folders_with(self.workspace, key, with_model), None):
            return found
        with scratch_folder(self.workspace) as scratch:
            self.dvc_outputs.fetch(self.output / SHARED / key, "*", scratch.path)
            if not scratch.is_complete(with_model):
                self._make(title, variant, scratch)
            (folder := RunFolder(self.workspace.result_cache / key)).link_from(scratch, with_model=True)
        return folder

    def _make(self, title: str, variant: Variant, folder: RunFolder) -> None:
        from sentifuse.workspace.runs.training import TrainingJob  # here, since only training needs torch

        if not self._last_job or self._last_job.settings != variant.settings:  # it keeps the heads of its folds
            self._last_job = TrainingJob(self.planner, title, variant.settings)
        job = self._last_job
        if variant.test == Perturbation():
            job.train(folder)
            self.trained += 1
        else:
            trained = self._find_or_make(title, variant._replace(test=Perturbation()), with_model=True)
            job.test(trained, variant.test, folder)


def folders_with(workspace: Workspace, key: str, with_model: bool) -> Iterator[RunFolder]:
    """The folders that hold these results: runs first, then this machine's cache, then other stages' outputs."""
    runs = [folder for folder in map(RunFolder, sorted(workspace.runs.glob("*"))) if folder.key == key]
    shared = [output / SHARED / key for output in (*workspace.ablations.glob("*"), workspace.report.parent)]
    others = map(RunFolder, (workspace.result_cache / key, *shared))
    return (folder for folder in (*runs, *others) if folder.is_complete(with_model))


@contextmanager
def scratch_folder(workspace: Workspace) -> Iterator[RunFolder]:
    """Yield a temporary folder to train into, so that an interruption leaves the earlier results as they were."""
    workspace.result_cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.result_cache, prefix=".") as path:
        yield RunFolder(Path(path))
