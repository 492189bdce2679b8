"""The ablate stage: train the variants that nobody has trained yet, and set each against the base run."""

from dataclasses import asdict

from sentifuse.files import write_json
from sentifuse.report.scores import score_table, shared_split
from sentifuse.report.tables import write_table
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.plans import Planner
from sentifuse.workspace.schema import lookup
from sentifuse.workspace.trial_pool import TrialPool


def run(workspace: Workspace, name: str) -> None:
    planner = Planner(workspace)
    ablation, folder = lookup(planner.params.ablations, name, "The ablation"), workspace.ablation(name)
    planner.check_planned("ablate", "ablations", name, plan := planner.ablation_plan(ablation))
    trials = TrialPool(planner, folder)
    results = {title: trials.result(f"{name}: {title}", variant) for title, variant in ablation.variants.items()}

    bases = {title: ablation.base_title for title in results if title != ablation.base_title}
    split = shared_split(results.values())
    table = score_table(results, bases, split, planner.protocol, planner.manifest, costs=ablation.costs)
    write_table(table, folder / "table")
    maps = {title: result.tsne() for title, result in results.items() if ablation.tsne and "fused" in result.insights}
    write_json(folder / "results.json", {"plan": plan, "table": asdict(table), "tsne": maps})
    print(f"{name}: {trials.trained} trained, {len(results) - trials.trained} reused")
