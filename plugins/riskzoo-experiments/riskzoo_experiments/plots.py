"""Plots of trained models, for the pages of ``compare`` and ``reproduce``."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.figure import Figure
from torch import Tensor

from riskzoo_assessment import COLOURS, finished, literal, new_figure, write_ticks
from riskzoo_core import Split
from riskzoo_training import Run

_PIXELS = 60
_MOST_POINTS = 600
_PANELS_A_ROW = 4


def panels(titles: list[str], caption: str, **shared: bool) -> tuple[Figure, list[Axes]]:
    """Return a page-wide figure with one small panel for each title."""
    rows = math.ceil(len(titles) / _PANELS_A_ROW)
    figure, grid = new_figure(9.2, 2.2 * rows, nrows=rows, ncols=_PANELS_A_ROW, **shared)
    figure.set_label(caption)
    for axes in grid.flat[len(titles) :]:
        axes.set_visible(False)
    for axes, title in zip(grid.flat, titles, strict=False):
        axes.set_title(literal(title, 26, 2), fontsize=9)
        axes.tick_params(labelsize=8, labelbottom=True)
    return figure, list(grid.flat[: len(titles)])


def scatter(axes: Axes, rows: Split) -> None:
    """Draw a sample of the rows by their first two features, coloured by class."""
    shown = torch.linspace(0, len(rows) - 1, min(len(rows), _MOST_POINTS)).long()
    x, y = rows.inputs[shown][:, :2].cpu().T
    classes = rows.targets[shown].cpu() % len(COLOURS)
    palette = ListedColormap(COLOURS)
    axes.scatter(x, y, 4, classes, cmap=palette, vmin=0, vmax=len(COLOURS), lw=0, rasterized=True)
    axes.grid(False)
    axes.set(xticks=[], yticks=[])


def boundaries(
    runs: Mapping[str, Run],
    rows: Split,
    caption: str,
    features: Callable[[Tensor], Tensor] = lambda plane: plane,
) -> Figure:
    """Shade the plane by each model's predicted class, paler where it is less sure.

    Args:
        features: Makes a model's inputs from points of the plane.
    """
    figure, all_axes = panels(list(runs), caption)
    points = cast(Tensor, rows.inputs)[:, :2].cpu().double()
    low, high = points.amin(0), points.amax(0)
    high = high.where(high > low, low + 1)
    xs, ys = (torch.linspace(0, 1, _PIXELS).double()[:, None] * (high - low) + low).T
    plane = torch.cartesian_prod(ys, xs).flip(1)
    palette = np.array([to_rgb(colour) for colour in COLOURS])
    for axes, run in zip(all_axes, runs.values(), strict=True):
        logits = run.predictor.outputs(features(plane)) + torch.tensor(run.predictor.offsets or 0)
        chances = logits.softmax(1).reshape(_PIXELS, _PIXELS, -1)
        top, classes = (part.numpy() for part in chances.topk(2))
        strength = 0.45 * (top[..., :1] - top[..., 1:])
        image = 1 - strength * (1 - palette[classes[..., 0] % len(COLOURS)])
        extent = float(xs[0]), float(xs[-1]), float(ys[0]), float(ys[-1])
        axes.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="none")
        for label in np.unique(classes[..., 0])[1:]:
            others = chances.index_fill(-1, torch.tensor([label]), 0).amax(-1)
            axes.contour(xs, ys, chances[..., label] - others, [0], colors="#222", linewidths=1)
        scatter(axes, rows)
    return figure


def bars(values: Mapping[str, float], label: str, caption: str) -> Figure:
    """Draw one labelled bar for each model, in the order given."""
    figure, axes = new_figure(height=0.9 + 0.32 * len(values))
    drawn = axes.barh(range(len(values)), list(values.values()), color=COLOURS[0])
    axes.bar_label(drawn, fmt="{:,.0f}", padding=3, fontsize=9)
    axes.set_yticks(range(len(values)), [literal(name, 30, 2) for name in values], fontsize=9)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel(label)
    axes.grid(False, axis="y")
    figure.set_label(caption)
    return figure


def tradeoff(
    points: Mapping[str, Sequence[float]],
    axis_names: Sequence[str],
    caption: str,
    sign: str = "",
    starred: bool = False,
) -> Figure:
    """Plot each model's tail against its mean, and join those that no other improves on.

    Args:
        sign: The currency or percent sign of both axes.
        starred: Draw the first model as the winner.
    """
    (figure, axes), handles = new_figure(), []
    for place, point in enumerate(points.values()):
        marker, size = ("*", 16) if starred and not place else ("os^Dv"[place % 5], 6)
        colour = COLOURS[(place + starred) % len(COLOURS)]
        handles += axes.plot(*point, marker, color=colour, markersize=size, alpha=0.85)
    frontier: list[Sequence[float]] = []
    for point in sorted(points.values(), key=tuple):
        frontier += [point] if not frontier or point[1] < frontier[-1][1] else []
    axes.plot(*zip(*frontier, strict=True), color="#999", linewidth=1, zorder=1)
    axes.set(xlabel=literal(axis_names[0]), ylabel=literal(axis_names[1], 24, 2))
    axes.margins(0.1)
    spans = np.array(list(points.values()))
    if (spans > 0).all() and (spans.max(0) > 10 * spans.min(0)).any():
        axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        write_ticks(axis, sign)
    return finished(figure, handles, list(points), caption)
