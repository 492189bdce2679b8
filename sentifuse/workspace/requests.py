"""What a feature needs of some utterances: the content that it reads, and the key of each row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.files import digest
from sentifuse.manifests.feature_tables import FeatureTable
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.fixes import FIXES, Stretch, reader_version
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.recordings import Source
from sentifuse.workspace.revisions import FOLDER_PREFIX

ABSENT = {"text": "no transcript", "audio": "no clip found", "video": "no clip found", "table": "no row in the table"}


@dataclass(frozen=True, slots=True)
class Content:
    """What a feature reads of one utterance."""

    hash: str
    value: Any  # a text, a table's rows or a clip; None for one that is not on this machine
    stretch: Stretch | None = None


Contents = dict[str, Content]  # by utterance id


@dataclass(frozen=True)
class Request:
    index: Index
    turns: dict[str, tuple[Any, ...]]  # for each key, the content that goes into its row

    def is_at_hand(self, key: str) -> bool:
        return all(content is not None for content in self.turns[key])


def text_contents(manifest: Manifest) -> Contents:
    return {u.id: Content(digest(u.text), u.text) for u in manifest if u.text}


def table_contents(table: FeatureTable) -> Contents:
    return {id_: Content(digest(steps.tolist()), steps) for id_, steps in table.rows.items()}


def clip_content(source: Source, reads: str, is_here: bool = True) -> Content:
    """Its hash holds only what this kind of feature heeds, so that another channel encodes no face again."""
    clip = source.clip
    heeded: dict[str, Any] = {"times": clip.start is not None and (clip.start, clip.end)}
    heeded |= {"channel": clip.channel} if reads == "audio" else {"side": clip.side}
    heeded = {name: value for name, value in heeded.items() if value}
    content = digest([source.hash, heeded]) if heeded else source.hash
    return Content(content, clip if is_here else None, Stretch(clip.start, source.survey))


def recipe_of(settings: FeatureSettings, columns: list[str] | None = None) -> Recipe:
    """`settings` must have its revision pinned. `columns` are those of a table."""
    described: dict[str, Any] = settings.recipe_settings() | ({"columns": columns} if columns else {})
    if described.get("revision", "").startswith(FOLDER_PREFIX):
        del described["model"]  # the folder's content is in the revision, and its path is no part of a recipe
    return Recipe(settings.name, settings.version, described)


def make_request(manifest: Manifest, settings: FeatureSettings, recipe: Recipe, contents: Contents) -> Request:
    ids, turns = [utterance.id for utterance in manifest], {}

    def key_of(window: list[str]) -> str:
        fixes = [fix.name for fix in FIXES if any(fix.can_change(settings, contents[id_].stretch) for id_ in window)]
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
    """Two features may share a recipe, and so its shards."""
    keys: dict[str, set[str]] = {}
    for index in indexes:
        keys.setdefault(index.recipe.id, set()).update(index.all_keys())
    return keys


def without(index: Index, reasons: Mapping[str, str]) -> Index:
    """The index less the rows that could not be extracted, whose reasons are given by key."""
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
