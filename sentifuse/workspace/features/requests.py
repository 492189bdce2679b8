"""Requests: the rows that a feature needs, each with its key and the content to encode."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.errors import SentifuseError
from sentifuse.files import digest
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.fixes import FIXES, reader_version
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.corpus.contents import Contents
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.revisions import FOLDER_PREFIX

ABSENT = {"text": "no transcript", "audio": "no clip found", "video": "no clip found", "table": "no row in the table"}


@dataclass(frozen=True)
class Request:
    index: Index
    turns: dict[str, tuple[Any, ...]]  # for each key, the content that goes into its row

    def has_content(self, key: str) -> bool:
        return all(content is not None for content in self.turns[key])


def recipe_of(settings: FeatureSettings, columns: list[str] | None = None) -> Recipe:
    """The recipe of a feature whose revision is pinned. For a table, `columns` are its column names."""
    described: dict[str, Any] = settings.recipe_settings() | ({"columns": columns} if columns else {})
    if described.get("revision", "").startswith(FOLDER_PREFIX):
        del described["model"]  # the folder's content is in the revision, and its path is no part of a recipe
    return Recipe(settings.name, settings.version, described)


def with_training_hash(corpus: Corpus, settings: FeatureSettings) -> FeatureSettings:
    """Add a hash of the transcripts and labels that an adapted feature is tuned on, which is part of its recipe."""
    if not (isinstance(settings, TextSettings) and settings.adapt) or settings.trained_on:
        return settings
    rows, contents = corpus.adapter_rows, corpus.contents(settings)[0]
    labels = zip(*(rows.labels(target.name) for target in rows.targets), strict=True)
    described = [[u.id, contents[u.id].value, *own] for u, own in zip(rows, labels, strict=True)]
    described += [[*target.names] for target in rows.targets if target.names]
    if folded := [u for u in corpus.manifest if u.fold]:  # so that DVC sees a change to what the folds' adapters learn
        described += [[u.id, u.fold, u.label, u.other_labels] for u in folded]
    return replace(settings, trained_on=digest(described))


def corpus_request(corpus: Corpus, settings: FeatureSettings) -> Request:
    """The request for a feature of the whole corpus. `settings` must have its revision pinned."""
    contents, columns = corpus.contents(settings)
    recipe = recipe_of(with_training_hash(corpus, settings), columns)
    request = make_request(corpus.manifest, settings, recipe, contents)
    return replace(request, index=replace(request.index, withdrawn=corpus.withdrawals.mark))


def make_request(manifest: Manifest, settings: FeatureSettings, recipe: Recipe, contents: Contents) -> Request:
    ids, turns = [utterance.id for utterance in manifest], {}

    def key_of(window: list[str]) -> str:
        fixes = [fix.name for fix in FIXES if any(fix.can_change(settings, contents[id_].traits) for id_ in window)]
        key = recipe.key([*(contents[id_].hash for id_ in window), *fixes])
        turns[key] = tuple(contents[id_].value for id_ in window)
        return key

    rows = {id_: key_of([id_]) for id_ in ids if id_ in contents}
    joined: dict[int, dict[str, str]] = {settings.context: {}} if settings.context else {}
    for length, keys in joined.items():
        for position, id_ in enumerate(ids):
            context = manifest.context(position, length, recipe.saw_training_labels)
            if window := [ids[turn] for turn in context if ids[turn] in contents]:
                keys[id_] = key_of(window)
    missing = {id_: ABSENT[settings.reads] for id_ in ids if id_ not in contents}
    return Request(Index(recipe, settings.views, rows, joined, missing, reader=reader_version(settings)), turns)


def keys_by_recipe(indexes: Iterable[Index]) -> dict[str, set[str]]:
    """The keys that these indexes need, by recipe id. Two features may share a recipe, and so its shards."""
    keys: dict[str, set[str]] = {}
    for index in indexes:
        keys.setdefault(index.recipe.id, set()).update(index.all_keys())
    return keys


def without_rows(index: Index, reasons: Mapping[str, str]) -> Index:
    """Mark rows of the index as missing. `reasons` says why, by key."""
    if not reasons:
        return index

    def present(keys: dict[str, str]) -> dict[str, str]:
        return {id_: key for id_, key in keys.items() if key not in reasons}

    return replace(
        index,
        rows=present(index.rows),
        joined={window: present(keys) for window, keys in index.joined.items()},
        missing=index.missing | {id_: reasons[key] for id_, key in index.rows.items() if key in reasons},
    )


def stop_if_most_are_missing(feature: str, index: Index) -> None:
    if len(index.missing) <= len(index.rows):
        return
    examples = {reason: id_ for id_, reason in reversed(index.missing.items())}
    causes = [
        f"  {count} x {reason}, such as {examples[reason]}"
        for reason, count in Counter(index.missing.values()).most_common(5)
    ]
    raise SentifuseError(
        "\n".join(
            [
                f"{feature} is missing for {len(index.missing)} of {len(index.missing) + len(index.rows)} utterances:",
                *causes,
                f"Mend the data, or take {feature} out of features and runs in params.yaml.",
            ]
        )
    )
