"""Auditing a workspace's corpus. Each clip is looked at once: what was seen is pooled like a feature."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sentifuse.cache.store import Store
from sentifuse.fusion.layouts import mean_of_steps
from sentifuse.manifests.audit import (
    Audit,
    Facts,
    Finding,
    giveaways,
    in_two_splits,
    repeats_in_two_splits,
    shared_clips,
)
from sentifuse.pipeline.settings import CUT_SHORT, CheckSettings, TableSettings, Unreadable
from sentifuse.workspace.clips import Clips
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.filling import fill
from sentifuse.workspace.params import Params
from sentifuse.workspace.pool import Pool, locked
from sentifuse.workspace.requests import Contents, clip_content, make_request, recipe_of


def audit_corpus(corpus: Corpus, params: Params) -> Audit:
    facts, findings = _look_at_clips(corpus, corpus.clips) if corpus.clips else ({}, [])
    found = corpus.clips.recordings if corpus.clips else {}
    recordings = {id_: recording.video.hash for id_, recording in found.items()}
    for name, settings in params.features.items():
        if isinstance(settings, TableSettings):
            contents, columns = corpus.contents(settings)
            recordings |= {id_: recordings.get(id_, "") + content.hash for id_, content in contents.items()}
            findings += _look_at_table(corpus, name, settings, contents, columns or [])
    findings += repeats_in_two_splits(corpus.manifest, recordings)
    cuts = {id_: recording.audio.clip for id_, recording in found.items() if recording.audio.clip.start is not None}
    return Audit.of(corpus.manifest, facts, findings, cuts, list(corpus.labels.understood()))


def _look_at_clips(corpus: Corpus, clips: Clips) -> tuple[dict[str, Facts], list[Finding]]:
    manifest, (contents, _) = corpus.manifest, corpus.contents(CheckSettings())
    facts, missing = _check(corpus, {id_: content for id_, content in contents.items() if id_ in clips.here})
    if mute := {i: clip_content(found.video, "audio") for i, found in clips.here.items() if found.video != found.audio}:
        seen = _check(corpus, mute)[0]
        facts |= {id_: facts[id_]._replace(faces=seen[id_].faces) for id_ in seen.keys() & facts.keys()}

    findings = []
    for id_, reason in missing.items():
        if id_ in clips.here:
            findings.append(("truncated clip" if CUT_SHORT in reason else "unreadable clip", f"{id_}: {reason}"))
        else:
            findings.append(("clip not on this machine, so not checked" if id_ in contents else "missing clip", id_))
    findings += [("file with no row", name) for name in clips.spare()]
    readable = {id_: content.hash for id_, content in contents.items() if id_ in facts or id_ not in clips.here}
    findings += in_two_splits("same clip", manifest, readable, show_name=False)
    findings += shared_clips(manifest, readable)
    return facts, findings


def _check(corpus: Corpus, contents: Contents) -> tuple[dict[str, Facts], dict[str, str]]:
    """By id: the facts of these clips, and why the other utterances have none."""
    pool = Pool(corpus.workspace, recipe_of(settings := CheckSettings()))
    with locked(pool.folder), tempfile.TemporaryDirectory(dir=corpus.workspace.local) as folder:
        index, shards, _ = fill(pool, "audit", settings, make_request(corpus.manifest, settings, pool.recipe, contents))
        rows = Store.publish(Path(folder), index, shards).read("mean")
    return {id_: Facts(*row[0].tolist()) for id_, row in rows.items()}, index.missing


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
    yield from giveaways(corpus.manifest, name, columns, vectors)
