"""Transcribing clips a few at a time, with a progress bar."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.settings import Unreadable
from sentifuse.progress import progress_bar

if TYPE_CHECKING:
    from sentifuse.pipeline.whisper import Transcriber

CLIPS_AT_ONCE = 8


@lru_cache(maxsize=1)
def _transcriber(model: str, language: str | None) -> "Transcriber":
    from sentifuse.pipeline.whisper import Transcriber  # here, since it needs torch

    return Transcriber(model, language)


def transcribe_clips(
    clips: Mapping[str, Clip], model: str, language: str | None
) -> Iterator[dict[str, str | Unreadable]]:
    """Yield a few results at a time, by id: the clip's transcript, or the reason why it has none."""
    if not clips:
        return
    transcriber, ids = _transcriber(model, language), list(clips)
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
