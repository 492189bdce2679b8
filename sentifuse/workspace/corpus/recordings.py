"""Resolving the file that an utterance names into its sources of sound and of video."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from sentifuse.files import read_json, write_json
from sentifuse.manifests.media import Clip, MediaFolder, MediaInfo
from sentifuse.manifests.utterances import Utterance
from sentifuse.pipeline.fixes import clip_reader_version
from sentifuse.workspace.paths import HASHES_FILE
from sentifuse.workspace.stamps import hash_files

SAME_LENGTH_SECONDS = 0.15  # an encoder pads a clip by a frame or two

Files = Mapping[Path, tuple[str, MediaInfo]]  # each one's hash, and what it holds


@dataclass(frozen=True, slots=True)
class ClipSource:
    clip: Clip
    hash: str
    media_info: MediaInfo


@dataclass(frozen=True, slots=True)
class Recording:
    video: ClipSource
    audio: ClipSource  # the same, unless the video is mute and has a sound file beside it

    def of(self, reads: str) -> ClipSource:
        return self.audio if reads == "audio" else self.video


def find_recordings(
    folder: MediaFolder, utterances: Sequence[Utterance], describe: Callable[[Collection[Path]], Files]
) -> dict[str, Recording]:
    """Each utterance's recording, by id, for those that have one."""
    videos = _sources(folder.find_all(utterances), describe)
    mute = {id_: source.clip for id_, source in videos.items() if source.media_info.mute}
    beside = {id_: replace(clip, path=path) for id_, clip in mute.items() if (path := folder.sound_beside(clip.path))}
    sounds = _sources(beside, describe)
    return {id_: Recording(source, sounds.get(id_, source)) for id_, source in videos.items()}


def _sources(clips: Mapping[str, Clip], describe: Callable[[Collection[Path]], Files]) -> dict[str, ClipSource]:
    """Add each clip's hash and media info.

    A file that one row uses, and that is as long as that row's times say, was cut already. Its times are dropped.
    """
    stretches = defaultdict(set)
    for clip in clips.values():
        stretches[clip.path].add((clip.start, clip.end))
    files, sources = describe(stretches), {}
    for id_, clip in clips.items():
        content, media_info = files[clip.path]
        if len(stretches[clip.path]) == 1 and clip.start is not None and clip.end is not None:
            is_as_long = abs(media_info.seconds - (clip.end - clip.start)) <= SAME_LENGTH_SECONDS
            if is_as_long and clip.end > media_info.seconds + SAME_LENGTH_SECONDS:
                clip = replace(clip, start=None, end=None)
        sources[id_] = ClipSource(clip, content, media_info)
    return sources


def describe_files(memos: Path, paths: Collection[Path]) -> Files:
    """Each file's hash and media info. They are remembered in the folder `memos`, so only changed files are read."""
    hashes, memo = hash_files(paths, memos / HASHES_FILE), memos / "surveys.json"
    known = (read_json(memo) if memo.exists() else {}).get(clip_reader_version(), {})
    if new := {content: path for path, content in hashes.items() if content not in known}:
        from sentifuse.pipeline.media.decoding import media_info  # here, since a clone with no clips needs no decoder

        with ThreadPoolExecutor() as threads:
            known |= zip(new, map(str, threads.map(media_info, new.values())), strict=True)
        write_json(memo, {clip_reader_version(): known})
    return {path: (content, MediaInfo.parse(known[content])) for path, content in hashes.items()}
