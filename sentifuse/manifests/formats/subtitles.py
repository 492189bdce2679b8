"""Reading SRT and WebVTT subtitles: a row for each cue."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.parsing import IsHeader, Stream, text_lines
from sentifuse.manifests.formats.timed import Timed, timed_table

LANGUAGE = re.compile(r"\.[a-z]{2}(-\w{2,4})?$")  # as in talk.en.srt, which belongs to talk.mp4
TIMES = re.compile(r"\d:\d\d[.,]\d+\s*[-–—]+\s*>")
NAMED = re.compile(r"([^:\n]{1,60}): (.*)", re.DOTALL)  # as Zoom writes who speaks


def read_subtitles(path: Path, _: IsHeader) -> Iterator[Stream]:
    import webvtt  # here, since few tables need it

    kind, remedy = path.suffix.lower()[1:], "Correct it in a subtitle editor."
    try:
        cues = webvtt.from_buffer("".join(text_lines(path)).lstrip().splitlines(), format=kind)
    except webvtt.errors.WebVTTError as error:
        raise SentifuseError(f"{path} can't be read as {kind.upper()} subtitles ({error}). {remedy}") from None
    for issue in (issue for issue in cues.parse_issues if not issue.message.startswith("Cue without text")):
        raise SentifuseError(f"{path}, line {issue.line}: {issue.message}. {remedy}")
    for cue in (cue for cue in cues.captions if TIMES.search(cue.text)):
        raise SentifuseError(f"{path}: the times of the cue after {cue.start} are malformed. {remedy}")

    said = [cue for cue in cues.captions if cue.text.strip()]
    pairs = [(" and ".join(dict.fromkeys(cue.voices)), html.unescape(cue.text)) for cue in said]
    named = [(match[1], match[2]) for voice, text in pairs if not voice and (match := NAMED.fullmatch(text))]
    if len(named) == len(pairs) > len({speaker for speaker, _ in named}):
        pairs = named
    entries = (
        Timed(cue.start_in_milliseconds, cue.end_in_milliseconds, {"text": " ".join(text.split()), "speaker": speaker})
        for cue, (speaker, text) in zip(said, pairs, strict=True)
    )
    yield timed_table(path, LANGUAGE.sub("", path.stem), entries)
