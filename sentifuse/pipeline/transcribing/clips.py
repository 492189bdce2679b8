"""Transcribing clips a few at a time, with a progress bar."""

import gc
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from sentifuse.machine import return_freed_memory
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.settings import Unreadable
from sentifuse.progress import progress_bar

if TYPE_CHECKING:
    from sentifuse.pipeline.transcribing.transcriber import Transcriber

CLIPS_AT_ONCE = 10
LARGE_JOB_SECONDS = 60  # from which int8 repays its calibration
SECONDS_A_CLIP = 8  # to judge a job by, since a short clip is filled up

_loaded: dict[tuple[str, str | None, bool], "Transcriber"] = {}  # one at most


def load_transcriber(model: str, language: str | None, seconds: float) -> "Transcriber":
    """One for a job of so many seconds. It is kept for the next job, and one in int8 serves a small job too."""
    from sentifuse.pipeline.transcribing.transcriber import Transcriber  # here, since it needs torch

    if (key := (model, language, seconds >= LARGE_JOB_SECONDS or (model, language, True) in _loaded)) not in _loaded:
        unload_transcriber()
        _loaded[key] = Transcriber(*key)
    return _loaded[key]


def unload_transcriber() -> None:
    if _loaded:
        _loaded.clear()
        gc.collect()
        return_freed_memory()


def transcribe_clips(
    clips: Mapping[str, Clip], model: str, language: str | None
) -> Iterator[dict[str, str | Unreadable]]:
    """Yield a few results at a time, by id: the clip's transcript, or the reason why it has none."""
    if not clips:
        return
    transcriber, ids = load_transcriber(model, language, SECONDS_A_CLIP * len(clips)), list(clips)
    with progress_bar() as progress:
        bar = progress.add_task("transcribing", total=len(ids), count=f"0/{len(ids)} clips")
        for start in range(0, len(ids), CLIPS_AT_ONCE):
            results: dict[str, str | Unreadable] = {}
            waveforms = {}
            for id_ in ids[start : start + CLIPS_AT_ONCE]:
                try:
                    waveforms[id_] = transcriber.read(clips[id_])
                except Unreadable as reason:
                    results[id_] = reason
            for id_, text in zip(waveforms, transcriber(list(waveforms.values())), strict=True):
                results[id_] = text or Unreadable(
                    "Whisper only repeats itself" if text is None else "no words were heard"
                )
            progress.update(bar, advance=len(results), count=f"{start + len(results)}/{len(ids)} clips")
            yield results
