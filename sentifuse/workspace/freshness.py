"""Whether a feature's store is what the corpus and the settings ask for now."""

import os

from sentifuse.cache.index import Index
from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.pipeline.settings import FeatureSettings, TextSettings
from sentifuse.workspace.adapters import with_adapter_at_hand
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.params import Params
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.requests import without
from sentifuse.workspace.revisions import Revisions


def running_stage() -> str:
    """The stage that DVC started this process for, if any."""
    return os.environ.get("DVC_STAGE", "")


def request_of(corpus: Corpus, feature: str, settings: FeatureSettings) -> Index:
    """The rows that the feature needs. Those of an adapted one name its adapter, once this machine has one."""
    settings = corpus.bind(Revisions(corpus.workspace).pin(settings))
    if isinstance(settings, TextSettings) and settings.adapt:
        settings = with_adapter_at_hand(corpus.workspace, feature, settings, corpus.tuned_on)
    return corpus.request(settings).index


def current_request(workspace: Workspace, params: Params, feature: str) -> Index:
    """As `request_of`, from the manifests wherever they will do. They must be up to date."""
    if getattr(settings := params.features[feature], "adapt", None):
        return request_of(Corpus(workspace, params.dataset), feature, settings)
    return Index.read(workspace.request(feature))


def current_store(workspace: Workspace, params: Params, feature: str) -> Store:
    """The feature's store, or an error if it is behind."""
    store, request = Store(workspace.cache(feature)), current_request(workspace, params, feature)
    if not _answers(store, request):
        command = f"dvc repro --force extract@{feature}" if running_stage() == "plan" else "dvc repro extract"
        raise SentifuseError(f"cache/{feature} is behind the corpus or its settings. Run `{command}` first.")
    return store


def _answers(store: Store, request: Index) -> bool:
    def content(index: Index) -> tuple[object, ...]:
        return index.recipe.id, index.rows, index.joined, index.missing.keys(), index.withdrawn

    if content(store.index) == content(request):
        return True
    stored = store.index.all_keys()
    unreadable = {key: reason for key, reason in store.reasons().items() if key not in stored}
    return content(store.index) == content(without(request, unreadable))
