"""Answering a request from a pool, after encoding the rows that it lacks."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sentifuse.cache.index import Index
from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.extraction import extract
from sentifuse.pipeline.settings import Extractor, FeatureSettings
from sentifuse.pipeline.tasks import Job
from sentifuse.workspace.pool import Pool
from sentifuse.workspace.requests import Request, without

CRASHED = "its worker crashed on it, or ran out of memory"
BYTES_A_SECOND = 32_000  # so that a stretch of a recording can be ranked among whole files


def fill(
    pool: Pool,
    title: str,
    settings: FeatureSettings,
    request: Request,
    here: Callable[[FeatureSettings], Extractor] | None = None,
) -> tuple[Index, set[Path], set[str]]:
    """The index of the rows that could be had, their shards, and the keys that had to be encoded."""
    keys, reasons = request.index.all_keys(), {}
    new = pool.lacking(keys)
    if absent := sum(None in request.turns[key] for key in new):
        raise SentifuseError(
            f"{title} lacks {absent} rows, and the clips or imports to encode are not on this machine. "
            "Have a teammate run `dvc push`, or set dataset.media in params.yaml to the clips' folder."
        )
    if new:
        jobs = [Job(key, request.turns[key], sum(map(_size, request.turns[key]))) for key in new]
        unrecorded = extract(title, settings, pool.recipe, jobs, pool.folder, here)
        if unrecorded.failed:
            raise SentifuseError(
                f"{title}: {len(unrecorded.failed)} rows could not be read just now "
                f"({next(iter(unrecorded.failed.values()))}). The rest are kept. Mend that, then run this again."
            )
        reasons = dict.fromkeys(unrecorded.crashed, CRASHED)
    owners = pool.find(keys)
    reasons |= {key: shard.missing[key] for key, shard in owners.items() if key in shard.missing}
    return without(request.index, reasons), {shard.path for shard in owners.values()}, new


def _size(content: Any) -> int:
    if not isinstance(content, Clip):
        return max(1, len(content))
    if content.start is None or content.end is None:
        return max(1, content.path.stat().st_size)
    return 1 + int((content.end - content.start) * BYTES_A_SECOND)
