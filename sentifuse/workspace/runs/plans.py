"""Plans: all that a training depends on besides its settings, namely labels, shards and the code's versions."""

from dataclasses import asdict
from typing import Any

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.files import digest, file_digest, read_json
from sentifuse.fusion.settings import TRAINER_VERSION, Perturbation, RunSettings
from sentifuse.machine import running_stage
from sentifuse.targets.base import PART, Target
from sentifuse.workspace.config.params import Ablation, erased_copies, read_params
from sentifuse.workspace.corpus.manifest_file import recorded_manifest
from sentifuse.workspace.features.freshness import current_stores
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.paths import Workspace, fold_store


class Planner:
    """Gives each run its labels, its stores and its key. Get one from `current_planner`, so that they are fresh."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.params = workspace, read_params(workspace.params)
        self.manifest = recorded_manifest(workspace, self.params.dataset.all_targets)
        if self.manifest.awaits_labels:
            raise SentifuseError(
                f"{self.params.dataset.labels} has no labels yet, so nothing can be trained. Fill them in, and run "
                "`dvc repro`. Until then, `dvc repro extract` makes the features alone."
            )
        self.revisions = Revisions(workspace)
        self._rows = digest([[u.id, u.split, u.speaker, u.group, u.fold] for u in self.manifest])
        self._targets = {target.name: self._target_plan(target) for target in self.manifest.targets}
        self._stores: dict[str, Store] = {}
        self._features: dict[str, Any] = {}
        self._heads: dict[str, int | str] = {}

    def stores(self, settings: RunSettings, fold: int | None = None) -> dict[str, Store]:
        """The run's features. For a fold, counted from 0, an adapted one is that which was tuned for the fold."""
        return {name: self._store(name, fold) for name in settings.features}

    def erased_stores(self, settings: RunSettings, test: Perturbation, fold: int | None = None) -> dict[str, Store]:
        """The stores that were encoded from erased tokens, by the name of the feature that each stands in for."""
        stores = {}
        for name, copy in erased_copies(self.params.features, settings, test).items():
            stores[name] = self._store(copy, fold)
            if stores[name].index.recipe != self._store(name, fold).index.recipe:
                raise SentifuseError(f"{copy} has another adapter than {name}. Run `dvc repro --force extract@{copy}`.")
        return stores

    def _store(self, name: str, fold: int | None) -> Store:
        if name not in self._stores:
            self._stores |= (stores := current_stores(self.workspace, self.params, name))
            own, *folds = (
                {"index": file_digest(store.folder / INDEX_FILE), "shards": list(store.index.shards)}
                for store in stores.values()
            )
            self._features[name] = own | ({"folds": folds} if folds else {})
        return self._stores.get(name if fold is None else fold_store(name, fold), self._stores[name])

    def plan(self, settings: RunSettings) -> dict[str, Any]:
        if (head := repr(settings.model)) not in self._heads:  # asked once, since a file may change during training
            self._heads[head] = self.revisions.head_version(settings.model)
        return {
            "versions": {"trainer": TRAINER_VERSION, settings.model.name: self._heads[head]},
            "rows": self._rows,
            "targets": [self._targets[name] for name in settings.targets or self._targets],
            "features": {name: self._features[name] for name in self.stores(settings)},
        }

    def _target_plan(self, target: Target) -> dict[str, Any]:
        names = (target.name, *(f"{target.name}{PART}{stream}" for stream in target.streams))
        return {
            "name": target.name,
            "settings": digest(target.as_json()),
            "labels": digest(list(map(self.manifest.labels, names))),
        }

    def key(self, settings: RunSettings, test: Perturbation) -> str:
        """A hash of all that the results depend on. Runs and variants with the same key share their results."""
        erased = [self._features[store.folder.name] for store in self.erased_stores(settings, test).values()]
        return digest([self.plan(settings), asdict(settings), asdict(test), erased])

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
