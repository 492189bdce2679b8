"""Writing the files of a new workspace."""

import io
import logging
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from ruamel.yaml import YAML

from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.workspace.config.editing import QuotingEmitter
from sentifuse.workspace.config.presets import Entries
from sentifuse.workspace.paths import OUTPUTS, PARAMS_FILE

PACKAGE = "sentifuse.workspace.config"  # which holds the templates
IGNORED = ["/.sentifuse/", "/cache/", "/plans/", "/runs/", "/ablations/", "/reports/", "/dvc_plots/", "__pycache__/"]
# When two people each add rows, a merge keeps both. The manifests are compared byte for byte.
ATTRIBUTES = ["/data/**/*.[ct]sv merge=union", "/manifests/** -text", "/manifests/utterances.csv merge=union"]
DVC_CONFIG = {
    "core": {"analytics": False, "check_update": False},
    "cache": {"type": "hardlink,copy"},  # one physical copy of a shard, not one each for pool, cache and output
}


def render_params(dataset: dict[str, Any], features: Entries, runs: Entries) -> str:
    def flow(value: Any) -> str:
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.default_flow_style, yaml.width, yaml.representer.sort_base_mapping_type_on_output = True, 10**6, False
        yaml.Emitter = QuotingEmitter
        yaml.dump({"_": value}, text)  # inside a mapping, since a lone scalar would be written as a whole document
        return text.getvalue().strip().removeprefix("{_: ").removesuffix("}")

    templates = Environment(loader=PackageLoader(PACKAGE), trim_blocks=True, keep_trailing_newline=True)
    templates.filters["flow"] = flow
    return templates.get_template("params.yaml.jinja").render(dataset=dataset, features=features, runs=runs)


def write_workspace(folder: Path, params: str, copies: Mapping[str, Path | str], ignored: Sequence[str]) -> None:
    """Create the workspace. `copies` maps a path within it to a file to copy, or to the text to write."""
    from dvc.repo import Repo  # here, since it is slow to import and a refusal does not need it

    if folder.exists() and not folder.is_dir():
        raise SentifuseError(f"{folder} is a file. Name a folder for the workspace.")
    for name in (PARAMS_FILE, "dvc.yaml", *copies):
        target = folder / name
        if target.exists() and not (isinstance(source := copies.get(name), Path) and target.samefile(source)):
            raise SentifuseError(
                f"{target} exists already. Edit that workspace's {PARAMS_FILE}, or name another folder."
            )
    for name in OUTPUTS:
        if (folder / name).exists():
            raise SentifuseError(f"`dvc repro` would write over {folder / name}. Move it, or name another folder.")
    if not shutil.which("git"):
        raise SentifuseError("A workspace is a git repository, and git is not installed. Install it.")

    logging.getLogger("dvc").setLevel(logging.ERROR)
    subprocess.run(["git", "init", "--quiet", "--", str(folder)], check=True)
    with (
        Repo(str(folder)) if (folder / ".dvc").is_dir() else Repo.init(str(folder)) as repo,
        repo.config.edit() as config,
    ):
        for section, values in DVC_CONFIG.items():
            config[section].update(values)
    for name, source in copies.items():
        write_file(folder / name, source.read_bytes() if isinstance(source, Path) else source)
    for name, lines in ((".gitignore", [*IGNORED, *ignored]), (".gitattributes", ATTRIBUTES)):
        with (folder / name).open("a", encoding="utf-8") as file:
            file.write(("\n" if file.tell() else "") + "\n".join(lines) + "\n")
    # The template has another name, or DVC would run it too wherever sentifuse lies inside a workspace.
    write_file(folder / "dvc.yaml", (files(PACKAGE) / "templates" / "stages.yaml").read_bytes())
    write_file(folder / PARAMS_FILE, params)
