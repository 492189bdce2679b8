"""A run's features for new utterances: from its workspace's cache where they are there, and else encoded now."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

from sentifuse.cache.memory import MemoryStore
from sentifuse.cache.shards import Views
from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.extraction import CRASHED
from sentifuse.workspace.corpus.contents import Contents, clip_content, histories_of, table_contents, text_contents
from sentifuse.workspace.features.encoding import encode_rows, require_content
from sentifuse.workspace.features.requests import make_request, without_rows
from sentifuse.workspace.paths import HASHES_FILE
from sentifuse.workspace.prediction.bundle import ModelBundle
from sentifuse.workspace.prediction.inputs import Inputs

ROWS_FOR_A_CLUSTER = 100  # of one feature. Fewer are encoded sooner than a cluster starts
ROWS_AT_ONCE = 5000  # whose features are held in memory together

Stores = dict[str, MemoryStore]  # by feature


class Features:
    def __init__(self, run: ModelBundle, memos: Path, cluster: bool) -> None:
        self.run, self.cluster, self._memos = run, cluster, memos
        self._load_extractor = cache(lambda settings: settings.load())

    def in_parts(self, inputs: Inputs) -> Iterator[tuple[Manifest, Stores]]:
        """Yield some whole dialogues at a time, with their features."""
        names = self.run.features
        contents, cached = {n: self._contents(n, inputs) for n in names}, {n: self._cached_store(n) for n in names}
        for part in _in_parts(inputs.manifest):
            yield part, {name: self._rows(name, part, contents[name], cached[name], self.cluster) for name in names}

    def with_other_words(
        self, changed: Manifest, manifest: Manifest, stores: Stores, origins: dict[str, str]
    ) -> Stores:
        """The features of utterances that differ only in their text from those of `manifest` that `origins` names."""
        own = {}
        for name, settings in self.run.features.items():
            if settings.reads == "text":
                before = histories_of(manifest, settings)
                histories = {id_: before[origin] for id_, origin in origins.items() if origin in before}
                own[name] = self._rows(name, changed, text_contents(changed, settings, histories), None, cluster=False)
            else:
                index = stores[name].index
                rows = {id_: index.rows[origin] for id_, origin in origins.items() if origin in index.rows}
                own[name] = replace(stores[name], index=replace(index, rows=rows))
        return own

    def _cached_store(self, name: str) -> Store | None:
        """The feature's store in the run's workspace, if it was made by the recipe that the run was trained on."""
        if not self.run.workspace or not (self.run.workspace.cache(name) / INDEX_FILE).exists():
            return None
        store = Store(self.run.workspace.cache(name))
        return store if store.index.recipe == self.run.recipes[name] else None

    def _rows(
        self, name: str, manifest: Manifest, contents: Contents, cached: Store | None, cluster: bool
    ) -> MemoryStore:
        """The feature's rows for these utterances: those that are cached, and the others encoded now."""
        request = make_request(manifest, self.run.features[name], self.run.recipes[name], contents)
        keys, views = request.index.all_keys(), self.run.views_of(name)
        values: dict[str, Views] = {}

        def keep(rows: Mapping[str, Views]) -> None:
            values.update({key: {view: row[view] for view in views} for key, row in rows.items()})

        for rows in cached.find(keys) if cached else ():
            keep(rows)
        new = set(filter(request.has_content, keys - values.keys()))
        # A clip that is not on this machine can't be tried again, so it stays as missing as it was in training.
        absent = keys - values.keys() - new
        reasons = {key: reason for key, reason in cached.reasons().items() if key in absent} if cached else {}
        require_content(name, request, absent - reasons.keys())
        if new:
            settings = self.run.with_model_path(name, self._memos / HASHES_FILE)
            load = None if cluster and len(new) >= ROWS_FOR_A_CLUSTER else self._load_extractor
            for outcome in encode_rows(name, settings, request, new, load):
                keep(outcome.rows)
                reasons |= outcome.unreadable | dict.fromkeys(outcome.crashed, CRASHED)
        return MemoryStore(without_rows(request.index, reasons), values)

    def _contents(self, name: str, inputs: Inputs) -> Contents:
        settings, contents = self.run.features[name], {}
        if settings.reads == "text":
            return text_contents(inputs.manifest, settings)
        if name in inputs.tables:
            return self._table_contents(name, Path(inputs.tables[name]), inputs)
        if inputs.corpus and self.run.params and (own := self.run.params.features.get(name)):
            found, columns = inputs.corpus.contents(own)
            if columns == self.run.recipes[name].settings.get("columns"):
                contents = found
        if settings.reads != "table":
            contents |= {i: clip_content(r.of(settings.reads), settings.reads) for i, r in inputs.recordings.items()}
        return contents

    def _table_contents(self, name: str, path: Path, inputs: Inputs) -> Contents:
        table, wanted = (
            read_feature_table(path, inputs.manifest, inputs.columns),
            self.run.recipes[name].settings["columns"],
        )
        if absent := [column for column in wanted if column not in table.columns]:
            raise SentifuseError(f"{path} has no column '{absent[0]}', which {name} had in training. Add it.")
        places = [table.columns.index(column) for column in wanted]
        rows = {id_: steps[:, places] for id_, steps in table.rows.items()}
        return table_contents(replace(table, rows=rows))


def _in_parts(manifest: Manifest) -> Iterator[Manifest]:
    """Cut a large table between dialogues, so that every utterance keeps its context."""
    part: list[Utterance] = []
    for _, turns in groupby(manifest, key=lambda u: u.dialogue):
        if len(part) >= ROWS_AT_ONCE:
            yield manifest.changed(part)
            part = []
        part += turns
    yield manifest.changed(part)
