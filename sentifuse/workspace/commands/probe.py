"""`sentifuse probe`: scoring each layer of an encoder with a ridge head, from one pass over the corpus."""

import math
from collections.abc import Iterator
from dataclasses import replace

import transformers

from sentifuse.cache.keys import AT_LAYER
from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.fusion.evaluation.validation import validate
from sentifuse.fusion.heads.baselines.settings import RidgeSettings
from sentifuse.fusion.settings import FeatureView, RunSettings
from sentifuse.manifests.folds import assign_folds
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.encoders.encoder import count_layers, load_pretrained
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.report.plots import probe_figure
from sentifuse.report.scores import TITLES, format_number, metric_title
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.config.schema import build, lookup
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.requests import make_request, recipe_of
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.features.stores import temporary_store
from sentifuse.workspace.paths import Workspace


def probe_layers(workspace: Workspace, feature: str, folds: int, group: str, target_name: str | None) -> Iterator[str]:
    """Write a table and a plot to `probes/`, and yield the lines to print as they come."""
    params = read_params(workspace.params)
    settings = _with_every_layer(feature, Revisions(workspace).pin(lookup(params.features, feature, "The feature")))
    corpus = Corpus(workspace, params.dataset)
    targets = {target.name: target for target in corpus.manifest.targets}
    target = lookup(targets, target_name or next(iter(targets)), "The target")
    ridge = {"model": RidgeSettings(), "streams": {"text": [feature]}, "seeds": 1, "folds": folds, "group": group}
    run = build(RunSettings, ridge | {"targets": [target.name]}, "The probe")
    assign_folds(corpus.manifest, run.folds, run.group)  # so that too many folds fail before the encoding
    not_test = Manifest(u for u in corpus.manifest if u.split != "test")
    request = make_request(not_test, settings, recipe_of(settings), corpus.contents(settings)[0])
    scores: dict[str, dict[int, dict[str, float]]] = {pooling: {} for pooling in settings.pooling}
    with temporary_store(workspace, feature, settings, request) as store:
        for layer in settings.keep_layers:
            for pooling, layers in scores.items():
                one = replace(run, streams={"text": (str(FeatureView(feature, f"{pooling}{AT_LAYER}{layer}")),)})
                found = validate(corpus.manifest, lambda _: {feature: store}, one, target, f"layer {layer}")
                metrics = [metric for metric in TITLES if metric in found][:2]
                layers[layer] = {m: math.nan if (mean := found[m].mean) is None else mean for m in metrics}
            titles = [f"{pooling}: {', '.join(map(metric_title, metrics))}" for pooling in scores]
            if layer == 0:
                yield "layer" + "".join(f"{title:>{len(title) + 6}}" for title in titles)
            cells = (" ".join(format_number(m, value) for m, value in own[layer].items()) for own in scores.values())
            yield f"{layer:5}" + "".join(f"{cell:>{len(title) + 6}}" for cell, title in zip(cells, titles, strict=True))

    rows = [(pooling, layer, *found.values()) for pooling, own in scores.items() for layer, found in own.items()]
    path = workspace.root / "probes" / feature
    method = "cross-validation" if folds or params.dataset.folds else "validation"
    write_file(path.with_suffix(".csv"), format_csv(["pooling", "layer", *metrics], rows))
    write_file(path.with_suffix(".png"), probe_figure(f"{feature}: a linear head on each layer, by {method}", scores))
    _, pooling, layer = min(
        (target.badness(found[metrics[0]]), pooling, layer)
        for pooling, own in scores.items()
        for layer, found in own.items()
    )
    yield f"The best {metric_title(metrics[0])} is that of {pooling} at layer {layer}."
    yield f"The plot is probes/{feature}.png"


def _with_every_layer(feature: str, settings: object) -> EncoderSettings:
    """Change a feature's settings so that the frozen encoder stores its pooled vectors at every layer."""
    if not isinstance(settings, EncoderSettings):
        raise SentifuseError(f"{feature} has no layers. Probe a feature whose extractor is text, speech or face.")
    config = load_pretrained(transformers.AutoConfig.from_pretrained, settings)
    depth = count_layers(getattr(config, "text_config" if settings.reads == "text" else "vision_config", config))
    pooling = tuple(pooling for pooling in settings.pooling if pooling != "sequence") or ("mean",)
    settings = replace(settings, adapt=None, adapter="") if isinstance(settings, TextSettings) else settings
    return replace(settings, layers=(-1,), keep_layers=tuple(range(depth + 1)), pooling=pooling, context=0)
