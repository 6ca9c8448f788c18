"""What was predicted, against what happened."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskzoo_assessment.calibration_curve import calibration_curve
from riskzoo_assessment.display.layout import DisplayTable
from riskzoo_assessment.display.numerals import write_count, write_share
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.report.canvas import COLOURS, finished, literal, new_figure, write_ticks
from riskzoo_assessment.report.review import Review
from riskzoo_assessment.statistics.measures import Floats, row_weights
from riskzoo_assessment.statistics.metrics import classes_of, places_in, positive_of

_BINS = 10
_MOST_POINTS = 2000
_FEWEST_VALUES = 20
_MOST_CLASSES = 5
_LARGEST = 1e150


def prediction_figures(review: Review) -> dict[str, Figure]:
    """Draw ``calibration`` for probabilities or numbers, and ``predicted`` for numbers."""
    rows = review.outcomes
    if rows.targets is None or rows.predictions is None or not np.isfinite(rows.losses).all():
        return {}
    if rows.correct is not None:
        return {} if rows.probabilities is None else {"calibration": _probabilities(review)}
    if not max(np.abs(rows.predictions).max(), np.abs(rows.targets).max()) < _LARGEST:
        return {}
    return _scatter(review) | {"calibration": _means(review)}


def confusion(review: Review) -> list[DisplayTable]:
    """Tabulate what each class is taken for, if the classes are few."""
    rows = review.outcomes
    if rows.correct is None or rows.targets is None or rows.predictions is None:
        return []
    if (count := len(classes := classes_of(rows))) > _MOST_CLASSES:
        return []
    actual, predicted = (places_in(labels, classes) for labels in (rows.targets, rows.predictions))
    totals = np.bincount(actual * count + predicted, row_weights(rows), count**2).reshape(count, -1)
    sizes = np.bincount(actual, minlength=count)
    cells = [
        [f"{name} ({write_count(size, 'row')})", *map(write_share, own / own.sum())]
        for name, size, own in zip(classes, sizes, totals, strict=True)
        if own.any()
    ]
    header = [f"actual {rows.about.target or 'class'}", *(f"predicted {name}" for name in classes)]
    return [DisplayTable(header, cells, f"What {review.name} predicts for each class")]


def _probabilities(review: Review) -> Figure:
    (figure, axes), handles = new_figure(), {}
    for model, colour in zip(review.shown, COLOURS, strict=False):
        rows = review.assessment.of(model)
        if rows.probabilities is not None and np.isfinite(rows.probabilities).all():
            curve = calibration_curve(rows, _BINS, review.assessment.confidence, None, model)
            keys = "predicted", "observed", "low", "high"
            x, y, low, high = np.array([[row[key] for row in curve] for key in keys], float)
            axes.vlines(x, low, high, color=colour, linewidth=1)
            (handles[model],) = axes.plot(x, y, color=colour, marker="o", markersize=3)
    classes = classes_of(review.outcomes)
    place = positive_of(review.outcomes, classes)
    event = "the likeliest class"
    if place is not None:
        event = f"{review.outcomes.about.target or 'class'} = {classes[place]}"
    axes.set(xlabel=f"predicted chance of {literal(event, 26)}", ylabel="how often it was so")
    caption = (
        "Can the probabilities be trusted? Rows are pooled by their predicted chance. On the "
        "dashed line, things happen as often as predicted."
    )
    _add_diagonal(axes, "%")
    return finished(figure, list(handles.values()), list(handles), caption)


def _scatter(review: Review) -> dict[str, Figure]:
    """Counts and ratings would only make stripes, so they get no such plot."""
    rows, count = review.outcomes, len(review.outcomes.losses)
    sample = np.random.default_rng(0).choice(count, min(count, _MOST_POINTS), replace=False)
    predicted, actual = (np.asarray(each)[sample] for each in (rows.predictions, rows.targets))
    if len(np.unique(actual)) < _FEWEST_VALUES:
        return {}
    figure, axes = new_figure()
    colour = COLOURS[review.shown.index(review.model)]
    axes.scatter(predicted, actual, 7, colour, alpha=0.35, linewidths=0, rasterized=True)
    _name_axes(axes, rows, "")
    dots = f"Each dot is one of {len(sample):,} rows{' drawn at random' * (len(sample) < count)}."
    caption = f"{dots} Above the dashed line the prediction is too low, and below it too high."
    handles = axes.plot([], [], "o", color=colour, markersize=4)
    return {"predicted": finished(figure, handles, [review.model], caption)}


def _means(review: Review) -> Figure:
    (figure, axes), handles = new_figure(), {}
    for model, colour in zip(review.shown, COLOURS, strict=False):
        rows = review.assessment.of(model)
        if rows.predictions is not None and (np.abs(rows.predictions) < _LARGEST).all():
            (handles[model],) = axes.plot(*_binned(rows), color=colour, marker="o", markersize=3)
    _name_axes(axes, review.outcomes, "mean ")
    caption = (
        "Rows are pooled in tenths by their prediction. Above the dashed line, they are predicted "
        "too low on average."
    )
    return finished(figure, list(handles.values()), list(handles), caption)


def _binned(rows: Outcomes) -> list[Floats]:
    """Return the mean prediction and the mean target in each bin of the predictions."""
    predicted, weights = np.asarray(rows.predictions), row_weights(rows)
    edges = np.quantile(predicted[weights > 0], np.linspace(0, 1, _BINS + 1)[1:-1])
    bins = np.searchsorted(edges, predicted)
    totals = np.bincount(bins, weights)
    sums = (np.bincount(bins, weights * each) for each in (predicted, np.asarray(rows.targets)))
    return [each[totals > 0] / totals[totals > 0] for each in sums]


def _name_axes(axes: Axes, rows: Outcomes, prefix: str) -> None:
    target = literal(rows.about.target or "value", 20)
    axes.set(xlabel=f"{prefix}predicted {target}", ylabel=f"{prefix}actual")
    _add_diagonal(axes, rows.about.unit)


def _add_diagonal(axes: Axes, sign: str) -> None:
    middle = float(np.mean(axes.get_xlim()))
    axes.axline((middle, middle), slope=1, color="#555", linestyle="--", linewidth=1)
    for axis in (axes.xaxis, axes.yaxis):
        write_ticks(axis, sign, 100 if sign == "%" else 1)
