"""The extract stage: encode the rows of one feature that nobody has encoded yet."""

from pathlib import Path

from sentifuse.cache.index import Index
from sentifuse.cache.store import INDEX_FILE
from sentifuse.errors import SentifuseError
from sentifuse.files import link
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.adapters import ADAPTER_FILE, with_adapter
from sentifuse.workspace.features.requests import Request, corpus_request, stop_if_most_are_missing, with_training_hash
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.features.stores import build_store
from sentifuse.workspace.paths import Workspace

LISTED = 10  # missing utterances that are printed; the index has them all


def run(workspace: Workspace, feature: str) -> None:
    revisions = Revisions(workspace)
    settings, request, asked = _request(workspace, revisions, feature)

    def before_publishing(index: Index) -> None:
        _check_request(workspace, feature, asked)  # DVC files the store under the request as it is afterwards
        stop_if_most_are_missing(feature, index)
        if isinstance(settings, TextSettings) and settings.adapter:
            link(Path(settings.adapter_file), workspace.cache(feature) / ADAPTER_FILE)

    store, new = build_store(
        workspace,
        feature,
        settings,
        request,
        workspace.cache(feature),
        fetch=True,
        inputs=revisions.watched,
        before_publishing=before_publishing,
    )
    index = store.index
    for id_, reason in list(index.missing.items())[:LISTED]:
        print(f"  {id_} is masked: {reason}")
    if len(index.missing) > LISTED:
        print(f"  and {len(index.missing) - LISTED} more: see 'missing' in cache/{feature}/{INDEX_FILE}")
    encoded = sum(any(rows.get(id_) in new for rows in (index.rows, *index.joined.values())) for id_ in index.rows)
    print(f"{feature}: {encoded} encoded, {len(index.rows) - encoded} reused, {len(index.missing)} missing")


def _request(workspace: Workspace, revisions: Revisions, feature: str) -> tuple[FeatureSettings, Request, bytes]:
    """Return the settings, the rows to encode, and the request as the manifest stage wrote it, without an adapter."""
    params = read_params(workspace.params)
    corpus = Corpus(workspace, params.dataset)
    settings = with_training_hash(corpus, revisions.pin(lookup(params.features, feature, "The feature")))
    request = corpus_request(corpus, settings)
    _check_request(workspace, feature, asked := request.index.as_bytes())
    if isinstance(settings, TextSettings) and settings.adapt:
        settings = with_adapter(workspace, feature, settings, corpus.adapter_rows)
        request = corpus_request(corpus, settings)
    return settings, request, asked


def _check_request(workspace: Workspace, feature: str, asked: bytes) -> None:
    if not (path := workspace.request(feature)).exists() or path.read_bytes() != asked:
        raise SentifuseError(f"The data or settings of {feature} changed after the manifest stage. Run `dvc repro`.")
