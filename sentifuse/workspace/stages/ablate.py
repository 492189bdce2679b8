"""The ablate stage: train the variants that nobody has trained yet, and set each against the base run."""

from sentifuse.report.scores import score_table, shared_split
from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.refresh import current_planner
from sentifuse.workspace.runs.ablation_folder import AblationFolder
from sentifuse.workspace.runs.result_cache import ResultCache


def run(workspace: Workspace, name: str) -> None:
    planner = current_planner(workspace)
    ablation, folder = lookup(planner.params.ablations, name, "The ablation"), workspace.ablation(name)
    planner.check_planned("ablate", "ablations", name, plan := planner.ablation_plan(ablation))
    cache = ResultCache(planner, folder)
    found = cache.get_all({f"{name}: {title}": variant for title, variant in ablation.variants.items()})
    results = dict(zip(ablation.variants, found.values(), strict=True))

    tables = []
    for target in planner.manifest.targets:
        if own := {title: result for title, result in results.items() if result.learns(target)}:
            bases = (
                dict.fromkeys(own.keys() - {ablation.base_title}, ablation.base_title)
                if ablation.base_title in own
                else {}
            )
            split = shared_split(own.values(), target)
            tables.append(score_table(own, bases, split, target, planner.manifest, costs=ablation.costs))
    maps = {title: result.tsne() for title, result in results.items() if ablation.tsne and "fused" in result.insights}
    AblationFolder(folder).write(plan, tables, maps)
    print(f"{name}: {cache.trained} trained, {len(results) - cache.trained} reused")
