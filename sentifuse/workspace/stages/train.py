"""The train stage: fit one run's head, once for each seed, from the cached features."""

import os

from sentifuse.files import link
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.plans import Planner
from sentifuse.workspace.schema import lookup
from sentifuse.workspace.trial_pool import WITH_WEIGHTS, replacing, trial_folders


def run(workspace: Workspace, name: str) -> None:
    planner, folder = Planner(workspace), workspace.run(name)
    settings = lookup(planner.params.runs, name, "The run")
    planner.check_planned("train", "runs", name, plan := planner.run_plan(settings))
    same = next((other for other in trial_folders(workspace, plan["key"], WITH_WEIGHTS) if other != folder), None)
    with replacing(workspace, folder) as made:
        if same:
            for file in (*(same / file for file in WITH_WEIGHTS), *same.glob("model/*.safetensors")):
                link(file, made / file.relative_to(same))
            print(f"{name}: the same as {os.path.relpath(same, workspace.root)}, so it is not trained again")
        else:
            from sentifuse.workspace.trials import Trial  # here, since only training needs torch

            Trial(planner, name, settings).train(made)
