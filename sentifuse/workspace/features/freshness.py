"""Whether a feature's store is what the corpus and the settings ask for now."""

from sentifuse.cache.index import Index
from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.machine import running_stage
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.config.params import Params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.adapters import with_local_adapter
from sentifuse.workspace.features.requests import corpus_request, with_training_hash, without_rows
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.paths import Workspace


def request_of(corpus: Corpus, feature: str, settings: FeatureSettings) -> Index:
    """The rows that the feature needs. For an adapted feature they name the adapter, once this machine has one."""
    settings = with_training_hash(corpus, Revisions(corpus.workspace).pin(settings))
    if isinstance(settings, TextSettings) and settings.adapt:
        settings = with_local_adapter(corpus, feature, settings)
    return corpus_request(corpus, settings).index


def current_requests(workspace: Workspace, params: Params, feature: str) -> dict[str, Index]:
    """The request of each of the feature's stores, by name. The manifests must be up to date."""
    if not (settings := params.features[feature]).is_adapted:
        return {feature: Index.read(workspace.request(feature))}
    corpora = Corpus(workspace, params.dataset).by_store(feature, settings)
    return {name: request_of(corpus, name, settings) for name, corpus in corpora.items()}


def current_stores(workspace: Workspace, params: Params, feature: str) -> dict[str, Store]:
    """Open the feature's store, and those of its folds. Raise if one is behind the corpus or the settings."""
    stores = {}
    for name, request in current_requests(workspace, params, feature).items():
        stores[name] = Store(workspace.cache(name))
        if not _answers(stores[name], request):
            command = f"dvc repro --force extract@{feature}" if running_stage() == "plan" else "dvc repro extract"
            raise SentifuseError(f"cache/{name} is behind the corpus or its settings. Run `{command}` first.")
    return stores


def _answers(store: Store, request: Index) -> bool:
    def content(index: Index) -> tuple[object, ...]:
        return index.recipe.id, index.rows, index.joined, index.missing.keys(), index.withdrawn

    if content(store.index) == content(request):
        return True
    stored = store.index.all_keys()
    unreadable = {key: reason for key, reason in store.reasons().items() if key not in stored}
    return content(store.index) == content(without_rows(request, unreadable))
