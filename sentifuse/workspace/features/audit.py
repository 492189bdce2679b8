"""Auditing a workspace's corpus. Each clip is measured once, and the results are cached like a feature."""

from collections.abc import Iterator

import numpy as np

from sentifuse.manifests.audit import (
    Audit,
    ClipStats,
    Finding,
    in_two_splits,
    label_leaks,
    repeats_in_two_splits,
    shared_clips,
)
from sentifuse.numerics.pooling import mean_of_steps
from sentifuse.pipeline.extractors.clip_checks import CheckSettings
from sentifuse.pipeline.extractors.table import TableSettings
from sentifuse.pipeline.settings import CUT_SHORT, Unreadable
from sentifuse.workspace.config.params import Params
from sentifuse.workspace.corpus.clips import Clips
from sentifuse.workspace.corpus.contents import Contents, clip_content
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.requests import make_request, recipe_of
from sentifuse.workspace.features.stores import temporary_store


def audit_corpus(corpus: Corpus, params: Params) -> Audit:
    stats, findings = _look_at_clips(corpus, corpus.clips) if corpus.clips else ({}, [])
    found = corpus.clips.recordings if corpus.clips else {}
    recordings = {id_: recording.video.hash for id_, recording in found.items()}
    for name, settings in params.features.items():
        if isinstance(settings, TableSettings):
            contents, columns = corpus.contents(settings)
            recordings |= {id_: recordings.get(id_, "") + content.hash for id_, content in contents.items()}
            findings += _look_at_table(corpus, name, settings, contents, columns or [])
    findings += repeats_in_two_splits(corpus.manifest, recordings)
    cuts = {id_: recording.audio.clip for id_, recording in found.items() if recording.audio.clip.start is not None}
    return Audit.of(corpus.manifest, stats, findings, cuts, list(corpus.labels.describe_columns()))


def _look_at_clips(corpus: Corpus, clips: Clips) -> tuple[dict[str, ClipStats], list[Finding]]:
    manifest, (contents, _) = corpus.manifest, corpus.contents(CheckSettings())
    stats, missing = _check(corpus, {id_: content for id_, content in contents.items() if id_ in clips.local})
    if mute := {
        i: clip_content(found.video, "audio") for i, found in clips.local.items() if found.video != found.audio
    }:
        seen = _check(corpus, mute)[0]
        stats |= {id_: stats[id_]._replace(faces=seen[id_].faces) for id_ in seen.keys() & stats.keys()}

    findings = []
    for id_, reason in missing.items():
        if id_ in clips.local:
            findings.append(("truncated clip" if CUT_SHORT in reason else "unreadable clip", f"{id_}: {reason}"))
        else:
            findings.append(("clip not on this machine, so not checked" if id_ in contents else "missing clip", id_))
    findings += [("file with no row", name) for name in clips.spare()]
    readable = {id_: content.hash for id_, content in contents.items() if id_ in stats or id_ not in clips.local}
    findings += in_two_splits("same clip", manifest, readable, show_name=False)
    findings += shared_clips(manifest, readable)
    return stats, findings


def _check(corpus: Corpus, contents: Contents) -> tuple[dict[str, ClipStats], dict[str, str]]:
    """Return the measurements of these clips by id, and the reasons why the other utterances have none."""
    settings = CheckSettings()
    request = make_request(corpus.manifest, settings, recipe_of(settings), contents)
    with temporary_store(corpus.workspace, "audit", settings, request) as store:
        return {id_: ClipStats(*row[0].tolist()) for id_, row in store.read("mean").items()}, store.index.missing


def _look_at_table(
    corpus: Corpus, name: str, settings: TableSettings, contents: Contents, columns: list[str]
) -> Iterator[Finding]:
    reader, vectors = settings.load(), {}
    for id_, content in contents.items():
        try:
            if content.value is not None:
                vectors[id_] = mean_of_steps(reader.read([content.value]))[0].astype(np.float64)
        except Unreadable as reason:
            yield "unusable row of a feature table", f"{id_} in {name}: {reason}"
    yield from (("no row in a feature table", f"{u.id} in {name}") for u in corpus.manifest if u.id not in contents)
    yield from label_leaks(corpus.manifest, name, columns, vectors)
