"""The extract stage: encode the rows of one feature that nobody has encoded yet."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from sentifuse.cache.index import Index
from sentifuse.cache.store import INDEX_FILE
from sentifuse.errors import SentifuseError
from sentifuse.files import link, remove
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.adapters import ADAPTER_FILE, with_adapter
from sentifuse.workspace.features.requests import corpus_request, stop_if_most_are_missing, with_training_hash
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.features.stores import build_store
from sentifuse.workspace.paths import FOLD_PREFIX, Workspace

LISTED = 10  # missing utterances that are printed; the index has them all


def run(workspace: Workspace, feature: str) -> None:
    params, revisions = read_params(workspace.params), Revisions(workspace)
    settings = revisions.pin(lookup(params.features, feature, "The feature"))
    corpora = Corpus(workspace, params.dataset).by_store(feature, settings)
    # The request as the manifest stage wrote it, without an adapter. DVC files the store under it as it is afterwards.
    check = partial(_check_request, workspace, feature, corpus_request(corpora[feature], settings).index.as_bytes())
    check()
    for folder in set(workspace.cache(feature).glob(f"{FOLD_PREFIX}*")) - set(map(workspace.cache, corpora)):
        remove(folder)
    for name, corpus in reversed(corpora.items()):  # the feature's own store last, as the sign that all are done
        _extract(corpus, feature, name, settings, revisions, check)


def _extract(
    corpus: Corpus, feature: str, name: str, settings: FeatureSettings, revisions: Revisions, check: Callable[[], None]
) -> None:
    workspace, settings = corpus.workspace, with_training_hash(corpus, settings)
    if isinstance(settings, TextSettings) and settings.adapt:
        original = name.replace(feature, settings.copy_of or feature, 1)  # an erased copy takes that one's adapter
        settings = with_adapter(corpus, original, settings)

    def before_publishing(index: Index) -> None:
        check()
        stop_if_most_are_missing(name, index)
        if isinstance(settings, TextSettings) and settings.adapter:
            link(Path(settings.adapter_file), workspace.cache(name) / ADAPTER_FILE)

    store, new = build_store(
        workspace,
        name,
        settings,
        corpus_request(corpus, settings),
        workspace.cache(name),
        fetch=True,
        inputs=revisions.watched,
        before_publishing=before_publishing,
    )
    index = store.index
    for id_, reason in list(index.missing.items())[:LISTED]:
        print(f"  {id_} is masked: {reason}")
    if len(index.missing) > LISTED:
        print(f"  and {len(index.missing) - LISTED} more: see 'missing' in cache/{name}/{INDEX_FILE}")
    encoded = sum(any(rows.get(id_) in new for rows in (index.rows, *index.joined.values())) for id_ in index.rows)
    print(f"{name}: {encoded} encoded, {len(index.rows) - encoded} reused, {len(index.missing)} missing")


def _check_request(workspace: Workspace, feature: str, asked: bytes) -> None:
    if not (path := workspace.request(feature)).exists() or path.read_bytes() != asked:
        raise SentifuseError(f"The data or settings of {feature} changed after the manifest stage. Run `dvc repro`.")
