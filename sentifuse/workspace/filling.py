"""Answering a request from a pool, after encoding the rows that it lacks."""

from collections.abc import Callable, Iterable, Sequence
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
from sentifuse.workspace.stamps import stamp

BYTES_A_SECOND = 32_000  # so that a stretch of a recording can be ranked among whole files
NAMED = 5  # utterances in an error


def fill(
    pool: Pool,
    title: str,
    settings: FeatureSettings,
    request: Request,
    here: Callable[[FeatureSettings], Extractor] | None = None,
    inputs: Iterable[Path] = (),
) -> tuple[Index, set[Path], set[str]]:
    """The index of the rows that could be had, their shards, and the keys that had to be encoded.

    `inputs` are the files that the recipe was made from. Like the clips, they must not change meanwhile.
    """
    keys, reader = request.index.all_keys(), request.index.reader
    if absent := sum(not request.is_at_hand(key) for key in pool.lacking(keys)):
        raise SentifuseError(
            f"{title} lacks {absent} rows, and the clips or imports to encode are not on this machine. "
            "Have a teammate who has them run `dvc repro` and `dvc push`, or set dataset.media in params.yaml."
        )
    # A row that an earlier reader could not read is tried again, where its content is at hand.
    if new := {key for key in pool.lacking(keys, reader) if request.is_at_hand(key)}:
        jobs = [Job(key, request.turns[key], sum(map(_size, request.turns[key]))) for key in new]
        check = _unchanged(title, jobs, list(inputs))
        if failed := extract(title, settings, pool.recipe, jobs, pool.folder, here, check):
            indexes = (request.index.rows, *request.index.joined.values())
            ids = list(dict.fromkeys(id_ for rows in indexes for id_, key in rows.items() if key in failed))
            raise SentifuseError(
                f"{title}: {len(failed)} rows could not be read just now ({next(iter(failed.values()))}): "
                f"{', '.join(ids[:NAMED])}{' and more' if ids[NAMED:] else ''}. "
                "The rest are kept. Mend that, then run this again."
            )
    owners = pool.find(keys, reader)
    reasons = {key: shard.missing[key] for key, shard in owners.items() if key in shard.missing}
    return without(request.index, reasons), {shard.path for shard in owners.values()}, new


def _unchanged(title: str, jobs: Sequence[Job], inputs: list[Path]) -> Callable[[Iterable[str]], None]:
    """A check of some rows' files. A row that was encoded from a newer file would be stored under the old one's key."""
    clips = {job.key: paths for job in jobs if (paths := [t.path for t in job.turns if isinstance(t, Clip)])}
    stamps = {path: stamp(path) for paths in (inputs, *clips.values()) for path in paths}

    def check(keys: Iterable[str]) -> None:
        for path in (*inputs, *(path for key in keys for path in clips.get(key, ()))):
            if stamp(path) != stamps[path]:
                own = (
                    " If your extractor writes it, name it in its code and not in `options`." if path in inputs else ""
                )
                raise SentifuseError(f"{path} changed while {title} was encoded. Run this again.{own}")

    return check


def _size(content: Any) -> int:
    if not isinstance(content, Clip):
        return max(1, len(content))
    if content.start is None or content.end is None:
        return max(1, content.path.stat().st_size)
    return 1 + int((content.end - content.start) * BYTES_A_SECOND)
