"""Auditing a workspace's corpus. Each clip is looked at once: what was seen is pooled like a feature."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sentifuse.cache.store import Store
from sentifuse.fusion.layouts import mean_of_steps
from sentifuse.manifests.audit import Audit, Facts, Finding, giveaways, in_two_splits, repeats_in_two_splits
from sentifuse.pipeline.settings import CUT_SHORT, CheckSettings, TableSettings, Unreadable
from sentifuse.workspace.clips import Clips
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.filling import fill
from sentifuse.workspace.params import Params
from sentifuse.workspace.pool import Pool, locked
from sentifuse.workspace.requests import Contents, make_request, recipe_of


def audit_corpus(corpus: Corpus, params: Params) -> Audit:
    facts, findings = _look_at_clips(corpus, corpus.clips) if corpus.clips else ({}, [])
    recordings = {id_: file.hash for id_, file in corpus.clips.files.items()} if corpus.clips else {}
    for name, settings in params.features.items():
        if isinstance(settings, TableSettings):
            contents, columns = corpus.contents(settings)
            recordings |= {id_: recordings.get(id_, "") + content.hash for id_, content in contents.items()}
            findings += _look_at_table(corpus, name, settings, contents, columns or [])
    findings += repeats_in_two_splits(corpus.manifest, recordings)
    return Audit.of(corpus.manifest, facts, findings)


def _look_at_clips(corpus: Corpus, clips: Clips) -> tuple[dict[str, Facts], list[Finding]]:
    settings, manifest = CheckSettings(), corpus.manifest
    contents, _ = corpus.contents(settings)
    here = {id_: content for id_, content in contents.items() if content.value}
    pool = Pool(corpus.workspace, recipe_of(settings))
    with locked(pool.folder), tempfile.TemporaryDirectory(dir=corpus.workspace.local) as folder:
        index, shards, _ = fill(pool, "audit", settings, make_request(manifest, settings, pool.recipe, here))
        rows = Store.publish(Path(folder), index, shards).read("mean")

    findings = []
    for id_, reason in index.missing.items():
        if id_ in here:
            findings.append(("truncated clip" if CUT_SHORT in reason else "unreadable clip", f"{id_}: {reason}"))
        else:
            findings.append(("clip not on this machine, so not checked" if id_ in contents else "missing clip", id_))
    findings += [("file with no row", name) for name in clips.spare()]
    readable = {id_: content.hash for id_, content in contents.items() if id_ in rows or id_ not in here}
    findings += in_two_splits("same clip", manifest, readable, show_name=False)
    return {id_: Facts(*row[0].tolist()) for id_, row in rows.items()}, findings


def _look_at_table(
    corpus: Corpus, name: str, settings: TableSettings, contents: Contents, columns: list[str]
) -> Iterator[Finding]:
    reader, vectors = settings.load(), {}
    for id_, content in contents.items():
        try:
            if content.value:
                vectors[id_] = mean_of_steps(reader.read([content.value]))[0].astype(np.float64)
        except Unreadable as reason:
            yield "unusable row of a feature table", f"{id_} in {name}: {reason}"
    yield from (("no row in a feature table", f"{u.id} in {name}") for u in corpus.manifest if u.id not in contents)
    yield from giveaways(corpus.manifest, name, columns, vectors)
