"""The plots of an assessment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from riskzoo_assessment.assessing import assess
from riskzoo_assessment.assessment import Assessment
from riskzoo_assessment.display.conclusions import ranked
from riskzoo_assessment.display.units import Units
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, ends_of, has_interval
from riskzoo_assessment.report.canvas import COLOURS, finished, literal, new_figure, write_ticks
from riskzoo_assessment.report.predictions import prediction_figures
from riskzoo_assessment.report.review import Review
from riskzoo_assessment.statistics.intervals import critical_value, wilson
from riskzoo_assessment.statistics.measures import Floats, row_weights
from riskzoo_assessment.statistics.risks import built_in
from riskzoo_assessment.statistics.sample import Sample
from riskzoo_functionals import numbered

MOST_GROUPS = 12
_ALPHAS = (1, 0.5, 0.2, 0.1, 0.03, 0.01, 0.003, 0.001)
_OPEN = "A range that runs to the edge has no known end."


def figures(assessment: Assessment) -> dict[str, Figure]:
    """Draw the report's plots. Of many models, the baseline and the three best others are drawn.

    They are what applies of ``distribution``, ``tail``, ``cvar``, ``difference``, ``groups``,
    ``predicted`` and ``calibration``.
    """
    return review_figures(Review.of(assessment))


def review_figures(review: Review) -> dict[str, Figure]:
    """Draw the plots, with errors in the target's units in place of losses where there are such."""
    models = {name: review.assessment.outcomes[name] for name in review.shown}
    confidence, units, drawn = review.assessment.confidence or 0.95, review.units(), {}
    # Right and wrong labels have no tail to draw.
    if not review.outcomes.counts_errors and all(
        np.abs(rows.losses).max() < 1e150 for rows in models.values()
    ):
        errors = {
            name: replace(rows, losses=units.errors(rows.losses)) if units else rows
            for name, rows in models.items()
        }
        drawn["distribution"] = _distribution(errors, units)
        drawn["tail"] = _tail_curves(errors, units, confidence)
        drawn |= _cvar_curves(models, units, confidence)
    if review.outcomes.groups:
        drawn["groups"] = _groups(review)
    return drawn | prediction_figures(review)


def _distribution(models: dict[Any, Outcomes], units: Units | None) -> Figure:
    figure, axes = new_figure()
    low, high, logarithmic = _span(models)
    edges = np.geomspace(low, high, 41) if logarithmic else np.linspace(low, high, 41)
    handles = []
    for rows, colour in zip(models.values(), COLOURS, strict=False):
        values, weights = rows.sign * rows.losses, row_weights(rows)
        shares, _ = np.histogram(values.clip(low, high), edges, weights=weights / weights.sum())
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.15)
        handles.append(axes.stairs(shares, edges, color=colour, linewidth=1.4))
    noun = _noun(models, units)
    axes.set(xlabel=noun, ylabel="share of rows")
    write_ticks(axes.yaxis, "%", 100)
    caption = f"How common each size of {noun} is."
    if logarithmic:
        _log_axis(axes, "x")
        caption += " The axis is logarithmic, and the first bar holds all smaller ones too."
    write_ticks(axes.xaxis, units.sign if units else "")
    return finished(figure, handles, list(models), caption)


def _tail_curves(models: dict[Any, Outcomes], units: Units | None, confidence: float) -> Figure:
    figure, axes = new_figure()
    low, high, logarithmic = _span(models, start=0.2)
    handles = []
    for rows, colour in zip(models.values(), COLOURS, strict=False):
        rows = rows.take(np.flatnonzero(row_weights(rows)))
        clusters = None if rows.clusters is None else numbered(rows.clusters)
        sample = Sample(rows.losses, clusters, weights=rows.weights)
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
    noun, bound = _noun(models, units), "most" if _are_scores(models) else "least"
    axes.set(xlabel=noun, ylabel=f"rows with at {bound} this {noun}", ylim=(0.5 / n, 1.2))
    _log_axis(axes, "y", percent=True)
    if logarithmic:
        _log_axis(axes, "x")
    axes.set_xlim(right=None if logarithmic else high + (high - low) / 20)
    write_ticks(axes.xaxis, units.sign if units else "")
    caption = f"How often the {noun} is this bad or worse. A lower curve is better, and a band "
    caption += "shows how far chance could move each point."
    return finished(figure, handles, list(models), caption)


def _cvar_curves(
    models: dict[Any, Outcomes], units: Units | None, confidence: float
) -> dict[str, Figure]:
    names, n = list(models), len(next(iter(models.values())).losses)
    alphas = [alpha for alpha in _ALPHAS if alpha * n >= 10 or alpha >= 0.5]
    risks = [built_in(f"cvar:alpha={alpha}") for alpha in alphas]
    bare = {str(name): replace(rows, groups={}, ids=None) for name, rows in models.items()}
    noun, better, good, bad = "loss", "Lower", "below", "above"
    if _are_scores(models):
        noun, better, good, bad = "score", "Higher", "above", "below"
    records = assess(bare, risks, confidence=confidence).records()
    level = "error" if units else f"mean {noun}"
    captions = {
        "cvar": f"The {level} on ever fewer of the worst rows (CVaR). {better} is better. {_OPEN}",
        "difference": f"The mean {noun} on those rows, minus that of {names[0]}. Where a band lies "
        f"wholly {good} zero the model is better, and wholly {bad} it worse.",
    }
    drawn = {}
    for kind, caption in list(captions.items())[: len(names)]:
        paired = kind == "difference"
        (figure, axes), handles, bands = new_figure(), [], {}
        for name, colour in list(zip(names, COLOURS, strict=False))[paired:]:
            rows = [r for r in records if r["model"] == str(name) and ("versus" in r) == paired]
            value, bands[colour] = _numbers(rows, None if paired else units)
            handles += axes.plot(alphas, value, color=colour, marker="o", markersize=3)
        if paired:
            axes.axhline(0, color=COLOURS[0], linewidth=1)
        elif value[0] > 0 and value[-1] > 30 * value[0]:
            _log_axis(axes, "y")
        for colour, ends in zip(bands, _within(axes, "y", [*bands.values()]), strict=True):
            # A band without an end would flood the plot, so it becomes a line at each point.
            closed = np.isfinite(bands[colour]).all(0)
            axes.fill_between(alphas, *ends, where=closed, color=colour, alpha=0.18, linewidth=0)
            axes.vlines(np.array(alphas)[~closed], *ends[:, ~closed], colour, ":", linewidth=1)
        _log_axis(axes, "x", percent=True)
        axes.invert_xaxis()
        write_ticks(axes.yaxis, units.sign if units and not paired else "")
        axes.set(xlabel="the worst rows", ylabel=f"difference in mean {noun}" if paired else level)
        drawn[kind] = finished(figure, handles, names[paired:], caption)
    return drawn


def _groups(review: Review) -> Figure:
    assessment, models = review.assessment, review.shown
    metrics = review.measures
    metric = next((m for m in metrics if not m.needs_groups), metrics[0])
    rows = {(r["model"], r["group"]): r for r in ranked(assessment, metric, by_group=True)}
    units = review.units(metric)
    groups = [group for model, group in rows if model == review.model][-MOST_GROUPS:]
    figure, axes = new_figure(height=1.2 + len(groups) * (0.24 + 0.06 * len(models)))
    handles, lines = [], []
    for place, (model, colour) in enumerate(zip(models, COLOURS, strict=False)):
        value, ends = _numbers([rows[model, group] for group in groups], units)
        heights = np.arange(len(groups)) + 0.2 * ((len(models) - 1) / 2 - place)
        lines.append((heights, colour, ends))
        faces = np.where(np.isnan(ends[0]), "white", colour)
        axes.scatter(value, heights, 22, faces, edgecolors=colour, zorder=3)
        handles += axes.plot([], [], color=colour, marker="o", markersize=4)
    for (heights, colour, _), ends in zip(
        lines, _within(axes, "x", [line[2] for line in lines]), strict=True
    ):
        axes.hlines(heights, *ends, color=colour)
    axes.set_yticks(range(len(groups)), [literal(group, 24, 2) for group in groups], fontsize=9)
    axes.set_ylim(-0.6, len(groups) - 0.4)
    figure.supxlabel(literal(review.phrase(metric).removeprefix("the "), 50), fontsize="medium")
    if len(columns := list(assessment.of().groups)) == 1:
        axes.set_ylabel(literal(columns[0], 20))
    write_ticks(axes.xaxis, units.sign if units else "")
    axes.locator_params(axis="x", nbins=3)
    caption = "Groups from the worst down. A line shows how far chance could move the value, and "
    caption += f"a hollow dot has too few rows to say. {_OPEN}"
    return finished(figure, handles, models, caption)


def _numbers(rows: Sequence[Record], units: Units | None) -> tuple[Floats, Floats]:
    """Return the values, and the lower and upper ends: infinite if open, NaN with no interval."""
    ends = [ends_of(row) if has_interval(row) else (np.nan, np.nan) for row in rows]
    values, bounds = np.array([row["value"] for row in rows], float), np.array(ends).T
    return (units.errors(values), units.errors(bounds)) if units else (values, bounds)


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
    if percent:
        write_ticks(axis, "%", 100)


def _noun(models: dict[Any, Outcomes], units: Units | None) -> str:
    return "score" if _are_scores(models) else "error" if units else "loss"
