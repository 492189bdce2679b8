"""`sentifuse add-ablations`: adding a set of ablations to params.yaml."""

from pathlib import Path

from sentifuse.workspace.config.ablation_sets import ABLATION_SETS, AS_IN_THE_PAPER
from sentifuse.workspace.config.editing import edited, one_line
from sentifuse.workspace.config.params import read_params


def add_ablation_set(params_file: Path, name: str) -> list[str]:
    """Add a set of ablations, keeping any that the file has already. Return the lines to print."""
    before, notes = read_params(params_file), []
    with edited(params_file) as document:
        if not before.ablations:
            document["ablations"] = {}
        for title, study in ABLATION_SETS[name](before.runs).items():
            if title in before.ablations:
                notes.append(f"Kept {title}, which is there already.")
            elif len(study["variants"]) < 2:
                notes.append(f"Left out {title}: the run {study['base']} has too few streams, or no context, to vary.")
            else:
                variants = {variant: one_line(changes) for variant, changes in study["variants"].items()}
                run = before.runs[study["base"]]
                common = {key: 0 for key in AS_IN_THE_PAPER if name in ("cagmamba", "mcaf") and getattr(run, key)}
                study = {"base": study["base"]} | ({"common": one_line(common)} if common else {}) | study
                document["ablations"][title] = study | {"variants": variants}
                notes.append(f"Added {title}, with {len(variants)} variants.")
    return notes
