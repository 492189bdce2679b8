"""A trained run on disk: safetensors and JSON, so that loading it runs no code. docs/store.md gives the layout."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
from torch import nn

from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import check_format, read_json, write_file, write_json
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.heads.settings import HeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.linear_path import build_head, own_parameters
from sentifuse.fusion.training.migrations import targets_of, with_current_names
from sentifuse.fusion.training.scaling import Scaling
from sentifuse.fusion.training.trainer import TrainedSeed
from sentifuse.targets.objective import Objective

FORMAT_VERSION = 2
DESCRIPTION_FILE = "model.json"
# A head's input projections and prediction layers grow with its features, so they are counted apart.
OUTER_MODULES = ("inputs.", "outputs.")


@dataclass(frozen=True)
class Model:
    settings: RunSettings
    scalings: dict[str, Scaling]
    objective: Objective
    heads: list[nn.Module]  # one for each seed
    description: dict[str, Any]  # model.json


def count_parameters(head: nn.Module) -> dict[str, int]:
    own = own_parameters(head)
    return {
        "fusion": sum(weights.numel() for name, weights in own if not name.startswith(OUTER_MODULES)),
        "all": sum(weights.numel() for weights in head.parameters()),
    }


def save_model(
    folder: Path,
    settings: RunSettings,
    data: RunData,
    stores: Mapping[str, Store],
    fits: Sequence[TrainedSeed],
    **more: Any,
) -> None:
    """Write each seed's weights, the scalings and model.json. `more` holds further entries for model.json."""
    for fit in fits:
        write_file(folder / f"seed-{fit.seed}.safetensors", safetensors.torch.save(fit.head.state_dict()))
    arrays = {
        f"{name}/{part}": array for name, scaling in data.scalings.items() for part, array in vars(scaling).items()
    }
    write_file(folder / "scaling.safetensors", safetensors.numpy.save(arrays))
    description = {
        "format_version": FORMAT_VERSION,
        "head": settings.model.name,
        "head_version": settings.model.version,
        "settings": asdict(settings),
        "widths": data.widths,
        "targets": [target.as_json() for target in data.objective.targets],
        "parameters": count_parameters(fits[0].head),
        "best_epochs": [fit.best_epoch for fit in fits],
        "recipes": {name: asdict(stores[name].index.recipe) for name in settings.features},
    }
    write_json(folder / DESCRIPTION_FILE, description | more)


def load_model(folder: Path, head_settings: HeadSettings | None = None) -> Model:
    """Load a saved run. A user's own head is built only from `head_settings`, never from what the folder says."""
    description = read_json(folder / DESCRIPTION_FILE)
    check_format(folder, version := description["format_version"], FORMAT_VERSION)
    given = description["settings"]
    if description["head"] not in HEADS and head_settings is None:
        raise SentifuseError(
            f"{folder} holds a head of the user's own, and loading runs no code. Pass `head_settings`."
        )
    streams = {stream: tuple(sources) for stream, sources in given["streams"].items()}
    settings = RunSettings(
        **given
        | {
            "model": head_settings or HEADS[description["head"]](**given["model"]),
            "streams": streams,
            "targets": tuple(given.get("targets", ())),
        }
    )
    arrays = with_current_names(safetensors.numpy.load_file(folder / "scaling.safetensors"), version, "scaling")
    names = {name.rpartition("/")[0] for name in arrays}
    objective = Objective(targets_of(description), settings.loss)
    heads = [build_head(settings, description["widths"], objective).eval() for _ in range(settings.seeds)]
    parts = [description["head"], "linear path"] if settings.has_linear_path else [description["head"]]
    for seed, head in enumerate(heads):
        weights = safetensors.torch.load_file(folder / f"seed-{seed}.safetensors")
        head.load_state_dict(with_current_names(weights, version, *parts))
    scalings = {name: Scaling(arrays[f"{name}/mean"], arrays[f"{name}/std"]) for name in names}
    return Model(settings, scalings, objective, heads, description)
