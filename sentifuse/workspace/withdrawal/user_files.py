"""Removing withdrawn rows from what the user brought: the label table, feature tables and imports."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.files import write_file
from sentifuse.manifests.feature_tables import TableKeys, open_feature_table
from sentifuse.manifests.formats.editor import remove_rows
from sentifuse.manifests.formats.tables import Row, Table, is_delimited, is_editable
from sentifuse.manifests.grouping import GROUPS_FILE, format_groups, own_name, read_groups
from sentifuse.manifests.ids import NaturalKey, natural_key
from sentifuse.manifests.labels import LabelTable
from sentifuse.manifests.media import MediaFolder, without_media_suffix
from sentifuse.manifests.utterances import Utterance
from sentifuse.pipeline.extractors.table import ImportedSettings, TableSettings
from sentifuse.workspace.config.editing import edited
from sentifuse.workspace.config.params import Params
from sentifuse.workspace.corpus.clips import locate_media
from sentifuse.workspace.corpus.manifest_file import recorded_clips
from sentifuse.workspace.corpus.withdrawn import Withdrawals, entry
from sentifuse.workspace.features.shard_pool import open_shards
from sentifuse.workspace.paths import Workspace


class UserFiles:
    def __init__(self, workspace: Workspace, params: Params, withdrawals: Withdrawals) -> None:
        self.workspace, self.params, self.withdrawals = workspace, params, withdrawals
        self.labels = LabelTable.read([workspace.find(params.dataset.labels)], params.dataset.columns)
        pairs = list(zip(self.labels.utterances, self.labels.table.rows, strict=True))
        self.gone = [u for u, _ in pairs if withdrawals.covers(u)]
        self.staying = [u for u, _ in pairs if not withdrawals.covers(u)]
        self._gone_rows = [row for u, row in pairs if withdrawals.covers(u)]
        self._staying_rows = [row for u, row in pairs if not withdrawals.covers(u)]
        self.changed: list[Path] = []
        self.outside: list[Path] = []  # tables that hold such rows, and are not the workspace's to change

    def renumbering_matters(self) -> bool:
        """Whether removing the rows would shift counted ids, by which clips or features are found."""
        joined = any(isinstance(feature, TableSettings) for feature in self.params.features.values())
        joined |= any(target.table for target in self.params.dataset.all_targets)
        if not (self.gone and (joined or (self.params.dataset.media and not all(u.media for u in self.staying)))):
            return False
        after = LabelTable(replace(self.labels.table, rows=self._staying_rows), self.labels.chosen).utterances
        return [u.id for u in after] != [u.id for u in self.staying]

    def clip_names(self, utterances: Collection[Utterance]) -> set[str]:
        """These utterances' paths from the media folder, without suffixes, even if the files are absent."""
        if not (media := self.params.dataset.media):
            return set()
        folder = MediaFolder(locate_media(self.workspace, media))
        local = {id_: folder.name_of(clip.path) for id_, clip in folder.find_all(self.labels.utterances).items()}
        # The record may be older than the table, so it counts only where nothing else names the file.
        recorded = {u.id: clip.name for u, clip in recorded_clips(self.workspace)}
        names = (local.get(u.id) or u.media or recorded.get(u.id) for u in utterances)
        return {without_media_suffix(name) for name in names if name}

    def remove(self) -> None:
        """Remove the rows.

        The label table goes last, so that an interrupted removal can still tell whose rows they are.
        """
        tables = list({found[1].path: found for found in self._feature_tables()}.values())  # each file once
        if self.gone:
            clips = self.clip_names(self.gone) - self.clip_names(self.staying)
            names = {u.id for u in self.gone}
            names |= {joined[id_] for *_, joined in tables for id_ in names & joined.keys()}
            more = [*(entry("utterance", name) for name in names), *(entry("clip", name) for name in clips)]
            self.withdrawals = self.withdrawals.add(self.workspace, more)
        ids = {natural_key(u.id) for u in self.staying}

        def is_gone(id_: str, staying: Collection[NaturalKey] = ids) -> bool:
            holds, dialogue = self.withdrawals.holds, id_.rpartition("/")[0]
            return (holds("utterance", id_) or holds("dialogue", dialogue)) and natural_key(id_) not in staying

        for setting, table, row_names, joined in tables:
            others = {natural_key(joined[u.id]) for u in self.staying if u.id in joined}
            gone = {name for name in set(row_names) if is_gone(name, others)}
            rows = [row for row, name in zip(table.rows, row_names, strict=True) if name in gone]
            self._remove_rows(table, rows, setting)
        for index in sorted(self.workspace.root.glob(f"data/imported/*/{INDEX_FILE}")):
            self._cut_import(Store(index.parent), is_gone)
        self._remove_groups()
        table = self._with_turns() if self.renumbering_matters() else self.labels.table
        self._remove_rows(table, self._gone_rows, ("dataset", "labels"), anew=table is not self.labels.table)

    def _feature_tables(self) -> Iterator[tuple[tuple[str, ...], Table, list[str], dict[str, str]]]:
        """Yield each joined table's place in params.yaml, the table, its rows' names, and each utterance's name."""
        dataset = self.params.dataset
        files: dict[tuple[str, ...], str] = {
            ("features", name, "file"): feature.file
            for name, feature in self.params.features.items()
            if isinstance(feature, TableSettings) and not isinstance(feature, ImportedSettings)
        }
        files |= {("dataset", "targets", t.name, "table"): t.table for t in dataset.all_targets if t.table}
        for setting, file in files.items():
            table, rows = open_feature_table(self.workspace.find(file), dataset.columns)
            keys, kept = TableKeys(table, dataset.columns), []
            for row in rows:
                keys.note(row)
                kept.append(Row(row.line, []) if is_editable(table.path) else row)
            key, joined = keys.join(self.labels.utterances)
            yield setting, replace(table, rows=kept), key.names, joined

    def _with_turns(self) -> Table:
        """The label table with each row's turn written down, so that none is renumbered."""
        table = self.labels.table
        rows = [
            replace(row, cells=[*row.cells, u.turn]) for u, row in zip(self.labels.utterances, table.rows, strict=True)
        ]
        return replace(table, titles=[*table.titles, "turn"], rows=rows)

    def _remove_rows(self, table: Table, rows: Collection[Row], setting: tuple[str, ...], anew: bool = False) -> None:
        """Remove rows from a table. One that can't be edited becomes CSV. `setting` is where params.yaml names it."""
        if not rows:
            return
        if not (path := table.path.resolve()).is_relative_to(self.workspace.root.resolve()):
            self.outside.append(path)
            return
        lines, mode = {row.line for row in rows}, path.stat().st_mode
        self.changed.append(table.path)
        if not anew and is_editable(path):
            remove_rows(table, lines)
            return
        text = replace(table, rows=[row for row in table.rows if row.line not in lines]).as_csv()
        if is_delimited(path):
            write_file(path, text, mode)
            return
        write_file(path.with_name(f"{path.name}.csv"), text, mode)
        with edited(self.workspace.params) as document:
            reduce(getitem, setting[:-1], document)[setting[-1]] += ".csv"
        path.unlink()

    def _cut_import(self, store: Store, is_gone: Callable[[str], bool]) -> None:
        """Remove the withdrawn rows from an import.

        This machine's shards may be older than the index that git holds.
        """
        index = replace(store.index, rows={id_: key for id_, key in store.index.rows.items() if not is_gone(id_)})
        shards, keys = open_shards(store.folder.glob("*.h5"))[0], index.all_keys()
        if index == store.index and all(shard.all_keys() <= keys for shard in shards):
            return
        self.changed.append(store.folder)
        if paths := [path for shard in shards if (path := shard.cut_to(keys))]:
            Store.publish(store.folder, index, paths)
        else:
            index.write(store.folder / INDEX_FILE)

    def _remove_groups(self) -> None:
        role = self.labels.name_role(self.params.dataset.group_by or ())
        groups = read_groups(path := self.labels.table.path.with_name(GROUPS_FILE), role)
        theirs, others = ({own_name(u, role) for u in rows} for rows in (self.gone, self.staying))
        kept = {n: g for n, g in groups.items() if n in others or not (n in theirs or self.withdrawals.holds(role, n))}
        if kept != groups:
            write_file(path, format_groups(role, kept))
