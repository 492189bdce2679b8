"""The train stage: fit one run's head, once for each seed, from the cached features."""

import os

from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.refresh import current_planner
from sentifuse.workspace.runs.folder import RunFolder
from sentifuse.workspace.runs.result_cache import folders_with, scratch_folder


def run(workspace: Workspace, name: str) -> None:
    planner, folder = current_planner(workspace), RunFolder(workspace.run(name))
    settings = lookup(planner.params.runs, name, "The run")
    planner.check_planned("train", "runs", name, plan := planner.run_plan(settings))
    same = next((other for other in folders_with(workspace, plan["key"], with_model=True) if other != folder), None)
    with scratch_folder(workspace) as scratch:
        if same:
            print(f"{name}: the same as {os.path.relpath(same.path, workspace.root)}, so it is not trained again")
        else:
            from sentifuse.workspace.runs.training import TrainingJob  # here, since only training needs torch

            TrainingJob(planner, name, settings).train(scratch)
        folder.clear()
        folder.link_from(same or scratch, with_model=True)
