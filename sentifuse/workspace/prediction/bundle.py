"""A trained run, opened for predicting: its heads, and the settings that make its features as in training."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from sentifuse.cache.keys import Recipe
from sentifuse.errors import SentifuseError
from sentifuse.files import file_digest, read_json
from sentifuse.fusion.heads.settings import CustomHeadSettings, HeadSettings
from sentifuse.fusion.settings import FeatureView
from sentifuse.fusion.training.saving import DESCRIPTION_FILE, Model, load_model
from sentifuse.pipeline.extractors import EXTRACTORS
from sentifuse.pipeline.extractors.table import TableSettings
from sentifuse.pipeline.extractors.text import Adaptation
from sentifuse.pipeline.settings import EncoderSettings, FeatureSettings
from sentifuse.workspace.config.params import DatasetSettings, Params, read_params
from sentifuse.workspace.config.schema import build, lookup
from sentifuse.workspace.features.adapters import adapter_in
from sentifuse.workspace.features.requests import recipe_of
from sentifuse.workspace.features.revisions import FOLDER_PREFIX, Revisions, folder_revision
from sentifuse.workspace.paths import PARAMS_FILE, Workspace
from sentifuse.workspace.prediction.named_code import NamedCode, class_of
from sentifuse.workspace.runs.folder import RunFolder

OWN_CODE = "Loading a run runs no code unasked. If you trust that code, name your copy of it with --code FILE.py:{}."


class ModelBundle:
    def __init__(self, path: Path, encoders: Mapping[str, Path], code: Sequence[str], memos: Path) -> None:
        """Open a run. `encoders` gives the new folder of any feature's model that has moved."""
        path, self._code = path.resolve(), NamedCode(code, memos)
        self.folder = path if (path / DESCRIPTION_FILE).exists() else RunFolder(path).model
        if not (self.folder / DESCRIPTION_FILE).is_file():
            raise SentifuseError(f"{path} holds no trained run. Name a folder such as runs/gcmn, after `dvc repro`.")
        run, self._encoders = self.folder.parent, encoders
        root = run.parent.parent
        self.workspace = Workspace(root, root) if run.parent.name == "runs" and (root / PARAMS_FILE).is_file() else None
        # Whoever works in a workspace runs its code anyway, with `dvc repro`.
        self._trusted = self.workspace is not None and Path.cwd().is_relative_to(root)
        self.params: Params | None = None
        with contextlib.chdir(root if self.workspace else Path.cwd()):
            self.params = read_params(self.workspace.params) if self.workspace else None
            try:
                head, place = self._own_head(run.name)
                with contextlib.chdir(place):
                    self.model: Model = load_model(self.folder, head)
                self.recipes = {name: Recipe(**recipe) for name, recipe in self.model.description["recipes"].items()}
            except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
                raise SentifuseError(f"{self.folder} is damaged ({error}). Copy it again, or run `dvc pull`.") from None
            self.features = {name: self._with_context(name, self._feature(name)) for name in self.recipes}
        for name in encoders:
            lookup(self.features, name, "The feature of --encoder")
        recorded = self.model.description.get("dataset") or {}
        self.dataset = (
            self.params.dataset if self.params else build(DatasetSettings, {"labels": ""} | recorded, "dataset")
        )
        # It hears and watches as it did in training, whatever params.yaml says by now.
        self.dataset = replace(self.dataset, **{key: recorded[key] for key in ("channel", "side") if key in recorded})

    def _own_head(self, name: str) -> tuple[HeadSettings | None, Path]:
        """The settings of a head of the user's own, and the folder in which its options' paths start."""
        description = read_json(self.folder / DESCRIPTION_FILE)
        if description["head"] != CustomHeadSettings.name:
            return None, Path.cwd()
        saved = CustomHeadSettings(**description["settings"]["model"])
        version = description.get("versions", {}).get(saved.name)
        if named := self._code.head(saved, version):
            return named
        if not (self._trusted and self.workspace and self.params and saved in self.params.heads):
            remedy = OWN_CODE.format(saved.code.rpartition(":")[2])
            raise SentifuseError(f"{name} has a head of the user's own, {saved.code}. {remedy}")
        if version not in (None, Revisions(self.workspace).head_version(saved)):
            raise SentifuseError(f"{saved.code}, or a file that it reads, has changed since training. Run `dvc repro`.")
        return saved, Path.cwd()

    def _feature(self, name: str) -> FeatureSettings:
        recipe = self.recipes[name]
        if recipe.extractor not in EXTRACTORS:
            if named := self._code.extractor(recipe):
                return named
            if self._trusted and self.workspace and self.params and name in self.params.features:
                if recipe_of(own := Revisions(self.workspace).pin(self.params.features[name])) == recipe:
                    return own
                raise SentifuseError(f"The extractor of {name} has changed since training. Run `dvc repro`.")
            raise SentifuseError(
                f"{name} comes from an extractor of the user's own. {OWN_CODE.format(class_of(recipe))}"
            )
        if (kind := EXTRACTORS[recipe.extractor]).version != recipe.version:
            raise SentifuseError(f"{name} was made by version {recipe.version} of its extractor. Upgrade sentifuse.")
        given: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in recipe.settings.items()}
        if issubclass(kind, TableSettings):
            return kind(pooling=given["pooling"], file="")
        if given.get("revision", "").startswith(FOLDER_PREFIX):
            given["model"] = ""  # looked for only once a row has to be encoded
        if "adapter" in given:
            if not (adapter := adapter_in(self.folder, name)).exists() or file_digest(adapter) != given["adapter"]:
                raise SentifuseError(f"{adapter} is missing or damaged. Copy the run again, or run `dvc pull`.")
            given |= {"adapt": Adaptation(**given["adapt"]), "adapter_file": str(adapter)}
        return kind(**given)

    def _with_context(self, name: str, settings: FeatureSettings) -> FeatureSettings:
        run = self.model.settings
        return replace(settings, context=max(run.joined_turns(s) for s in run.streams if name in run.features_of(s)))

    def views_of(self, name: str) -> list[str]:
        """The views of this feature that the heads read."""
        return [view for feature, view in map(FeatureView.parse, self.model.scalings) if feature == name and view]

    def with_model_path(self, name: str, memo: Path) -> FeatureSettings:
        """The feature's settings, with the path of its model if that is a folder. The weights must be the same."""
        settings = self.features[name]
        if not isinstance(settings, EncoderSettings) or settings.model:
            return settings
        written = self.model.description.get("encoders", {}).get(name, "")
        now = getattr(self.params and self.params.features.get(name), "model", "")
        places = [self.workspace.find(p) if self.workspace else Path(p).expanduser() for p in (now, written) if p]
        for folder in [self._encoders[name]] if name in self._encoders else places:
            if folder.is_dir() and folder_revision(folder, memo) == settings.revision:
                return replace(settings, model=str(folder.absolute()))
        raise SentifuseError(
            f"{name} was made with the model in the folder {written or now}, and those weights are not at hand. "
            f"Name a copy with --encoder {name}=FOLDER."
        )
