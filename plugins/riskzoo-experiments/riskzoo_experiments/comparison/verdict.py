"""Saying in plain words what a comparison found."""

from __future__ import annotations

from collections.abc import Iterator

from riskzoo_assessment import Record, in_units, reason_of, verdict_of
from riskzoo_experiments.comparison.consequences import cautions, costs
from riskzoo_experiments.comparison.findings import Findings
from riskzoo_experiments.comparison.goal import BALANCED, MEAN
from riskzoo_experiments.comparison.standing import Standing
from riskzoo_experiments.comparison.wording import (
    change,
    in_words,
    interval_in_words,
    number,
    spoken,
    trained_for,
)


def verdict(findings: Findings) -> list[list[str]]:
    """Give the conclusion as paragraphs of sentences. The first is the headline."""
    winner, mean, existing = findings.winner, findings.mean, findings.existing
    rivals = [each for each in (mean, *findings.references) if each is not winner]
    rivals.sort(key=lambda each: (each is not existing, findings.aim.score(each.tested())))
    unbeaten = [each for each in rivals if not _beats(findings, each)]
    others = [each for each in findings.baselines if each.label == MEAN and each is not mean]
    if winner is not mean:
        others += [each for each in findings.baselines if each.label == BALANCED][:1]
    # The constant is worth a sentence only where it is a contender.
    shown = [each for each in (*rivals, *others) if each is not winner]
    shown = [each for each in shown if each.name != "constant" or each in unbeaten] or rivals
    paragraphs = [
        [_headline(findings, unbeaten)],
        [*_evidence(findings, shown[0]), *(_against(findings, each) for each in shown[1:])],
        [*_other_training(findings)],
        [*costs(findings)],
        [*cautions(findings), *_better_on_test(findings, bool(unbeaten))],
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _headline(findings: Findings, unbeaten: list[Standing]) -> str:
    winner, existing = in_words(findings, findings.winner), findings.existing
    if existing and existing in unbeaten:
        return "Keep your existing model: the test rows confirm no gain over it."
    if constant := next((each for each in unbeaten if not each.runs), None):
        doubt = "is not clearly better than giving every row the same prediction"
        limit = findings.aim.limit
        if limit is not None and constant.mean_loss > (1 + limit) * findings.mean.mean_loss:
            return f"The winner keeps to the limit, but on the goal alone it {doubt}."
        return f"The winner {doubt}."
    if existing:
        return f"Your existing model can be improved: correct it with {winner}."
    if findings.winner.label == MEAN:
        return f"Use {winner}."
    if unbeaten:
        return f"The test rows do not confirm that {winner} beats ordinary training."
    return f"Use {winner}: it beats ordinary training."


def _difference(findings: Findings, model: Standing, baseline: Standing) -> Record:
    return findings.on_test(model.name, findings.aim.name, baseline.name)


def _seeds_won(findings: Findings, baseline: Standing) -> int:
    score, winner = findings.aim.score, findings.winner
    repeats = range(len(winner.runs))
    return sum(score(winner.tested(each)) < score(baseline.tested(each)) for each in repeats)


def _beats(findings: Findings, baseline: Standing) -> bool:
    """The interval covers the luck of the test rows, and the seeds that of training."""
    if _seeds_won(findings, baseline) < len(findings.winner.runs):
        return False
    clear = verdict_of(_difference(findings, findings.winner, baseline)) == "better"
    return clear or _held_out_rows_settle(findings, baseline)


def _held_out_rows_settle(findings: Findings, baseline: Standing) -> bool:
    """The constant played no part in the choice, so these rows may judge if the others cannot."""
    if baseline.name != "constant":
        return False
    ours, theirs = (findings.aim.score(each.tested()) for each in (findings.winner, baseline))
    # A few test rows can leave even a manifold lead within the interval.
    too_few = reason_of(_difference(findings, findings.winner, baseline)) or 0 <= 2 * ours < theirs
    return bool(too_few and findings.winner.is_ahead_of(baseline))


def _change(findings: Findings, model: Standing, baseline: Standing) -> str:
    value, low, high = change(findings, model.name, findings.aim.name, baseline.name)
    return spoken(value) + interval_in_words(low, high, findings.confidence)


def _evidence(findings: Findings, rival: Standing) -> Iterator[str]:
    """Set the winner against the baseline that matters most."""
    winner, seeds = findings.winner, len(findings.winner.runs)
    before, after = (findings.on_test(each.name, findings.aim.name) for each in (rival, winner))
    yield (
        f"On {len(winner.tested().losses):,} test rows, {findings.aim.phrase} is "
        f"{number(after['value'])}, against {number(before['value'])} for "
        f"{in_words(findings, rival)}. That is {_change(findings, winner, rival)}."
    )
    yield from in_units(
        findings.aim.measure, winner.run.outcomes["test"], after["value"], before["value"]
    )
    if seeds > 1:
        yield f"It is better under {_seeds_won(findings, rival)} of {seeds} seeds."
    difference = _difference(findings, winner, rival)
    outcome, reason = verdict_of(difference), reason_of(difference)
    if outcome == "worse":
        yield "So it is clearly worse."
    elif not _beats(findings, rival):
        settle = f"The test rows cannot settle it: {reason and reason.rstrip('.')}."
        yield settle if reason else "The difference could be chance."
    elif not outcome:
        yield "The test rows are too few to confirm that, but the held-out training rows do."
    if rival.name == "constant" and findings.aim.name != MEAN and not _beats(findings, rival):
        ours, theirs = (findings.on_test(each.name, MEAN)["value"] for each in (winner, rival))
        yield f"Its mean loss is {number(ours)}, and the constant's {number(theirs)}."


def _against(findings: Findings, baseline: Standing) -> str:
    outcome = "beats" if _beats(findings, baseline) else "does not clearly beat"
    if verdict_of(_difference(findings, findings.winner, baseline)) == "worse":
        outcome = "is clearly worse than"
    difference = _change(findings, findings.winner, baseline)
    return f"It {outcome} {in_words(findings, baseline)}: {difference}."


def _other_training(findings: Findings) -> Iterator[str]:
    """Say what became of the risks and optimizers that lost, and where one helps another family."""
    winner = findings.winner
    own = [s.candidate for s in findings.standings if s.family is winner.family and s.candidate]
    if winner.label == MEAN and findings.unlimited is winner and len(own) > 1:
        yield f"No other way of training the {winner.family.name} model was clearly better."
    named = {s.candidate.optimizer: 0 for s in findings.standings if s.candidate}
    baseline = winner.candidate and winner.candidate.name in (MEAN, BALANCED)
    if baseline and any(named):
        yield (
            f"The winner was not trained by {' or '.join(filter(None, named))}: it is a baseline, "
            f"trained by {winner.run.training['optimizer'].rpartition('/')[2]}."
        )
    for mean in findings.baselines:
        if mean.label == MEAN and mean.family is not winner.family:
            best = next(s for s in findings.standings if s.family is mean.family)
            if not best.collapsed and best is not mean and _is_better(findings, best, mean):
                yield (
                    f"If you need a {mean.family.name} model, train it for "
                    f'"{trained_for(findings, best)}": {findings.aim.phrase} is then '
                    f"{_change(findings, best, mean)}."
                )


def _is_better(findings: Findings, model: Standing, baseline: Standing) -> bool:
    return verdict_of(_difference(findings, model, baseline)) == "better"


def _better_on_test(findings: Findings, doubtful: bool) -> Iterator[str]:
    winner, mean = findings.winner, findings.mean
    if (winner is mean or doubtful) and findings.unlimited is winner:
        rivals = [s for s in findings.standings[1:] if s is not mean and not s.collapsed]
        ahead = [each for each in rivals if _is_better(findings, each, mean)]
        best = min([winner, *ahead], key=lambda each: findings.aim.score(each.tested()))
        if best is not winner:
            yield (
                f"On the test rows {in_words(findings, best)} does better. They must not make the "
                "choice: if they differ in kind from the training rows, validate on rows like them."
            )
