"""A report's first screen: what was judged, the verdict and the key figures."""

from collections.abc import Iterator, Sequence
from datetime import date
from importlib.metadata import version

from riskzoo_assessment.display.layout import verdict_of
from riskzoo_assessment.display.numerals import write_count
from riskzoo_assessment.display.units import loss_of
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, explained, has_interval, reason_of
from riskzoo_assessment.report.page import Point, Summary, Tone
from riskzoo_assessment.report.panels import gate_points, gates_verdict, segment_panels
from riskzoo_assessment.report.review import Review, capitalised
from riskzoo_assessment.statistics.measures import Measure
from riskzoo_assessment.statistics.metrics import MetricMeasure
from riskzoo_functionals import numbered

_MOST_FIGURES = 4
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}


def summarise(review: Review, verdict: Sequence[str] = (), judged: Review | None = None) -> Summary:
    """Sum up a review. The answer of any gates comes first.

    Args:
        verdict: Takes the place of the one that the records give.
        judged: Has the gates and segments, if ``review`` does not.
    """
    judged = judged or review
    panels, gates = segment_panels(judged), judged.assessment.gates()
    sentences = list(verdict)
    tone: Tone = ""
    if not verdict and review.model != review.assessment.baseline:
        sentences, tone = _against_baseline(review)
    if gates:
        answer, gated = gates_verdict(judged, gates)
        tone = "unsure" if (tone, gated) == ("bad", "good") else gated
        sentences.insert(0, answer)
        panels = {"Requirements": gate_points(judged, gates)} | panels
    sentences = sentences or [
        _alone(review),
        "No requirement was set, so it neither passes nor fails.",
    ]
    if review.model in review.collapsed:
        tone = "bad" if tone == "bad" else "unsure"
        sentences.insert(
            0,
            f"{capitalised(judged.name)} has collapsed: it gives nearly every row the same "
            "prediction, or ignores some classes.",
        )
    if review.assessment.split == "train":
        sentences.append("These are its training rows, on which a model flatters itself.")
    figures = dict(_key_figures(review))
    return Summary(sentences, tone, dict(_facts(review)), figures, _key(review), panels)


def _facts(review: Review) -> Iterator[tuple[str, str]]:
    assessment, rows = review.assessment, review.outcomes
    sources = dict.fromkeys(filter(None, (x.about.data for x in assessment.outcomes.values())))
    yield "Data", ", ".join(sources) or "passed from Python"
    count, split = len(rows.losses), assessment.split
    extent = write_count(count, "row" if split in (None, "data") else f"{split} row")
    if rows.clusters is not None:
        extent += f" in {write_count(numbered(rows.clusters).max() + 1, 'cluster')}"
    yield "Judged on", extent if rows.weights is None else f"{extent}, weighted"
    if rows.about.target:
        yield "Target", rows.about.target
    yield ("Score" if rows.higher_is_better else "Loss"), _loss(rows) or "as given"
    yield "Version", f"riskzoo {version('riskzoo-core')}"
    yield "Date", date.today().isoformat()


def _loss(rows: Outcomes) -> str | None:
    if rows.counts_errors:
        return "1 for a wrong label"
    name = (rows.about.loss or "").rpartition("/")[2]
    words = getattr(loss_of(rows), "description", "")
    return f"{words} ({name})" if words and ":" in name else words or name or None


def _record(review: Review, model: str | None, measure: Measure, paired: bool = False) -> Record:
    wanted = model, measure.name, None, paired
    records = review.assessment.records()
    return next(
        r for r in records if (r["model"], r["metric"], r["group"], "versus" in r) == wanted
    )


def _alone(review: Review) -> str:
    if totals := _totals(review):
        return f"The model predicts {totals[0]} of the actual total."
    measure = review.measures[0]
    (value,) = review.write(measure, _record(review, review.model, measure)["value"])
    return f"{capitalised(review.phrase(measure))} is {value}."


def _against_baseline(review: Review) -> tuple[list[str], Tone]:
    name, baseline, count = review.name, review.assessment.baseline, len(review.assessment.outcomes)
    found = [(review.phrase(m), _record(review, review.model, m, True)) for m in review.measures]
    better, worse = (
        " and ".join([phrase for phrase, row in found if verdict_of(row) == side][:2])
        for side in ("better", "worse")
    )
    tone: Tone = ""
    if better and worse:
        text = f"{name} is better than {baseline} by {better}, but worse by {worse}."
        tone = "unsure"
    elif better or worse:
        side = "better" if better else "worse"
        text = f"{name} is clearly {side} than {baseline}, by {better or worse}."
        tone = _TONES[side]
    elif any(has_interval(row) for _, row in found):
        text = f"These rows show no clear difference between {name} and {baseline}."
    else:
        why = explained(reason_of(found[0][1]) or "there are no intervals")
        text = f"These rows cannot rank {name} and {baseline}: {why}."
    best = f"It is the best of the {count - 1} models that were set against {baseline}."
    return [text, best] if count > 2 else [text], tone


def _key_figures(review: Review) -> Iterator[tuple[str, Point]]:
    baseline = review.assessment.baseline
    models = list(dict.fromkeys([review.model, baseline]))
    if totals := _totals(review):
        detail = "".join(f"against {each} for {baseline}" for each in totals[1:])
        yield "Predicted total", Point(f"{totals[0]} of the actual", detail)
    for measure in review.measures[:_MOST_FIGURES]:
        records = [_record(review, model, measure) for model in models]
        label = review.phrase(measure).removeprefix("the ")
        label, first, outcome = label[0].upper() + label[1:], records[0], ""
        if len(models) > 1:
            own, base = review.write(measure, *(row["value"] for row in records))
            detail = f"against {base} for {baseline}"
            outcome = verdict_of(_record(review, review.model, measure, paired=True))
        else:
            own, low, high = review.write(measure, first["value"], first["low"], first["high"])
            detail = _range(first, low, high)
        if outcome == "better" and review.model in review.collapsed:
            outcome = ""
        yield label, Point(review.level(measure, own), detail, outcome, _TONES.get(outcome, ""))


def _range(row: Record, low: str, high: str) -> str:
    if not has_interval(row):
        return ""
    if row["low"] is None:
        return f"at most {high}, allowing for chance"
    if row["high"] is None:
        return f"at least {low}, allowing for chance"
    return f"{low} to {high}, allowing for chance"


def _totals(review: Review) -> list[str]:
    """Write the predicted total as a share of the actual, for this model and any baseline.

    A deviance says nothing by itself, so a model of counts or amounts needs a figure that does.
    """
    rows, assessment = review.outcomes, review.assessment
    if rows.correct is not None or rows.targets is None or review.units():
        return []
    if not rows.targets.min() >= 0 < rows.targets.max() or any(
        m.name == "bias" for m in assessment.metrics
    ):
        return []
    models = map(assessment.of, dict.fromkeys([review.model, assessment.baseline]))
    bias = MetricMeasure.own("bias")
    return [f"{bias.of(each):.1%}" for each in models if each.predictions is not None]


def _key(review: Review) -> str:
    rows, confidence = review.outcomes, review.assessment.confidence
    if units := review.units():
        text = units.meaning(rows.about.target)
    elif rows.higher_is_better:
        text = "A higher score is better, so the worst rows are those with the lowest."
    elif rows.counts_errors:
        text = "An error is a row whose predicted label is wrong."
    else:
        text = "The loss scores how wrong the model is on a row, and lower is better."
        if rows.about.loss:
            text += " It is not in the target's units, so it serves only to compare."
    if confidence:
        text += f" Verdicts and ranges allow for chance, with {100 * confidence:g}% confidence."
    return text
