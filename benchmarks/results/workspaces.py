"""Setting up the workspaces of workspaces.yaml, from the presets as they are now."""

import shlex
import subprocess
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from sentifuse.fusion.settings import FeatureView

WORKSPACES = YAML(typ="safe").load(Path(__file__).with_name("workspaces.yaml"))


def call(folder: Path, *command: object) -> None:
    subprocess.run(list(map(str, command)), cwd=folder, check=True)


def prepare(folder: Path, name: str, data: Path) -> Path:
    """Write its params.yaml anew, so that DVC redoes what a preset has changed. All workspaces share their features."""
    plan, workspace = WORKSPACES[name], folder / name
    options = [word.format(data=data) for line in plan["init"] for word in shlex.split(line)]
    if not (pool := workspace / ".sentifuse" / "pool").exists():
        call(folder, "sentifuse", "init", workspace, *options)
        for parent in (pool.parent, folder / "pool"):
            parent.mkdir(exist_ok=True)
        pool.symlink_to(folder / "pool")
    with tempfile.TemporaryDirectory(dir=folder) as fresh:
        call(folder, "sentifuse", "init", fresh, *options)
        params = YAML(typ="safe").load(Path(fresh, "params.yaml"))
    YAML().dump(_changed(params, plan), workspace / "params.yaml")
    for study in plan.get("studies", ()):
        call(workspace, "sentifuse", "add-ablations", study)
    return workspace


def _changed(params: dict, plan: dict) -> dict:
    presets = params["runs"]
    params = _merged(params | {"runs": {name: presets[name] for name in plan.get("keep", presets)}}, plan.get("params"))
    for name, run in params["runs"].items():
        if "like" in run:
            params["runs"][name] = _merged(presets[run["like"]], {key: x for key, x in run.items() if key != "like"})
    entries = (entry for run in params["runs"].values() for own in run["streams"].values() for entry in own)
    read = {FeatureView.parse(entry).feature for entry in entries}
    return params | {"features": {name: own for name, own in params["features"].items() if name in read}}


def _merged(base: object, changes: object) -> object:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return base if changes is None else changes
