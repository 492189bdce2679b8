"""Finding the faults in params.yaml that would otherwise show only after hours of extraction."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sentifuse.cache.index import Index
from sentifuse.errors import SentifuseError
from sentifuse.files import digest, read_json, write_file
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.machine import SCHEDULER_VARIABLE
from sentifuse.manifests.folds import assign_folds
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.extractors.custom import CustomSettings
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.plugin_check import Kind, find_fault
from sentifuse.workspace.config.params import Params
from sentifuse.workspace.features.requests import stop_if_most_are_missing
from sentifuse.workspace.features.revisions import FOLDER_PREFIX, Revisions
from sentifuse.workspace.paths import PARAMS_FILE, Workspace


def check_before_extraction(
    params: Params, manifest: Manifest, revisions: Revisions, requests: Mapping[str, Index]
) -> None:
    """Call this before the new manifests are written, since the old ones tell which plug-ins are new."""
    workspace = revisions.workspace
    for place, run in params.runs_and_variants.items():
        with _naming(place):
            assign_folds(manifest, run.folds, run.group)
            if run.speakers != "all" and (unknown := next((u.id for u in manifest if not u.speaker), None)):
                raise SentifuseError(f"`speakers: {run.speakers}` needs a speaker for {unknown}. Fill that column in.")
            if isinstance(head := run.model, CustomHeadSettings):
                version = str(revisions.head_version(head))
                _check_plugin(workspace, "head", head.code, head.options, version, workspace.versions)
    for name, settings in params.features.items():
        stop_if_most_are_missing(name, requests[name])
        with _naming(f"features.{name}"):
            if settings.is_adapted and manifest.awaits_labels:
                raise SentifuseError("`adapt` tunes on the labels, and there are none yet. Add it once there are.")
            if isinstance(settings, CustomSettings):
                version = requests[name].recipe.settings["revision"]
                _check_plugin(workspace, "extractor", settings.code, settings.options, version, workspace.request(name))
            elif isinstance(pinned := revisions.pin(settings), EncoderSettings) and (depth := _stated_depth(pinned)):
                pinned.check_layers(depth)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except SentifuseError as error:
        raise SentifuseError(f"{PARAMS_FILE}: {place}: {error}") from None


def _check_plugin(
    workspace: Workspace, kind: Kind, code: str, options: dict[str, Any], version: str, record: Path
) -> None:
    """Check each version of a plug-in once on this machine. `record` is the manifest that names its last version."""
    passed = workspace.local / "checked" / digest([kind, code, sorted(map(str, options)), version])
    if passed.exists():
        return
    if fault := find_fault(kind, code, options, workspace.root):
        # A teammate may have made its outputs already, and a cluster's workers have packages of their own.
        is_recorded = record.exists() and version in record.read_text(encoding="utf-8")
        on_cluster = kind == "extractor" and SCHEDULER_VARIABLE in os.environ
        if not (fault.lacks_package and (is_recorded or on_cluster)):
            raise SentifuseError(fault.message)
    write_file(passed, "")


def _stated_depth(settings: EncoderSettings) -> int | None:
    """The number of layers in the model's config.json, if this machine has that file and it names a single one."""
    if settings.layers == (-1,) and not settings.keep_layers:  # every model has an output
        return None
    path: object = Path(settings.model, "config.json")
    if not settings.revision.startswith(FOLDER_PREFIX):
        from huggingface_hub import try_to_load_from_cache  # here, since it is slow to import

        path = try_to_load_from_cache(settings.model, "config.json", revision=settings.revision)
    try:
        config = read_json(Path(str(path)))
    except (OSError, ValueError):  # loading the model will say what is wrong
        return None
    has_parts = config.get("is_encoder_decoder") or "text_config" in config or "vision_config" in config
    return None if has_parts else config.get("num_hidden_layers")
