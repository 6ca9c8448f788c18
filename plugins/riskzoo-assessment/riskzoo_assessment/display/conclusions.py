"""An assessment in plain words: is one model's tail really better, and who is in that tail?"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import scipy

from riskzoo_assessment.display.layout import badness, verdict_of
from riskzoo_assessment.display.notes import notes
from riskzoo_assessment.display.numerals import write_count, write_number, write_record, write_share
from riskzoo_assessment.display.units import in_units
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, ends_of, explained, has_interval, reason_of
from riskzoo_assessment.result import Results
from riskzoo_assessment.statistics.estimates import FEWEST_ROWS
from riskzoo_assessment.statistics.measures import Floats, Measure, row_weights
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_assessment.statistics.sample import two_values
from riskzoo_functionals import intersect, is_mean, numbered

_MOST_COMPARED = 4
_MOST_METRICS = 3
_MARKED_EXCESS = 1.15
_EXCESS_SIGNIFICANCE = 0.025
_DOMINANT_SHARE = 0.25
_ONE_SIDED_SHARE = 0.7


def conclusions(assessment: Results) -> list[str]:
    """Return a few short paragraphs, the most important first."""
    found = [*verdicts(assessment), *_tail_if_asked(assessment), *group_findings(assessment)]
    return found + notes(assessment)


def findings(assessment: Results) -> list[str]:
    """Return the main verdict and who is in the tail, to go with a table of the records."""
    verdict = list(verdicts(assessment))[:1] if len(assessment.outcomes) > 1 else []
    return [*verdict, *_tail_if_asked(assessment)]


def _tail_if_asked(assessment: Results) -> Iterable[str]:
    """The tail of the losses is beside the point of metrics alone, and of pass-or-fail scores."""
    rows = assessment.of()
    asked = any(metric.is_risk for metric in assessment.metrics)
    return tail_members(assessment) if asked and not _pass_or_fail(rows) else ()


def _pass_or_fail(outcomes: Outcomes) -> bool:
    return outcomes.higher_is_better and two_values(outcomes.losses) is not None


def verdicts(assessment: Results) -> Iterator[str]:
    """State each model's differences from the baseline, or the only model's values."""
    metrics = leading_metrics(assessment)[:_MOST_METRICS]
    rows = {
        (row["model"], row["metric"], "versus" in row): row
        for row in assessment.records()
        if row["group"] is None
    }
    baseline = assessment.baseline
    others = [model for model in assessment.outcomes if model != baseline]
    if not others:
        for metric in metrics:
            name, row = phrase_of(metric, assessment), rows[baseline, metric.name, False]
            plainly = in_units(metric, assessment.of(), row["value"])
            yield " ".join([f"T{name[1:]} is {_value(row, assessment)}.", *plainly])
    others.sort(key=lambda model: badness(rows[model, metrics[0].name, False]))
    for model in others[:_MOST_COMPARED]:
        for metric in metrics if len(others) == 1 else metrics[:1]:
            row, name = rows[model, metric.name, True], phrase_of(metric, assessment)
            levels = [rows[each, metric.name, False] for each in (model, baseline)]
            own, base = (write_record(level)[0] for level in levels)
            if verdict := verdict_of(row):
                claim = f"{model} is {verdict} than {baseline} on {name}"
            elif not has_interval(row):
                claim = f"{model} and {baseline} cannot be ranked by {name}"
            elif not ends_of(row)[0] <= 0 <= ends_of(row)[1]:
                side = "higher" if row["value"] > 0 else "lower"
                claim = (
                    f"{model} is {side} than {baseline}, but not clearly better or worse, on {name}"
                )
            else:
                claim = f"{model} and {baseline} do not clearly differ on {name}"
            claim += f": {own} against {base}, a difference of {_value(row, assessment)}."
            plainly = in_units(metric, assessment.of(model), *(x["value"] for x in levels))
            yield " ".join([claim, *plainly])
    if len(others) > _MOST_COMPARED:
        yield f"The table has {len(others) - _MOST_COMPARED} more, none better by this measure."


def ranked(assessment: Results, metric: Measure, by_group: bool = False) -> list[Record]:
    """Return the models' own records, of all rows or of each group, from best to worst."""
    rows = [r for r in assessment.records() if r["metric"] == metric.name and "versus" not in r]
    return sorted((row for row in rows if (row["group"] is not None) == by_group), key=badness)


def best_first(assessment: Results) -> list[str | None]:
    """Order the models by the leading measure."""
    return [row["model"] for row in ranked(assessment, leading_metrics(assessment)[0])]


def candidate(assessment: Results) -> str | None:
    """Return the model that findings are about: the best but the baseline, or else the only one."""
    others = (name for name in best_first(assessment) if name != assessment.baseline)
    return next(others, assessment.baseline)


def tail_members(assessment: Results, model: str | None = None) -> Iterator[str]:
    """Describe the rows that carry a model's tail; by default the candidate's."""
    model, fraction = model or candidate(assessment), assessment.tail.tail_fraction
    outcomes = assessment.of(model)
    if not np.isfinite(outcomes.losses).all() or len(outcomes.losses) * fraction < FEWEST_ROWS:
        return
    weights = assessment.weights(model=model)
    facts = [*_excesses(outcomes, weights)]
    if outcomes.groups and not facts:
        facts.append("no group is markedly over-represented")
    facts += _targets_in_tail(outcomes, weights)
    added = weights * outcomes.losses
    if (
        not outcomes.higher_is_better
        and added.min() >= 0
        and added.max() > _DOMINANT_SHARE * added.sum()
    ):
        facts.append(f"a single row makes {write_share(added.max() / added.sum())} of its loss")
    whose = f" of {model}" if len(assessment.outcomes) > 1 else ""
    if facts:
        yield f"In the worst {100 * fraction:g}%{whose}, {'; '.join(facts)}."


def _excesses(outcomes: Outcomes, weights: Floats) -> Iterator[str]:
    """Name, for each column, the label whose share of the tail most exceeds its share of rows."""
    columns = [(f"{name} =", labels) for name, labels in outcomes.groups.items()]
    if outcomes.correct is not None and outcomes.targets is not None:
        columns.append(("the true class", outcomes.targets))
    units = (
        weights if outcomes.clusters is None else np.bincount(numbered(outcomes.clusters), weights)
    )
    size, own = 1 / np.sum(units**2), row_weights(outcomes)
    for name, labels in columns:
        codes, names = intersect({name: labels})
        usual, held = np.bincount(codes, own) / own.sum(), np.bincount(codes, weights)
        # The binomial chance of so large a share, which every label has had.
        chance = scipy.special.betainc(size * held, size * (1 - held) + 1, usual)
        rare = chance < _EXCESS_SIGNIFICANCE / (len(names) * len(columns))
        marked = rare & (held > _MARKED_EXCESS * usual)
        if marked.any():
            code = np.where(marked, held - usual, 0).argmax()
            yield (
                f"{write_share(held[code])} have {name} {names[code]}, against "
                f"{write_share(usual[code])} of all rows"
            )


def _targets_in_tail(outcomes: Outcomes, weights: Floats) -> Iterator[str]:
    targets, predictions = outcomes.targets, outcomes.predictions
    if outcomes.correct is not None or targets is None or predictions is None:
        return
    # Quartiles, since one extreme target would decide a mean and a deviation.
    quantile, inside = partial(np.quantile, method="inverted_cdf"), weights > 0
    lower, median, upper = quantile(targets, [0.25, 0.5, 0.75], weights=outcomes.weights)
    typical = float(quantile(targets[inside], 0.5, weights=weights[inside]))
    if abs(typical - median) > (upper - lower) / 2:
        tail, overall = write_number(typical, 3), write_number(median, 3)
        yield f"the median target is {tail}, against {overall} overall"
    for side, rows in (("low", predictions < targets), ("high", predictions > targets)):
        if (share := float(weights @ rows)) > _ONE_SIDED_SHARE:
            yield f"the prediction is too {side} for {write_share(share)}"


def group_findings(assessment: Results) -> Iterator[str]:
    """Name the candidate's worst group, and say whether the gap is more than chance."""
    model = candidate(assessment)
    metric = next((m for m in leading_metrics(assessment) if not m.needs_groups), None)
    if metric is None or (gap := assessment.gap(metric, model)) is None:
        return
    rows = [row for row in ranked(assessment, metric, by_group=True) if row["model"] == model]
    rows = [row for row in rows if metric.is_risk or row["value"] is not None]
    worst, measured = rows[-1], [row for row in rows if has_interval(row)]
    whose = f" for {model}" if len(assessment.outcomes) > 1 else ""
    name = phrase_of(metric, assessment)
    text = f"The worst group{whose}, by {name}, is {_group(worst, assessment)}."
    if measured and measured[-1] is not worst:
        text += f" Of the groups with an interval, it is {_group(measured[-1], assessment)}."
    best = group_name(gap["versus"], assessment)
    ends = "worst to the best"
    if metric.ideal is not None:
        ends = f"highest, {group_name(gap['group'], assessment)}, to the lowest"
    text += f" The gap from the {ends}, {best}, is {write_record(gap)[0]}"
    if ends_of(gap)[0] > 0:
        text += ", more than chance explains"
    elif len(measured) > 1 and assessment.groups_differ(metric, model):
        text += ". Its size is uncertain, but the groups differ by more than chance explains"
    elif len(measured) > 1:
        text += ", which could be chance"
    yield f"{text}."


def leading_metrics(assessment: Results) -> list[Measure]:
    """Order the measures for a summary: tails first, and the mean last.

    Where rows are only right or wrong, tails come last, as they hold only errors for every model.
    """
    flat = all(rows.counts_errors or _pass_or_fail(rows) for rows in assessment.outcomes.values())

    def place(each: Measure) -> tuple[bool, ...]:
        mean = isinstance(each, RiskMeasure) and is_mean(each.risk)
        return (each.is_risk, not mean) if flat else (each.tail_fraction == 1, mean)

    return sorted(assessment.metrics, key=place)


def phrase_of(measure: Measure, assessment: Results) -> str:
    """Name a measure in a sentence."""
    scores = assessment.of().higher_is_better
    return measure.phrase.replace("mean loss", "mean score") if scores else measure.phrase


def group_name(group: str, assessment: Results) -> str:
    """Name a group with its column."""
    column, *others = assessment.of().groups
    return group if others or column == "group" else f"{column}={group}"


def _group(row: Record, assessment: Results) -> str:
    count = write_count(row["n"], "row")
    return f"{group_name(row['group'], assessment)}, with {_value(row, assessment)} on {count}"


def _value(row: Record, assessment: Results) -> str:
    value, low, high = write_record(row)
    reason = explained(reason_of(row) or "")
    if low and assessment.confidence:
        why = f": {reason}" if reason else ""
        return f"{value} ({100 * assessment.confidence:g}% interval {low} to {high}{why})"
    return f"{value} (no interval: {reason})" if reason else value
