"""Making a store that answers a request: lock the shard pool, encode the rows that it lacks, and publish."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sentifuse.cache.index import Index
from sentifuse.cache.store import Store
from sentifuse.pipeline.extraction import write_shards
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.workspace.features.encoding import encode_rows, require_content
from sentifuse.workspace.features.requests import Request
from sentifuse.workspace.features.shard_pool import ShardPool, locked
from sentifuse.workspace.paths import Workspace


def build_store(
    workspace: Workspace,
    title: str,
    settings: FeatureSettings,
    request: Request,
    folder: Path,
    fetch: bool = False,
    inputs: Iterable[Path] = (),
    before_publishing: Callable[[Index], None] = lambda _: None,
) -> tuple[Store, set[str]]:
    """Return the store in `folder`, and the keys of the rows that had to be encoded.

    With `fetch`, `title` names a feature, and rows are first looked for in DVC's cache and remote.
    `before_publishing` sees the store's index, and may raise to leave `folder` as it is.
    """
    index, pool = request.index, ShardPool(workspace, request.index.recipe)
    with locked(pool.folder):
        if fetch:
            pool.fetch_recorded(title, index)
        require_content(title, request, pool.lacking(index.all_keys()))
        # This includes rows that an earlier version of the decoder could not read.
        if new := set(filter(request.has_content, pool.lacking(index.all_keys(), index.reader))):
            with closing(encode_rows(title, settings, request, new, inputs=inputs)) as outcomes:
                write_shards(outcomes, pool.folder, index.recipe, index.reader)
        found, shards = pool.answer(index)
        before_publishing(found)
        return Store.publish(folder, found, shards), new


@contextmanager
def temporary_store(workspace: Workspace, title: str, settings: FeatureSettings, request: Request) -> Iterator[Store]:
    """A store for rows that are no stage's output. Its shards stay in the pool, so asking again encodes nothing."""
    workspace.local.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.local) as folder:
        yield build_store(workspace, title, settings, request, Path(folder))[0]
