"""A workspace's utterances, with their content."""

import copy
import itertools
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.manifests.doubts import check_reading
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.folds import fold_manifests, has_only_folds, with_folds, with_validation_folds
from sentifuse.manifests.grouping import GROUPS_FILE
from sentifuse.manifests.ids import match_names
from sentifuse.manifests.labels import CHANNELS, SIDES, LabelTable
from sentifuse.manifests.ratings import read_target_table
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.extractors.table import ImportedSettings, TableSettings
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.config.params import DatasetSettings
from sentifuse.workspace.corpus.clips import Clips
from sentifuse.workspace.corpus.contents import Content, Contents, clip_content, table_contents, text_contents
from sentifuse.workspace.corpus.manifest_file import record_manifest
from sentifuse.workspace.corpus.withdrawn import Withdrawals
from sentifuse.workspace.paths import Workspace, fold_store


class Corpus:
    def __init__(self, workspace: Workspace, dataset: DatasetSettings, to_train: bool = True) -> None:
        """Read the corpus. With `to_train`, it must have labelled training and validation rows."""
        self.workspace, self.dataset, self.withdrawals = workspace, dataset, Withdrawals.read(workspace)
        labels = workspace.find(dataset.labels)
        tables = {
            name: read_target_table(workspace.find(name), dataset.columns)
            for name in {target.table for target in dataset.all_targets} - {""}
        }
        self.labels = LabelTable.read([labels], dataset.roles)
        self.labels.leave_out(self.withdrawals.covers)
        check_reading(self.labels.read_targets(dataset.all_targets, tables))
        if dataset.split_seed is not None:
            _refuse_validation_rows(self.labels)
        elif dataset.folds and "split" not in self.labels.roles:
            self.labels.put_all_in_training()
        manifest = self.labels.manifest(dataset.split_seed, dataset.group_by)
        self.manifest = with_channel_and_side(manifest, dataset.channel, dataset.side)
        if to_train:
            self.manifest = with_folds(self.manifest, dataset.folds) if dataset.folds else self.manifest
            check_splits(self.manifest, labels)
        # A change to any of these may change a request.
        self.watched = {
            labels,
            labels.with_name(GROUPS_FILE),
            workspace.withdrawn,
            *(table.path for table in tables.values()),
        }

    @property
    def adapter_rows(self) -> Manifest:
        """The utterances that an adapter is tuned on."""
        return self.manifest.changed(u for u in self.manifest.training if u.text)

    def by_store(self, feature: str, settings: FeatureSettings) -> dict[str, "Corpus"]:
        """The corpus as each of a feature's stores sees it, by the store's name. The feature's own store is first.

        An adapter must not learn the labels that are held out. So with folds, each has an adapter and a store.
        """
        if not settings.is_adapted or not any(u.fold for u in self.manifest):
            return {feature: self}
        manifests = {feature: with_validation_folds(self.manifest) if has_only_folds(self.manifest) else self.manifest}
        manifests |= {
            fold_store(feature, n): fold for n, fold in enumerate(fold_manifests(self.manifest, 0, "dataset"))
        }
        return {name: self._with_manifest(manifest) for name, manifest in manifests.items()}

    def _with_manifest(self, manifest: Manifest) -> "Corpus":
        corpus = copy.copy(self)
        corpus.manifest = manifest
        return corpus

    def contents(self, settings: FeatureSettings) -> tuple[Contents, list[str] | None]:
        """Return what the feature reads of each utterance, and the column names if it reads a table."""
        if isinstance(settings, ImportedSettings):
            return self._imported(settings.file)
        if isinstance(settings, TableSettings):
            self.watched.add(path := self.workspace.find(settings.file))
            table = read_feature_table(path, self.manifest, self.dataset.roles)
            return table_contents(table), table.columns
        if settings.reads == "text":
            return text_contents(self.manifest, settings), None
        if not (clips := self.clips):
            return {}, None
        reads, recordings = settings.reads, clips.recordings.items()
        return {id_: clip_content(found.of(reads), reads, id_ in clips.local) for id_, found in recordings}, None

    def record(self) -> None:
        record_manifest(self.workspace, self.manifest, self.clips.files() if self.clips else {})

    @cached_property
    def clips(self) -> Clips | None:
        if not self.dataset.media:
            return None
        clips = Clips(self.workspace, self.dataset, self.manifest, self.withdrawals)
        self.watched |= clips.watched
        return clips

    def _imported(self, name: str) -> tuple[Contents, list[str]]:
        """The contents of an import. Git holds its index, whose keys serve as hashes, but its shards may be absent."""
        if not (path := self.workspace.find(name) / INDEX_FILE).is_file():
            raise SentifuseError(f"{path} is missing. Run `sentifuse store import` again, or correct params.yaml.")
        index = Store(path.parent).index
        shards = [self.workspace.find(f"{name}/{shard}") for shard in index.shards]
        self.watched |= {path, *shards}
        folder = shards[0].parent if all(map(Path.exists, shards)) else None
        matched = match_names([u.id for u in self.manifest], index.rows, path)
        contents = {id_: Content(index.rows[own], folder and (folder, own)) for id_, own in matched.items()}
        return contents, index.recipe.settings["columns"]


def with_channel_and_side(manifest: Manifest, channel: int | str, side: str) -> Manifest:
    """Give the corpus's channel and side to the rows that name none."""
    number, side = CHANNELS[str(channel)], SIDES[side]
    if not number and not side:
        return manifest
    return manifest.changed(replace(u, channel=u.channel or number, side=u.side or side) for u in manifest)


def check_splits(manifest: Manifest, labels: Path) -> None:
    """Each target needs labels to learn from, and labels to choose the epoch on unless folds provide those.

    A corpus with no labels at all may still be extracted.
    """
    if manifest.awaits_labels:
        return
    uses = {"train": "learn from"} | ({} if has_only_folds(manifest) else {"valid": "choose their best epoch on"})
    for target, (split, use) in itertools.product(manifest.targets, uses.items()):
        if not any(u.split == split and manifest.label_of(u, target.name) is not None for u in manifest):
            which = f" for {target.name}" if len(manifest.targets) > 1 else ""
            raise SentifuseError(
                f"{labels} has no labelled row{which} in the split '{split}'. The heads {use} those: add some."
            )
    for target in manifest.targets:
        if len(target.names) == 1 and len(set(manifest.labels(target.name)) - {None}) == 1:
            raise SentifuseError(f"{labels} has only one value of {target.name}, so there is nothing to learn.")


def _refuse_validation_rows(labels: LabelTable) -> None:
    """Refuse a row that is marked `valid` while that split is drawn. It would silently replace the whole split."""
    for utterance, row in zip(labels.utterances, labels.table.rows, strict=True):
        if utterance.split == "valid":
            raise labels.table.error(
                row,
                "this row is for validation, but so far that split was drawn. To keep the drawn one, mark the row as "
                "train. To use only the table's, remove dataset.split_seed from params.yaml.",
            )
