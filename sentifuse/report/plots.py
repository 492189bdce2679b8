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
from sentifuse.fusion.evaluation.predictions import scored_rows
from sentifuse.report.results import RunResults
from sentifuse.report.scores import TITLES, UNITLESS, ScoreTable, format_number
from sentifuse.targets.base import Target
from sentifuse.targets.objective import VALID_ERROR, history_column

INK, FAINT = "#1f5f8b", "#9aa5ad"
FEW_POINTS, LONGEST_NAME, MOST_NUMBERED_CELLS = 20, 14, 144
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
def run_figure(result: RunResults, split: str, target: Target) -> str:
    """Learning curves, predictions against labels, a score for each class, and the confusion matrix."""
    figure, (curves, scatter, bars, confusion) = _panels(4)
    for epochs in result.history:
        curve = [epoch[history_column(result.targets, target)] for epoch in epochs]
        kept = np.argmin([epoch[VALID_ERROR] for epoch in epochs])
        curves.plot(range(1, len(curve) + 1), curve, color=INK, alpha=0.6, linewidth=1)
        curves.plot(kept + 1, curve[kept], "o", color=INK, markersize=4)
    curves.set(title="Learning curve of each seed", xlabel="epoch", ylabel=f"validation {TITLES[target.main_metric]}")
    curves.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))

    means, values = result.ensemble(split, target)
    points = target.points(target.encode([row.label for row in means]), values)
    scatter.axline((points.x.mean(), points.x.mean()), slope=1, color=FAINT, linewidth=1)
    size, alpha = (9, 0.4) if len(points.x) > FEW_POINTS else (20, 1)
    scatter.scatter(points.x, points.y, s=size, color=INK, alpha=alpha, linewidths=0, rasterized=True)
    scatter.set(title=points.title, xlabel=points.x_title, ylabel=points.y_title)

    rows = scored_rows(result.predictions, split, target)
    truth, guess = target.encode([row.label for row in rows]), target.encode([row.prediction for row in rows])
    metric, by_class = target.by_class(truth, guess)
    bars.bar(range(len(by_class)), list(by_class.values()), color=INK, tick_label=list(map(_short, by_class)))
    bars.set(title=f"{metric} by label", ylabel=metric)

    names, true, guessed = target.indicators(truth, guess)
    shares = 100 * (true.T @ guessed) / np.maximum(1, true.sum(axis=0))[:, None]
    _heat_map(confusion, shares, list(map(_short, names)), ".0f")
    confusion.set(title="Confusion, % of each row", xlabel="predicted", ylabel="label")
    for panel in (bars, confusion) if max(map(len, names)) > 3 else ():
        panel.tick_params(axis="x", labelrotation=90)
    return _data_url(figure)


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"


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
def curves_figure(table: ScoreTable, curves: Mapping[str, Mapping[float, str]]) -> str:
    """The main score against the rate of erasing, with the spread over seeds. The legend has each curve's mean."""
    figure, [panel] = _panels(1)
    figure.set_figwidth(2.5 * PANEL[0])
    for streams, titles in curves.items():
        rates = sorted(titles)
        scores = np.array([table.row(titles[rate]).scores[table.main] for rate in rates], float)
        means, spreads = scores.T * (1 if table.main in UNITLESS else 100)
        panel.plot(rates, means, ".-", label=f"{streams}: {format_number(table.main, scores[:, 0].mean())}")
        panel.fill_between(rates, means - spreads, means + spreads, alpha=0.2)
    panel.set(xlabel="share of tokens or frames that is erased", ylabel=TITLES[table.main])
    figure.legend(loc="outside right upper", frameon=False, title="Erased, and the mean")
    return _data_url(figure)


@matplotlib.rc_context(STYLE)
def probe_figure(title: str, scores: Mapping[str, Mapping[int, Mapping[str, float]]]) -> bytes:
    """Plot two metrics by layer for each pooling, and return the PNG file's bytes."""
    figure, panels = _panels(2)
    figure.set_figwidth(3 * PANEL[0])
    metrics = next(metrics for layers in scores.values() for metrics in layers.values())
    for panel, metric in zip(panels, metrics, strict=True):
        for pooling, layers in scores.items():
            panel.plot(list(layers), [layer[metric] for layer in layers.values()], ".-", label=pooling)
        panel.set(xlabel="layer", ylabel=TITLES[metric])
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
    for (row, column), value in np.ndenumerate(values) if values.size <= MOST_NUMBERED_CELLS else ():
        colour = "white" if value > 0.6 * top else "black"
        panel.text(column, row, format(value, digits), ha="center", va="center", size=7.5, color=colour)
    panel.set(xticks=range(len(names)), yticks=range(len(names)), xticklabels=names, yticklabels=names)


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=200, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
