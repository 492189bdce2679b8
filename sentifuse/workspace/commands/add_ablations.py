"""`sentifuse add-ablations`: adding a set of ablations to params.yaml."""

from pathlib import Path
from typing import Any

from sentifuse.errors import SentifuseError
from sentifuse.fusion.settings import Perturbation
from sentifuse.workspace.config.ablation_sets import ABLATION_SETS, WITHOUT_ADDED_PARTS
from sentifuse.workspace.config.editing import edited, one_line
from sentifuse.workspace.config.params import Params, erased_copies, erased_name, read_params


def add_ablation_set(params_file: Path, name: str) -> list[str]:
    """Add a set of ablations, keeping any that the file has already. Return the lines to print."""
    before, notes = read_params(params_file), []
    copies: dict[str, dict[str, Any]] = {}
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
                common = {key: 0 for key in WITHOUT_ADDED_PARTS if name in ("cagmamba", "mcaf") and getattr(run, key)}
                study = {"base": study["base"]} | ({"common": one_line(common)} if common else {}) | study
                document["ablations"][title] = study | {"variants": variants}
                notes.append(f"Added {title}, with {len(variants)} variants.")
                copies |= _lacking_copies(before, study)
        for copy, settings in reversed(copies.items()):
            if copy in before.features:
                raise SentifuseError(f"features.{copy} is not the erased text that its name says. Rename it.")
            document["features"].insert(0, copy, one_line(settings))  # at the end it would follow the next comment
    return notes + ([f"Added {len(copies)} features, which encode the erased text."] if copies else [])


def _lacking_copies(params: Params, study: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The features of erased text that the study needs, and that params.yaml lacks."""
    return {
        erased_name(name, rate): {"copy_of": name, "erase": rate}
        for changes in study["variants"].values()
        for stream, rate in changes.get("test", {}).get("erase", {}).items()
        for name, copy in erased_copies(
            params.features, params.runs[study["base"]], Perturbation(erase={stream: rate})
        ).items()
        if not copy
    }
