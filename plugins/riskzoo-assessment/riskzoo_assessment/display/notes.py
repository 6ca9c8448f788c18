"""What a reader must know to understand an assessment's numbers."""

from collections.abc import Iterator

from riskzoo_assessment.result import Results
from riskzoo_assessment.statistics.grouping import Grouping
from riskzoo_assessment.statistics.measures import effective_size
from riskzoo_assessment.statistics.metrics import MetricMeasure, classes_of, positive_of

_MOST_NAMED = 5


def notes(assessment: Results) -> list[str]:
    """Return a sentence each on the positive class, the direction, the weights and the groups."""
    outcomes, found = assessment.of(), [*_positive_class(assessment)]
    if outcomes.higher_is_better:
        found.append("Higher scores are better, so the worst rows are those with the lowest.")
    if outcomes.weights is not None:
        found.append(
            f"The {len(outcomes.weights):,} rows are weighted, and tell about as much as "
            f"{effective_size(outcomes.weights):,.0f} of equal weight."
        )
    if outcomes.min_group_size > 1 and (small := Grouping.of(outcomes).left_out):
        more = f" and {len(small) - _MOST_NAMED:,} more" if len(small) > _MOST_NAMED else ""
        found.append(
            f"Groups of under {outcomes.min_group_size:,} rows count only in the results for all "
            f"rows: {'; '.join(small[:_MOST_NAMED])}{more}."
        )
    return found


def _positive_class(assessment: Results) -> Iterator[str]:
    outcomes, threshold = assessment.of(), assessment.threshold
    relying = [
        each.name
        for each in assessment.metrics
        if isinstance(each, MetricMeasure)
        and "positive_class" in each.traits
        and getattr(each.metric, "positive", None) is None
    ]
    if outcomes.correct is None or not (relying or threshold is not None):
        return
    classes = classes_of(outcomes)
    if (place := positive_of(outcomes, classes)) is None:
        yield f"These are means over the {len(classes):,} classes: {', '.join(relying)}."
    else:
        rule = "" if threshold is None else f", predicted from a probability of {threshold:g} on"
        yield f"The positive class is {classes[place]}{rule}."
