"""Encoding some rows of a request, and stopping where their files are absent, unreadable or changing."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sentifuse.errors import SentifuseError, first_few
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.extraction import Loader, encode_jobs
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.pipeline.tasks import Job, Outcome
from sentifuse.workspace.features.requests import Request
from sentifuse.workspace.stamps import stamp

BYTES_A_SECOND = 32_000  # to compare a cut of a recording with whole files, by size
LISTED = 5  # utterances in an error


def require_content(title: str, request: Request, keys: Iterable[str]) -> None:
    """Stop if this machine lacks the clips or imports that these rows are made from."""
    if absent := sum(not request.has_content(key) for key in keys):
        raise SentifuseError(
            f"{title} lacks {absent} rows, and the clips or imports to encode are not on this machine. "
            "Have a teammate who has them run `dvc repro` and `dvc push`, or set dataset.media in params.yaml."
        )


def encode_rows(
    title: str,
    settings: FeatureSettings,
    request: Request,
    keys: Iterable[str],
    load: Loader | None = None,
    inputs: Iterable[Path] = (),
) -> Generator[Outcome, None, None]:
    """Yield the rows as they are encoded. If some failed for a passing reason, raise once the rest are done.

    `inputs` are the files that the recipe was made from. Like the clips, they must not change meanwhile.
    """
    jobs = [Job(key, request.turns[key], sum(map(_size, request.turns[key]))) for key in keys]
    check_unchanged, failed = _unchanged(title, jobs, list(inputs)), {}
    with closing(encode_jobs(title, settings, jobs, load)) as outcomes:
        for outcome in outcomes:
            check_unchanged(outcome.keys)
            failed.update(outcome.failed)
            yield outcome
    if failed:
        indexes = (request.index.rows, *request.index.joined.values())
        ids = list(dict.fromkeys(id_ for rows in indexes for id_, key in rows.items() if key in failed))
        raise SentifuseError(
            f"{title}: {len(failed)} rows could not be read just now ({next(iter(failed.values()))}): "
            f"{first_few(ids, LISTED)}. The rest are kept. Mend that, then run this again."
        )


def _unchanged(title: str, jobs: Sequence[Job], inputs: list[Path]) -> Callable[[Iterable[str]], None]:
    """Return a function that checks that some rows' files are unchanged.

    A row that was encoded from a newer file would be stored under the old file's key.
    """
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
