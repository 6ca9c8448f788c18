"""Figures in the report's style, on which users' text stays text."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskzoo_core import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#999933")
"""Colours that readers with the common colour blindnesses can tell apart."""

_LONGEST_LABEL = 40


def new_figure(width: float = 4.6, height: float = 3.1, **subplots: Any) -> tuple[Figure, Any]:
    """Return a figure and its axes, without pyplot. The default size reads well on a phone."""
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots(**subplots)
    for panel in figure.axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e6e6e6", linewidth=0.6)
        panel.set_axisbelow(True)
    return figure, axes


def literal(text: object) -> str:
    r"""Make a label that matplotlib does not typeset as TeX, and that leaves room for the plot.

    >>> print(literal("$5 to $10"))
    \$5 to \$10
    """
    plain = " ".join(printable(text).split())
    if len(plain) > _LONGEST_LABEL:
        plain = f"{plain[: _LONGEST_LABEL // 2]}…{plain[1 - _LONGEST_LABEL // 2 :]}"
    return plain.encode(errors="replace").decode().replace("$", r"\$")


def add_legend(axes: Axes, handles: Sequence[Artist], names: Sequence[object]) -> None:
    """Name the series above the plot, where no data can hide behind the names."""
    labels = [literal(name) for name in names]
    columns = max(1, 44 // (8 + max(map(len, labels))))
    axes.figure.legend(handles, labels, loc="outside upper left", frameon=False, ncols=columns)


def as_svg(figure: Figure) -> bytes:
    """Draw a figure, leaving its text to the browser, whose fonts cover more scripts."""
    buffer = io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "riskzoo"}
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
