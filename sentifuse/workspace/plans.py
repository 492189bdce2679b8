"""All that a training depends on besides its settings: labels, shards and the code's versions."""

from dataclasses import asdict
from typing import Any

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.files import digest, file_digest, read_json
from sentifuse.fusion.metrics import fitting_protocol
from sentifuse.fusion.settings import TRAINER_VERSION, Disturbance, RunSettings
from sentifuse.workspace.freshness import current_store, running_stage
from sentifuse.workspace.manifest_file import recorded_manifest
from sentifuse.workspace.params import Ablation, read_params
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.revisions import Revisions
from sentifuse.workspace.stages import manifest


class Planner:
    """The way to labels and stores for whatever trains or exports. It gives those of the workspace as it stands."""

    def __init__(self, workspace: Workspace) -> None:
        manifest.run(workspace)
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

    def key(self, settings: RunSettings, test: Disturbance) -> str:
        """Equal for two trials that give the same results, whichever run or ablation asks for them."""
        return digest([self.plan(settings), asdict(settings), asdict(test)])

    # DVC reads a stage's params after it has run. So the plan files hold the settings too, or an edit made during
    # training would be recorded as done.

    def run_plan(self, settings: RunSettings) -> dict[str, Any]:
        return {"inputs": self.plan(settings), "key": self.key(settings, Disturbance())}

    def ablation_plan(self, ablation: Ablation) -> dict[str, Any]:
        variants = [[title, self.key(*variant)] for title, variant in ablation.variants.items()]
        inputs = self.plan(ablation.variants[ablation.base_title].settings)
        return {"inputs": inputs, "variants": variants, "tsne": ablation.tsne, "costs": ablation.costs}

    def check_planned(self, stage: str, section: str, name: str, plan: dict[str, Any]) -> None:
        """DVC files a stage's outputs under the plan on disk, so they have to be made from what that names."""
        if (
            running_stage() == f"{stage}@{name}"
            and read_json(self.workspace.plan(section, name))["inputs"] != plan["inputs"]
        ):
            raise SentifuseError(f"The data or the code of {name} changed after the plan stage. Run `dvc repro`.")
