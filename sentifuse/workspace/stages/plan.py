"""The plan stage: one small file for each run and ablation, which changes exactly when it must train again.

DVC can't give each its own list of features to depend on, so it depends on this file instead.
"""

from sentifuse.files import write_json
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.refresh import current_planner


def run(workspace: Workspace) -> None:
    planner = current_planner(workspace)
    for name, settings in planner.params.runs.items():
        write_json(workspace.plan("runs", name), planner.run_plan(settings))
    for name, ablation in planner.params.ablations.items():
        write_json(workspace.plan("ablations", name), planner.ablation_plan(ablation))
