"""The report's figures, as images that go inside the page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sentifuse.cache.shards import Array
from sentifuse.fusion.evaluation.metrics import classes
from sentifuse.report.results import RunResults

INK, FAINT = "#1f5f8b", "#9aa5ad"
PANEL = (2.75, 2.6)  # inches
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "sentifuse",
    "svg.fonttype": "none",  # the browser has fonts for titles in any script
    "text.parse_math": False,  # titles are users' text
}


@matplotlib.rc_context(STYLE)
def run_figure(result: RunResults, split: str, protocol: str) -> str:
    """Learning curves, prediction against label, errors by label, and the confusion matrix."""
    figure, (curves, scatter, errors, confusion) = _panels(4)
    for epochs in result.history:
        curve = [epoch["valid_mae"] for epoch in epochs]
        curves.plot(range(1, len(curve) + 1), curve, color=INK, alpha=0.6, linewidth=1)
        curves.plot(np.argmin(curve) + 1, min(curve), "o", color=INK, markersize=4)
    curves.set(title="Learning curve of each seed", xlabel="epoch", ylabel="validation MAE")
    curves.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))

    labels, means = np.array(list(result.mean_predictions(split).values())).T
    scatter.axline((labels.mean(), labels.mean()), slope=1, color=FAINT, linewidth=1)
    scatter.scatter(labels, means, s=9, color=INK, alpha=0.4, linewidths=0, rasterized=True)
    scatter.set(title="Prediction, mean of seeds", xlabel="label", ylabel="prediction")

    rows = [(row.label, row.prediction) for row in result.predictions if row.split == split and row.label is not None]
    labels, predictions = np.array(rows).T
    if protocol in ("plain", "sign"):  # five classes, from the lowest label to the highest
        edges = np.linspace(labels.min(), labels.max(), 9)[1::2]
        truth, guess = 1 + np.searchsorted(edges, np.stack([labels, predictions]))
    else:
        truth, guess = classes(labels, protocol), classes(predictions, protocol)
    present = np.unique(truth)
    errors.bar(present, [np.abs(predictions - labels)[truth == level].mean() for level in present], color=INK)
    errors.set(title="Error by label", xlabel="label's class", ylabel="MAE", xticks=present)

    levels = np.union1d(truth, guess)
    counts = np.array([[np.sum((truth == t) & (guess == g)) for g in levels] for t in levels])
    _heat_map(confusion, 100 * counts / np.maximum(1, counts.sum(axis=1, keepdims=True)), list(map(str, levels)), ".0f")
    confusion.set(title="Confusion, % of each row", xlabel="predicted class", ylabel="label's class")
    return _data_url(figure)


@matplotlib.rc_context(STYLE)
def gates_figure(gates: Array, streams: Sequence[str]) -> str:
    """Box plots of the gates, which are (seeds, rows, layers, streams)."""
    figure, panels = _panels(gates.shape[2])
    for layer, panel in enumerate(panels):
        panel.boxplot(gates[:, :, layer].reshape(-1, len(streams)), whis=(0, 100), medianprops={"color": INK})
        panel.set(
            title=f"Gates of layer {layer + 1}", ylabel="mean gate of an utterance", ylim=(0, 1), xticklabels=streams
        )
    return _data_url(figure)


@matplotlib.rc_context(STYLE)
def routing_figure(routing: Array, streams: Sequence[str]) -> str:
    """Heat maps of the routing matrices, which are (seeds, rows, source, target)."""
    figure, panels = _panels(2)
    maps = {
        "Routing, mean": routing.mean(axis=(0, 1)),
        "Its spread between utterances": routing.std(axis=1).mean(axis=0),
    }
    for panel, (title, values) in zip(panels, maps.items(), strict=True):
        _heat_map(panel, values, streams, ".3f", top=routing.mean(axis=(0, 1)).max())
        panel.set(title=title, xlabel="to", ylabel="from")
    return _data_url(figure)


@matplotlib.rc_context(STYLE)
def tsne_figure(maps: Mapping[str, list[list[float]]]) -> str:
    """Scatter plots of each variant's points, which are [x, y, label] for each utterance."""
    figure, panels = _panels(len(maps))
    for panel, (title, points) in zip(panels, maps.items(), strict=True):
        x, y, labels = np.array(points).reshape(-1, 3).T
        dots = panel.scatter(x, y, c=labels, cmap="coolwarm_r", s=9, linewidths=0, rasterized=True)
        panel.set(title=title, xticks=[], yticks=[])
    figure.colorbar(dots, ax=panels, label="label", aspect=30)
    return _data_url(figure)


@matplotlib.rc_context(STYLE)
def probe_figure(title: str, scores: Mapping[str, Mapping[int, Mapping[str, float]]]) -> bytes:
    """Plot `mae` and `corr` by layer for each pooling, and return the PNG file's bytes."""
    figure, panels = _panels(2)
    figure.set_figwidth(3 * PANEL[0])
    for panel, metric, name in zip(panels, ("mae", "corr"), ("MAE", "r"), strict=True):
        for pooling, layers in scores.items():
            panel.plot(list(layers), [layer[metric] for layer in layers.values()], ".-", label=pooling)
        panel.set(xlabel="layer", ylabel=name)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0].legend(frameon=False)
    figure.suptitle(title)
    figure.savefig(image := io.BytesIO(), format="png", dpi=150)
    return image.getvalue()


def _panels(count: int, across: int = 5) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, across), -(-count // across)
    figure = Figure(figsize=(columns * PANEL[0], rows * PANEL[1]), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _heat_map(panel: Axes, values: Array, names: Sequence[str], digits: str, top: float = 100) -> None:
    panel.imshow(values, cmap="Blues", vmin=0, vmax=top, interpolation="none")
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > 0.6 * top else "black"
        panel.text(column, row, format(value, digits), ha="center", va="center", size=7.5, color=colour)
    panel.set(xticks=range(len(names)), yticks=range(len(names)), xticklabels=names, yticklabels=names)


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=200, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
