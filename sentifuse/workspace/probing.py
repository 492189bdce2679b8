"""Probing each layer of a feature's encoder with a ridge head, from one pass over the corpus."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import transformers

from sentifuse.cache.keys import AT_LAYER
from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.fusion.settings import RidgeSettings, RunSettings
from sentifuse.fusion.validation import validate
from sentifuse.manifests.tables import format_csv
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.encoder import count_layers, pretrained
from sentifuse.pipeline.settings import EncoderSettings, TextSettings
from sentifuse.report.plots import probe_figure
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.filling import fill
from sentifuse.workspace.params import read_params
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.pool import Pool, locked
from sentifuse.workspace.requests import make_request, recipe_of
from sentifuse.workspace.revisions import Revisions
from sentifuse.workspace.schema import build, lookup


def probe_layers(workspace: Workspace, feature: str, folds: int, group: str) -> Iterator[str]:
    """Writes a table and a plot to `probes/`, and gives the lines to tell the user as they come."""
    params = read_params(workspace.params)
    settings = _with_every_layer(feature, Revisions(workspace).pin(lookup(params.features, feature, "The feature")))
    corpus, pool = Corpus(workspace, params.dataset), Pool(workspace, recipe_of(settings))
    ridge = {"model": RidgeSettings(), "streams": {"text": [feature]}, "seeds": 1, "folds": folds, "group": group}
    run = build(RunSettings, ridge, "The probe")
    not_test = Manifest(u for u in corpus.manifest if u.split != "test")
    request = make_request(not_test, settings, pool.recipe, corpus.contents(settings)[0])
    scores: dict[str, dict[int, dict[str, float]]] = {pooling: {} for pooling in settings.pooling}
    with locked(pool.folder), tempfile.TemporaryDirectory(dir=workspace.local) as folder:
        index, shards, _ = fill(pool, feature, settings, request)
        stores = {feature: Store.publish(Path(folder), index, shards)}
        yield "layer" + "".join(f"{f'{pooling}: MAE, r':>20}" for pooling in scores)
        for layer in settings.keep_layers:
            for pooling, layers in scores.items():
                one = replace(run, streams={"text": (f"{feature}:{pooling}{AT_LAYER}{layer}",)})
                found = validate(corpus.manifest, stores, one, "plain")
                layers[layer] = {metric: math.nan if s.mean is None else s.mean for metric, s in found.items()}
            yield f"{layer:5}" + "".join("{mae:14.3f}{corr:6.2f}".format(**own[layer]) for own in scores.values())

    rows = [(pooling, n, found["mae"], found["corr"]) for pooling, own in scores.items() for n, found in own.items()]
    path, method = workspace.root / "probes" / feature, f"{folds}-fold cross-validation" if folds else "validation"
    write_file(path.with_suffix(".csv"), format_csv(["pooling", "layer", "mae", "corr"], rows))
    write_file(path.with_suffix(".png"), probe_figure(f"{feature}: ridge on each layer, by {method}", scores))
    yield "The lowest MAE is that of {} at layer {}.".format(*min(rows, key=lambda row: row[2]))
    yield f"The plot is probes/{feature}.png"


def _with_every_layer(feature: str, settings: object) -> EncoderSettings:
    """The frozen encoder, with the feature's pooled vectors at each layer."""
    if not isinstance(settings, EncoderSettings):
        raise SentifuseError(f"{feature} has no layers. Probe a feature whose extractor is text, speech or face.")
    config = pretrained(transformers.AutoConfig.from_pretrained, settings)
    depth = count_layers(getattr(config, "text_config" if settings.reads == "text" else "vision_config", config))
    pooling = tuple(pooling for pooling in settings.pooling if pooling != "sequence") or ("mean",)
    settings = replace(settings, adapt=None) if isinstance(settings, TextSettings) else settings
    return replace(settings, layers=(-1,), keep_layers=tuple(range(depth + 1)), pooling=pooling, context=0)
