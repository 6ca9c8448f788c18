"""The plots of an assessment."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from riskzoo_assessment.assessing import Assessment, assess
from riskzoo_assessment.display.conclusions import focus, leading_metrics, ranked
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, ends_of, has_interval
from riskzoo_assessment.report.canvas import COLOURS, add_legend, literal, new_figure
from riskzoo_assessment.statistics.intervals import critical_value, wilson
from riskzoo_assessment.statistics.measures import Floats, row_weights
from riskzoo_assessment.statistics.risks import built_in
from riskzoo_assessment.statistics.score_set import ScoreSet
from riskzoo_core import numbered

MOST_MODELS = 4
MOST_GROUPS = 12
_ALPHAS = (1, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
_OPEN = "An interval that runs to the edge is open: the tail is too heavy to bound."
_PERCENT = "{:g}%".format


def figures(assessment: Assessment) -> dict[str, Figure]:
    """Draw what applies of ``distribution``, ``tail``, ``cvar``, ``difference`` and ``groups``.

    Of many models, the baseline and the three best others are drawn.
    """
    models = {name: assessment.outcomes[name] for name in shown_models(assessment)}
    drawn = {}
    if all(np.abs(rows.losses).max() < 1e150 for rows in models.values()):
        drawn["distribution"] = _distribution(models)
        drawn["tail"] = _tail_curves(models, assessment.confidence or 0.95)
        drawn |= _cvar_curves(models, assessment.confidence or 0.95)
    if assessment.of().groups:
        drawn["groups"] = _groups(assessment, list(models))
    return drawn


def shown_models(assessment: Assessment) -> list[Any]:
    """List the baseline, then the best few others."""
    models = [row["model"] for row in ranked(assessment, leading_metrics(assessment)[0])]
    return sorted(models, key=lambda model: model != assessment.baseline)[:MOST_MODELS]


def _distribution(models: dict[Any, Outcomes]) -> Figure:
    figure, axes = new_figure()
    low, high, logarithmic = _span(models)
    edges = np.geomspace(low, high, 41) if logarithmic else np.linspace(low, high, 41)
    handles = []
    for rows, colour in zip(models.values(), COLOURS, strict=False):
        values, weights = rows.sign * rows.losses, row_weights(rows)
        shares = np.histogram(values.clip(low, high), edges, weights=100 * weights / weights.sum())[
            0
        ]
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.15)
        handles.append(axes.stairs(shares, edges, color=colour, linewidth=1.4))
    noun, nouns = ("score", "scores") if rows.higher_is_better else ("loss", "losses")
    axes.set(xlabel=noun, ylabel="share of rows")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: _PERCENT(y)))
    caption = f"How the {nouns} are spread."
    if logarithmic:
        _log_axis(axes, "x")
        caption += f" The axis is logarithmic, and the first bar holds all smaller {nouns} too."
    return _finished(figure, handles, list(models), caption)


def _tail_curves(models: dict[Any, Outcomes], confidence: float) -> Figure:
    figure, axes = new_figure()
    low, high, logarithmic = _span(models, start=0.2)
    handles = []
    for rows, colour in zip(models.values(), COLOURS, strict=False):
        rows = rows.take(np.flatnonzero(row_weights(rows)))
        clusters = None if rows.clusters is None else numbered(rows.clusters)
        sample = ScoreSet(rows.losses, clusters, weights=rows.weights)
        ordered, n = sample.ordered, len(rows.losses)
        ranks = np.append(n - np.geomspace(1, n, 120), np.linspace(0, n - 1, 40))
        levels = np.unique(
            rows.sign * np.maximum(rows.sign * ordered[ranks.round().astype(int)], low)
        )
        weights = np.ones(n) if sample.ordered_weights is None else sample.ordered_weights
        shares = (weights[::-1].cumsum()[::-1][np.searchsorted(ordered, levels)] / n).clip(0, 1)
        levels = rows.sign * levels
        # The rows of a cluster count for less; by how much is measured at the worst tenth.
        size, freedom = sample.independent_rows(ordered[int(0.9 * n)])
        handles += axes.step(levels, shares, color=colour)
        if freedom > 0:
            band = wilson(shares, size, critical_value((1 - confidence) / 2, freedom))
            axes.fill_between(levels, *band, step="pre", color=colour, alpha=0.18, linewidth=0)
    noun, bound = ("score", "most") if _are_scores(models) else ("loss", "least")
    axes.set(xlabel=noun, ylabel=f"rows with at {bound} this {noun}", ylim=(0.5 / n, 1.2))
    _log_axis(axes, "y", percent=True)
    if logarithmic:
        _log_axis(axes, "x")
    axes.set_xlim(right=None if logarithmic else high + (high - low) / 20)
    caption = (
        "How often a score is this low." if _are_scores(models) else "How often a loss is reached."
    )
    caption += " A lower curve is better; bands are pointwise intervals."
    return _finished(figure, handles, list(models), caption)


def _cvar_curves(models: dict[Any, Outcomes], confidence: float) -> dict[str, Figure]:
    names, n = list(models), len(next(iter(models.values())).losses)
    alphas = [alpha for alpha in _ALPHAS if alpha * n >= 10 or alpha >= 0.5]
    risks = [built_in(f"cvar:alpha={alpha}") for alpha in alphas]
    bare = {str(name): replace(rows, groups={}, ids=None) for name, rows in models.items()}
    noun, better, good, bad = "loss", "Lower", "below", "above"
    if _are_scores(models):
        noun, better, good, bad = "score", "Higher", "above", "below"
    records = assess(bare, risks, confidence=confidence).records()
    captions = {
        "cvar": f"The mean {noun} of the worst rows (CVaR), as the tail shrinks. "
        f"{better} is better. {_OPEN}",
        "difference": f"The same, minus that of {names[0]}, paired row by row. Where a band lies "
        f"wholly {good} zero the model is better, and wholly {bad} it worse.",
    }
    drawn = {}
    for kind, caption in list(captions.items())[: len(names)]:
        paired = kind == "difference"
        (figure, axes), handles, bands = new_figure(), [], {}
        for name, colour in list(zip(names, COLOURS, strict=False))[paired:]:
            rows = [r for r in records if r["model"] == str(name) and ("versus" in r) == paired]
            value, bands[colour] = _numbers(rows)
            handles += axes.plot(alphas, value, color=colour, marker="o", markersize=3)
        if paired:
            axes.axhline(0, color=COLOURS[0], linewidth=1)
        elif value[0] > 0 and value[-1] > 30 * value[0]:
            _log_axis(axes, "y")
        for colour, ends in zip(bands, _within(axes, "y", [*bands.values()]), strict=True):
            axes.fill_between(alphas, *ends, color=colour, alpha=0.18, linewidth=0)
        _log_axis(axes, "x", percent=True)
        axes.invert_xaxis()
        axes.set_xlabel("size of the tail, alpha")
        axes.set_ylabel("difference in CVaR" if paired else f"mean {noun} in the tail")
        drawn[kind] = _finished(figure, handles, names[paired:], caption)
    return drawn


def _groups(assessment: Assessment, models: list[Any]) -> Figure:
    metrics = leading_metrics(assessment)
    metric = next((m for m in metrics if not m.needs_groups), metrics[0])
    rows = {(r["model"], r["group"]): r for r in ranked(assessment, metric, by_group=True)}
    best = focus(assessment)
    groups = [group for model, group in rows if model == best][-MOST_GROUPS:]
    figure, axes = new_figure(height=1.2 + len(groups) * (0.16 + 0.07 * len(models)))
    handles, lines = [], []
    for place, (model, colour) in enumerate(zip(models, COLOURS, strict=False)):
        value, ends = _numbers([rows[model, group] for group in groups])
        heights = np.arange(len(groups)) + 0.2 * ((len(models) - 1) / 2 - place)
        lines.append((heights, colour, ends))
        faces = np.where(np.isnan(ends[0]), "white", colour)
        axes.scatter(value, heights, 22, faces, edgecolors=colour, zorder=3)
        handles += axes.plot([], [], color=colour, marker="o", markersize=4)
    for (heights, colour, _), ends in zip(
        lines, _within(axes, "x", [line[2] for line in lines]), strict=True
    ):
        axes.hlines(heights, *ends, color=colour)
    axes.set_yticks(range(len(groups)), [literal(group) for group in groups], fontsize=9)
    axes.set(xlabel=literal(metric.words or metric.name), ylim=(-0.6, len(groups) - 0.4))
    if len(columns := list(assessment.of().groups)) == 1:
        axes.set_ylabel(literal(columns[0]))
    axes.locator_params(axis="x", nbins=4)
    caption = "Groups from the worst down, with intervals. A hollow dot has none. " + _OPEN
    return _finished(figure, handles, models, caption)


def _numbers(rows: Sequence[Record]) -> tuple[Floats, Floats]:
    """Return the values, and the lower and upper ends: infinite if open, NaN with no interval."""
    ends = [ends_of(row) if has_interval(row) else (np.nan, np.nan) for row in rows]
    return np.array([row["value"] for row in rows], float), np.array(ends).T


def _within(axes: Axes, which: str, ends: list[Floats]) -> Floats:
    """Fit an axis to the finite ends as well, and draw the open ones in to its edges."""
    stacked: Floats = np.array(ends)
    finite = stacked[np.isfinite(stacked)]
    axes.update_datalim(np.c_[finite, finite], updatex=which == "x", updatey=which == "y")
    axes.autoscale_view()
    limits = getattr(axes, f"get_{which}lim")()
    axes.set(**{f"{which}lim": limits})
    return np.asarray(stacked.clip(*limits))


def _span(models: dict[Any, Outcomes], start: float = 0.02) -> tuple[float, float, bool]:
    """Return the ends of the loss axis, and whether a long tail calls for a logarithmic one."""
    pooled = np.concatenate([rows.sign * rows.losses for rows in models.values()])
    low, middle, high = np.quantile(pooled, [0, 0.5, 1])
    if not _are_scores(models) and low >= 0 and high > 25 * middle > 0:
        return max(float(np.quantile(pooled[pooled > 0], start)), middle / 1e3), high, True
    return low, max(high, low + 1e-6 * (abs(low) or 1e6 * (high == low))), False


def _are_scores(models: dict[Any, Outcomes]) -> bool:
    return next(iter(models.values())).higher_is_better


def _log_axis(axes: Axes, which: str, percent: bool = False) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 3) if high < 2e3 * low else (1,), numticks=8))
    axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda x, _: _PERCENT(100 * x) if percent else _tick(x)))


def _tick(value: float) -> str:
    """Write a round number briefly enough for a label at every power of ten.

    >>> [_tick(x) for x in (3e-4, 0.01, 1000, 1e4, 3e7)]
    ['3e-4', '0.01', '1000', '1e4', '3e7']
    """
    return f"{value:g}" if 1e-3 <= value < 1e4 else re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.0e}")


def _finished(figure: Figure, handles: list[Any], names: Sequence[Any], caption: str) -> Figure:
    if list(names) != [None]:
        add_legend(figure.axes[0], handles, names)
    figure.set_label(caption)
    return figure
