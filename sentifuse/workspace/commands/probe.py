"""`sentifuse probe`: scoring each layer of an encoder with a ridge head, from one pass over the corpus."""

import math
from collections.abc import Iterator
from dataclasses import replace

import transformers

from sentifuse.cache.keys import AT_LAYER
from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.fusion.evaluation.folds import assign_folds
from sentifuse.fusion.evaluation.validation import validate
from sentifuse.fusion.heads.baselines.settings import RidgeSettings
from sentifuse.fusion.settings import FeatureView, RunSettings
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.encoders.encoder import count_layers, load_pretrained
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.report.plots import probe_figure
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.config.schema import build, lookup
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.requests import make_request, recipe_of
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.features.stores import temporary_store
from sentifuse.workspace.paths import Workspace


def probe_layers(workspace: Workspace, feature: str, folds: int, group: str) -> Iterator[str]:
    """Write a table and a plot to `probes/`, and yield the lines to print as they come."""
    params = read_params(workspace.params)
    settings = _with_every_layer(feature, Revisions(workspace).pin(lookup(params.features, feature, "The feature")))
    corpus = Corpus(workspace, params.dataset)
    ridge = {"model": RidgeSettings(), "streams": {"text": [feature]}, "seeds": 1, "folds": folds, "group": group}
    run = build(RunSettings, ridge, "The probe")
    assign_folds(corpus.manifest, run.folds, run.group)  # so that too many folds fail before the encoding
    not_test = Manifest(u for u in corpus.manifest if u.split != "test")
    request = make_request(not_test, settings, recipe_of(settings), corpus.contents(settings)[0])
    scores: dict[str, dict[int, dict[str, float]]] = {pooling: {} for pooling in settings.pooling}
    with temporary_store(workspace, feature, settings, request) as store:
        yield "layer" + "".join(f"{f'{pooling}: MAE, r':>20}" for pooling in scores)
        for layer in settings.keep_layers:
            for pooling, layers in scores.items():
                one = replace(run, streams={"text": (str(FeatureView(feature, f"{pooling}{AT_LAYER}{layer}")),)})
                found = validate(corpus.manifest, {feature: store}, one, "plain", f"layer {layer}")
                layers[layer] = {metric: math.nan if s.mean is None else s.mean for metric, s in found.items()}
            yield f"{layer:5}" + "".join("{mae:14.3f}{corr:6.2f}".format(**own[layer]) for own in scores.values())

    rows = [(pooling, n, found["mae"], found["corr"]) for pooling, own in scores.items() for n, found in own.items()]
    path, method = workspace.root / "probes" / feature, f"{folds}-fold cross-validation" if folds else "validation"
    write_file(path.with_suffix(".csv"), format_csv(["pooling", "layer", "mae", "corr"], rows))
    write_file(path.with_suffix(".png"), probe_figure(f"{feature}: ridge on each layer, by {method}", scores))
    yield "The lowest MAE is that of {} at layer {}.".format(*min(rows, key=lambda row: row[2]))
    yield f"The plot is probes/{feature}.png"


def _with_every_layer(feature: str, settings: object) -> EncoderSettings:
    """Change a feature's settings so that the frozen encoder stores its pooled vectors at every layer."""
    if not isinstance(settings, EncoderSettings):
        raise SentifuseError(f"{feature} has no layers. Probe a feature whose extractor is text, speech or face.")
    config = load_pretrained(transformers.AutoConfig.from_pretrained, settings)
    depth = count_layers(getattr(config, "text_config" if settings.reads == "text" else "vision_config", config))
    pooling = tuple(pooling for pooling in settings.pooling if pooling != "sequence") or ("mean",)
    settings = replace(settings, adapt=None) if isinstance(settings, TextSettings) else settings
    return replace(settings, layers=(-1,), keep_layers=tuple(range(depth + 1)), pooling=pooling, context=0)
