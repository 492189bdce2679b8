"""Plans: all that a training depends on besides its settings, namely labels, shards and the code's versions."""

from dataclasses import asdict
from typing import Any

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.files import digest, file_digest, read_json
from sentifuse.fusion.evaluation.metrics import fitting_protocol
from sentifuse.fusion.settings import TRAINER_VERSION, Perturbation, RunSettings
from sentifuse.workspace.config.params import Ablation, read_params
from sentifuse.workspace.corpus.manifest_file import recorded_manifest
from sentifuse.workspace.features.freshness import current_store, running_stage
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.paths import Workspace


class Planner:
    """Gives each run its labels, its stores and its key. Get one from `current_planner`, so that they are fresh."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.params = workspace, read_params(workspace.params)
        self.manifest, self.revisions = recorded_manifest(workspace), Revisions(workspace)
        dataset = self.params.dataset
        self.protocol = fitting_protocol((u.label for u in self.manifest), dataset.protocol, dataset.range)
        self._labels = digest([[u.id, u.split, u.label, u.speaker, u.group] for u in self.manifest])
        self._stores: dict[str, Store] = {}
        self._features: dict[str, Any] = {}
        self._heads: dict[str, int | str] = {}

    def stores(self, settings: RunSettings) -> dict[str, Store]:
        for name in settings.features:
            if name not in self._stores:
                self._stores[name] = store = current_store(self.workspace, self.params, name)
                index = file_digest(store.folder / INDEX_FILE)
                self._features[name] = {"index": index, "shards": list(store.index.shards)}
        return {name: self._stores[name] for name in settings.features}

    def plan(self, settings: RunSettings) -> dict[str, Any]:
        if (head := repr(settings.model)) not in self._heads:  # asked once, since a file may change during training
            self._heads[head] = self.revisions.head_version(settings.model)
        return {
            "versions": {"trainer": TRAINER_VERSION, settings.model.name: self._heads[head]},
            "protocol": self.protocol,
            "labels": self._labels,
            "features": {name: self._features[name] for name in self.stores(settings)},
        }

    def key(self, settings: RunSettings, test: Perturbation) -> str:
        """A hash of all that the results depend on. Runs and variants with the same key share their results."""
        return digest([self.plan(settings), asdict(settings), asdict(test)])

    # DVC reads a stage's params after it has run. So the plan files hold the settings too, or an edit made during
    # training would be recorded as done.

    def run_plan(self, settings: RunSettings) -> dict[str, Any]:
        return {"inputs": self.plan(settings), "key": self.key(settings, Perturbation())}

    def ablation_plan(self, ablation: Ablation) -> dict[str, Any]:
        variants = [[title, self.key(*variant)] for title, variant in ablation.variants.items()]
        inputs = self.plan(ablation.variants[ablation.base_title].settings)
        latex = {title: name for title, name in self.params.dataset.latex_names.items() if title in ablation.variants}
        return {"inputs": inputs, "variants": variants, "tsne": ablation.tsne, "costs": ablation.costs, "latex": latex}

    def check_planned(self, stage: str, section: str, name: str, plan: dict[str, Any]) -> None:
        """Raise if the inputs have changed since the plan stage, as DVC would file the outputs under the old plan."""
        if (
            running_stage() == f"{stage}@{name}"
            and read_json(self.workspace.plan(section, name))["inputs"] != plan["inputs"]
        ):
            raise SentifuseError(f"The data or the code of {name} changed after the plan stage. Run `dvc repro`.")
