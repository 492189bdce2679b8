"""A workspace's utterances, with their content."""

import csv
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.files import digest, write_file
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.ids import match_names
from sentifuse.manifests.labels import CHANNELS, SIDES, LabelTable
from sentifuse.manifests.media import Clip, MediaFolder
from sentifuse.manifests.tables import format_csv, unguard
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.settings import FeatureSettings, ImportedSettings, TableSettings, TextSettings
from sentifuse.workspace.params import Dataset
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.requests import (
    Content,
    Contents,
    Request,
    clip_content,
    make_request,
    recipe_of,
    table_contents,
    text_contents,
)
from sentifuse.workspace.stamps import hash_files, hashes_seen

CUT = "-cut"  # after a recorded hash, where the utterance is a stretch of that file


class Corpus:
    def __init__(self, workspace: Workspace, dataset: Dataset) -> None:
        self.workspace, self.dataset = workspace, dataset
        labels = workspace.find(dataset.labels)
        table = LabelTable.read([labels], dataset.columns).labelled(dataset.range)
        if dataset.split_seed is not None:
            _refuse_validation_rows(table)
        self.manifest = attending(table.manifest(dataset.split_seed), dataset.channel, dataset.side)
        check_splits(self.manifest, labels)
        self.watched = {labels}  # a change to any of these may change a request

    @property
    def tuned_on(self) -> list[Utterance]:
        """All that an adapter may see."""
        return [u for u in self.manifest.training if u.text]

    def request(self, settings: FeatureSettings) -> Request:
        """`settings` must have its revision pinned."""
        contents, columns = self.contents(settings)
        return make_request(self.manifest, settings, recipe_of(self.bind(settings), columns), contents)

    def bind(self, settings: FeatureSettings) -> FeatureSettings:
        """An adapted feature's recipe also holds the labels that it is tuned on."""
        if not (isinstance(settings, TextSettings) and settings.adapt):
            return settings
        return replace(settings, trained_on=digest([[u.id, u.label] for u in self.tuned_on]))

    def contents(self, settings: FeatureSettings) -> tuple[Contents, list[str] | None]:
        """What the feature reads, and the columns if that is a table."""
        if isinstance(settings, ImportedSettings):
            return self._imported(settings.file)
        if isinstance(settings, TableSettings):
            self.watched.add(path := self.workspace.find(settings.file))
            table = read_feature_table(path, self.manifest, self.dataset.columns)
            return table_contents(table), table.columns
        if settings.reads == "text":
            return text_contents(self.manifest), None
        contents = {
            u.id: clip_content(u, found.removesuffix(CUT), found.endswith(CUT), self.clips.get(u.id), settings.reads)
            for u in self.manifest
            if (found := self._hashes.get(u.id))
        }
        return contents, None

    def record(self) -> None:
        """Write the ids, labels and clip hashes: all that training needs, and no transcript."""
        rows = ([u.dialogue, u.turn, u.split, u.label, u.speaker, self._hashes.get(u.id, "")] for u in self.manifest)
        write_file(
            self.workspace.utterances, format_csv(["dialogue", "turn", "split", "label", "speaker", "clip"], rows)
        )

    @cached_property
    def media(self) -> MediaFolder | None:
        return MediaFolder(self.workspace.find(self.dataset.media)) if self.dataset.media else None

    @cached_property
    def clips(self) -> dict[str, Clip]:
        """Those that are on this machine."""
        if not self.media:
            return {}
        clips = self.media.find_all(self.manifest)
        self.watched |= self.media.searched | {clip.path for clip in clips.values()}
        return clips

    @cached_property
    def _hashes(self) -> dict[str, str]:
        if not self.media:
            return {}
        memo = self.workspace.local / "hashes.json"
        files = hash_files({clip.path for clip in self.clips.values()}, memo)
        hashes = {id_: files[clip.path] + CUT * (clip.start is not None) for id_, clip in self.clips.items()}
        if len(hashes) < len(self.manifest) and self.workspace.utterances.exists():
            # A clone with none of the clips, or only its own, still knows the rest by their hashes and so finds
            # their rows. But a clip that this machine once had, gone from among the others, has been deleted.
            deleted = hashes_seen(memo) if hashes else set()
            recorded = {u.id: h for u, h in _recorded(self.workspace) if h and h.removesuffix(CUT) not in deleted}
            hashes = {u.id: recorded[u.id] for u in self.manifest if u.id in recorded} | hashes
        if not hashes:
            raise SentifuseError(f"{self.media.nothing_found(self.manifest)} Or correct dataset.media in params.yaml.")
        return hashes

    def _imported(self, name: str) -> tuple[Contents, list[str]]:
        """Git holds the index of an import, whose keys are its rows' hashes. Its shards may be elsewhere."""
        if not (path := self.workspace.find(name) / INDEX_FILE).is_file():
            raise SentifuseError(f"{path} is missing. Run `sentifuse store import` again, or correct params.yaml.")
        index = Store(path.parent).index
        shards = [self.workspace.find(f"{name}/{shard}") for shard in index.shards]
        self.watched |= {path, *shards}
        folder = shards[0].parent if all(map(Path.exists, shards)) else None
        matched = match_names([u.id for u in self.manifest], index.rows, path)
        contents = {id_: Content(index.rows[own], folder and (folder, own)) for id_, own in matched.items()}
        return contents, index.recipe.settings["columns"]


def attending(manifest: Manifest, channel: int | str, side: str) -> Manifest:
    """With the corpus's channel and side on the rows that name none."""
    number, side = CHANNELS[str(channel)], SIDES[side]
    if not number and not side:
        return manifest
    return Manifest(replace(u, channel=u.channel or number, side=u.side or side) for u in manifest)


def check_splits(manifest: Manifest, labels: Path) -> None:
    for split, use in (("train", "learn from"), ("valid", "choose their best epoch on")):
        if not any(u.split == split and u.label is not None for u in manifest):
            raise SentifuseError(
                f"{labels} has no labelled row in the split '{split}'. The heads {use} those: add some."
            )


def _refuse_validation_rows(labels: LabelTable) -> None:
    """Where that split is drawn, one such row would silently take the place of all of it."""
    for utterance, row in zip(labels.utterances, labels.table.rows, strict=True):
        if utterance.split == "valid":
            raise labels.table.error(
                row,
                "this row is for validation, but so far that split was drawn. To keep the drawn one, mark the row as "
                "train. To use only the table's, remove dataset.split_seed from params.yaml.",
            )


def recorded_manifest(workspace: Workspace) -> Manifest:
    """The utterances as the manifest stage recorded them."""
    if not workspace.utterances.exists():
        raise SentifuseError(f"{workspace.utterances} does not exist yet. Run `dvc repro`.")
    return Manifest(utterance for utterance, _ in _recorded(workspace))


def _recorded(workspace: Workspace) -> list[tuple[Utterance, str]]:
    with workspace.utterances.open(encoding="utf-8", newline="") as file:
        _, *rows = (map(unguard, row) for row in csv.reader(file))
    return [
        (Utterance(dialogue, turn, split, float(label) if label else None, speaker=speaker), clip)
        for dialogue, turn, split, label, speaker, clip in rows
    ]
