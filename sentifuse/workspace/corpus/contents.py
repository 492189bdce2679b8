"""What a feature reads of each utterance, and the hash that stands for it in a row's key."""

from dataclasses import dataclass
from typing import Any

from sentifuse.files import digest
from sentifuse.manifests.feature_tables import FeatureTable
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.fixes import ClipTraits
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.corpus.recordings import ClipSource

MOST_HISTORY_CHARACTERS = 20_000  # of one earlier turn: more than a window holds


@dataclass(frozen=True, slots=True)
class Content:
    """What a feature reads of one utterance."""

    hash: str
    value: Any  # a text, a table's rows or a clip; None for one that is not on this machine
    traits: ClipTraits | None = None


Contents = dict[str, Content]  # by utterance id
Histories = dict[str, list[Utterance]]


def histories_of(manifest: Manifest, settings: FeatureSettings) -> Histories:
    """For a feature with a `history`, each utterance's earlier turns that have a transcript."""
    turns = manifest.utterances
    return {
        utterance.id: [turns[n] for n in manifest.context(position, settings.history, adapted=True) if turns[n].text]
        for position, utterance in enumerate(turns if settings.history else ())
    }


def text_contents(manifest: Manifest, settings: FeatureSettings, histories: Histories | None = None) -> Contents:
    """The `histories` are the manifest's own, unless they are given."""
    texts = {u.id: settings.text_of(u.speaker, u.text) for u in manifest if u.text}
    for id_, turns in (histories or histories_of(manifest, settings)).items():
        if id_ in texts:
            lines = [*(settings.text_of(u.speaker, u.text)[-MOST_HISTORY_CHARACTERS:] for u in turns), texts[id_]]
            texts[id_] = "\n".join(line.replace("\n", " ") for line in lines)
    erase = settings.erase if isinstance(settings, TextSettings) else 0
    return {id_: Content(digest([text, erase] if erase else text), text) for id_, text in texts.items()}


def table_contents(table: FeatureTable) -> Contents:
    return {id_: Content(digest(steps.tolist()), steps) for id_, steps in table.rows.items()}


def clip_content(source: ClipSource, reads: str, is_local: bool = True) -> Content:
    """The hash covers only what this kind of feature uses, so choosing another channel encodes no face again."""
    clip = source.clip
    selection: dict[str, object] = {}
    if clip.start is not None:
        selection["times"] = (clip.start, clip.end)
    if reads == "audio" and clip.channel:
        selection["channel"] = clip.channel
    if reads != "audio" and clip.side:
        selection["side"] = clip.side
    content = digest([source.hash, selection]) if selection else source.hash
    return Content(content, clip if is_local else None, ClipTraits(clip.start, source.media_info))
