"""The gates and the segments, as a report's first screen shows them."""

from collections.abc import Sequence

from riskzoo_assessment.display.conclusions import group_name
from riskzoo_assessment.display.numerals import write_share
from riskzoo_assessment.gates.wording import all_pass, doubt
from riskzoo_assessment.records import Record
from riskzoo_assessment.report.page import Point, Tone
from riskzoo_assessment.report.review import Review, capitalised

_MOST_SEGMENTS = 3
_TONES: dict[str, Tone] = {"fails": "bad", "undecided": "unsure", "passes": "good"}


def gates_verdict(review: Review, gates: Sequence[Record]) -> tuple[str, Tone]:
    """Say whether the requirements are met."""
    statuses, models = [row["status"] for row in gates], {row["model"] for row in gates}
    tone = next(tone for status, tone in _TONES.items() if status in statuses)
    name, count = capitalised(review.name), len(gates)
    if len(models) > 1:
        passing = sum(all_pass([r for r in gates if r["model"] == model]) for model in models)
        verb = "meets" if passing == 1 else "meet"
        return f"{passing} of the {len(models)} models {verb} every requirement.", tone

    def some(status: str) -> str:
        if (part := statuses.count(status)) < count:
            return f"{part} of the {count} requirements"
        few = {1: "the requirement", 2: "both requirements"}
        return few.get(count, f"all {count} requirements")

    if tone == "unsure" and "passes" in statuses:
        return f"{name} meets {some('passes')}, and these rows cannot decide the rest.", tone
    if tone == "unsure":
        return f"These rows cannot tell whether {review.name} meets {some('undecided')}.", tone
    if tone == "good":
        return f"{name} meets {some('passes')}.", tone
    text = f"{name} fails {some('fails')}"
    if undecided := statuses.count("undecided"):
        text += f", and {undecided} more {'is' if undecided == 1 else 'are'} undecided"
    return f"{text}.", tone


def gate_points(review: Review, gates: Sequence[Record]) -> list[Point]:
    """Give each gate with its grounds, those that fail first."""
    several = len({row["model"] for row in gates}) > 1
    ordered = sorted(gates, key=lambda row: list(_TONES).index(row["status"]))
    return [_gate(review, row, several) for row in ordered]


def segment_panels(review: Review) -> dict[str, list[Point]]:
    """List where the model does worst, and where it is worse than the baseline."""
    own, panels = f"Where {review.name} does worst", dict[str, list[Point]]()
    if review.outcomes.features is None:
        return {}
    for row in review.assessment.segments(model=review.model):
        heading = f"Where it is worse than {row['versus']}" if "versus" in row else own
        panels.setdefault(heading, []).append(_segment(review, row))
    for points in panels.values():
        if more := points[_MOST_SEGMENTS:]:
            points[_MOST_SEGMENTS:] = [Point("", f'{len(more)} more under "The evidence".')]
    return panels or {own: [Point("No part of the data is clearly worse than the rest.")]}


def _gate(review: Review, row: Record, several: bool) -> Point:
    measure, status = review.measure(row["measure"]), row["status"]
    keys = "value", "limit", "low", "high", "baseline_value"
    value, limit, low, high, base = review.write(measure, *(row[key] for key in keys))
    at_most = "<" in row["requirement"]
    text = capitalised(review.phrase(measure))
    if several:
        text = f"{row['model']}: {text}"
    detail, baseline = f"It is {value}", row["baseline"]
    if row["group"] is None or baseline is None:
        text += f" must be at {'most' if at_most else 'least'} {limit}"
        if baseline is not None:
            text += f", {'as' if base == limit else f'a limit set from {base}'} for {baseline}"
    else:
        text += f" must keep to a limit set from that of {baseline},"
        value += f" against {base}, with a limit of {limit}"
    if row["group"] is not None:
        text += " in every group"
        passed = f"Groups that pass: {row['groups_passed']:,} of {row['groups']:,}"
        detail = f"{passed}. For {group_name(row['group'], review.assessment)} it is {value}"
    if status == "undecided":
        detail += f". {doubt(row, low, high)}"
    else:
        bound = f"at most {high}" if at_most == (status == "passes") else f"at least {low}"
        detail += f". Allowing for chance, it is {bound}."
    tone = "" if status == "passes" and row["model"] in review.collapsed else _TONES[status]
    return Point(f"{text}.", detail, status.capitalize(), tone)


def _segment(review: Review, row: Record) -> Point:
    measure, paired = review.measure(row["measure"]), "versus" in row
    against = row["baseline_value"] if paired else row["overall"]
    value, other = review.write(measure, row["value"] + (against if paired else 0), against)
    shares = f"{write_share(row['share_of_rows'])} of the rows"
    if row["share_of"] and not paired:
        shares += f", and {write_share(row['share_of_risk'])} of {row['share_of']}"
    phrase = review.phrase(measure).replace("the overall ", "the ")
    where = f"for {row['versus']}" if paired else "overall"
    detail = f"{shares}. Among them, {phrase} is {value}, against {other} {where}."
    return Point(row["description"], detail)
