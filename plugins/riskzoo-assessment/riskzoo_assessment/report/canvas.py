"""Figures in the report's style, on which users' text stays text."""

import io
import math
import warnings
from collections.abc import Sequence
from textwrap import fill
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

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


def shortened(text: object, longest: int) -> str:
    """Write a text on one line, without its middle if it is too long."""
    plain = " ".join(printable(text).split())
    if len(plain) > longest:
        return f"{plain[: longest // 2]}…{plain[1 - longest // 2 :]}"
    return plain


def literal(text: object, width: int = _LONGEST_LABEL, lines: int = 1) -> str:
    r"""Make a label that matplotlib does not typeset as TeX, and that leaves room for the plot.

    >>> print(literal("$5 to $10"))
    \$5 to \$10
    """
    plain = fill(shortened(text, width * lines), width, break_on_hyphens=False)
    return plain.encode(errors="replace").decode().replace("$", r"\$")


def write_ticks(axis: Axis, sign: str = "", factor: float = 1) -> None:
    """Label an axis briefly, as in ``$150k``. Its values are multiplied by ``factor``."""

    def label(value: float, _: object) -> str:
        size = abs(value) * factor
        step = int(math.log10(size) // 3) if 1e4 <= size < 1e15 else 0
        digits = f"{round(size / 1000**step, 12):.6g}{('', 'k', 'M', 'B', 'T')[step]}"
        return literal("-" * bool(value < 0) + (digits + sign if sign == "%" else sign + digits))

    axis.set_major_formatter(FuncFormatter(label))
    if axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def finished(
    figure: Figure, handles: Sequence[Artist], names: Sequence[object], caption: str
) -> Figure:
    """Add the caption, and name the series above the plot, where no data can hide behind them."""
    if labels := [literal(name, lines=2) for name in names if name is not None]:
        columns = max(1, 44 // (8 + max(map(len, labels))))
        figure.legend(handles, labels, loc="outside upper left", frameon=False, ncols=columns)
        lines = math.ceil(len(labels) / columns) + sum(label.count("\n") for label in labels)
        figure.set_figheight(figure.get_figheight() + 0.2 * (lines - 1))
    figure.set_label(caption)
    return figure


def as_svg(figure: Figure) -> bytes:
    """Draw a figure, leaving its text to the browser, whose fonts cover more scripts."""
    buffer = io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "riskzoo"}
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
