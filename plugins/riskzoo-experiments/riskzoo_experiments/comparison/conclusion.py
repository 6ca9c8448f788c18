"""Saying in plain words what a comparison found."""

from __future__ import annotations

from collections.abc import Iterator

from riskzoo_assessment import Record, in_units, reason_of, verdict_of
from riskzoo_experiments.comparison.caveats import biased_total, cautions, costs
from riskzoo_experiments.comparison.evaluation import Evaluation
from riskzoo_experiments.comparison.goal import BALANCED, MEAN
from riskzoo_experiments.comparison.scored import ScoredModel
from riskzoo_experiments.comparison.wording import (
    change,
    in_words,
    interval_in_words,
    number,
    trained_for,
    unsigned,
)


def conclusion(result: Evaluation) -> list[list[str]]:
    """Give the conclusion as paragraphs of sentences. The first is the headline."""
    winner, mean, existing = result.winner, result.mean, result.existing
    rivals = [each for each in (mean, *result.references) if each is not winner]
    rivals.sort(key=lambda each: (each is not existing, result.goal.score(each.test_outcomes())))
    unbeaten = [each for each in rivals if not _beats(result, each)]
    # A constant that is over the limit on the mean loss could not be used in the winner's place.
    costly = [each for each in unbeaten if each.name == "constant" and not result.allows(each)]
    unbeaten = [each for each in unbeaten if each not in costly]
    others = [each for each in result.baselines if each.label == MEAN and each is not mean]
    if winner is not mean:
        balanced = [each for each in result.baselines if each.label == BALANCED]
        others += [each for each in balanced[:1] if not result.changed_nothing(each)]
    # The constant is worth a sentence only where it is a contender.
    shown = [each for each in (*rivals, *others) if each is not winner]
    shown = [each for each in shown if each.name != "constant" or each in unbeaten] or rivals
    paragraphs = [
        [_headline(result, unbeaten), *biased_total(result), *_beaten_by_ordinary(result)],
        [*_evidence(result, shown[0]), *(_against(result, each) for each in shown[1:])],
        [*(_costly_constant(result, each) for each in costly if each is not shown[0])],
        [*_other_training(result)],
        [*costs(result)],
        [*cautions(result), *_better_on_test(result, bool(unbeaten))],
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _headline(result: Evaluation, unbeaten: list[ScoredModel]) -> str:
    winner, existing = in_words(result, result.winner), result.existing
    is_ordinary = result.winner.label == MEAN
    if existing and existing in unbeaten:
        return "Keep your existing model: the test rows confirm no gain over it."
    if constant := next((each for each in unbeaten if not each.runs), None):
        worse = _verdict(result, result.winner, constant) == "worse"
        how = "worse" if worse else "not clearly better"
        advice = "" if is_ordinary else " For the ordinary model instead, use --goal mean."
        return f"The winner is {how} than giving every row the same prediction.{advice}"
    if existing:
        return f"Your existing model can be improved: correct it with {winner}."
    if is_ordinary:
        return f"Use {winner}."
    if unbeaten:
        return (
            f"The test rows do not confirm that {winner} beats ordinary training. It is saved "
            "because it did so in validation."
        )
    return f"Use {winner}: it beats ordinary training."


def _beaten_by_ordinary(result: Evaluation) -> Iterator[str]:
    """Name another learner's ordinary model that lost in validation, but wins on the test rows."""
    for each in result.baselines:
        is_other = each.label == MEAN and each not in (result.mean, result.winner)
        if is_other and _verdict(result, result.winner, each) == "worse":
            yield (
                f"On the test rows {in_words(result, each)} is clearly better, though it lost in "
                f"validation. Train it with --model {each.learner.name} --goal mean, and compare "
                "the two on new rows."
            )


def _costly_constant(result: Evaluation, constant: ScoredModel) -> str:
    ours, theirs = (
        [number(result.on_test(each.name, metric)["value"]) for metric in (result.goal.name, MEAN)]
        for each in (result.winner, constant)
    )
    how = "is behind" if _seeds_won(result, constant) == 0 else "does not clearly beat"
    return (
        f"On the goal alone, it {how} one prediction for every row: {ours[0]} "
        f"against {theirs[0]}. But that constant is over the limit on the mean loss, with "
        f"{theirs[1]} against {ours[1]}."
    )


def _difference(result: Evaluation, model: ScoredModel, baseline: ScoredModel) -> Record:
    return result.on_test(model.name, result.goal.name, baseline.name)


def _verdict(result: Evaluation, model: ScoredModel, baseline: ScoredModel) -> str:
    return verdict_of(_difference(result, model, baseline))


def _seeds_won(result: Evaluation, baseline: ScoredModel) -> int:
    score, winner = result.goal.score, result.winner
    repeats = range(len(winner.runs))
    return sum(
        score(winner.test_outcomes(each)) < score(baseline.test_outcomes(each)) for each in repeats
    )


def _beats(result: Evaluation, baseline: ScoredModel) -> bool:
    """The interval covers the luck of the test rows, and the seeds that of training."""
    if _seeds_won(result, baseline) < len(result.winner.runs):
        return False
    clear = _verdict(result, result.winner, baseline) == "better"
    return clear or _held_out_rows_settle(result, baseline)


def _held_out_rows_settle(result: Evaluation, baseline: ScoredModel) -> bool:
    """The constant played no part in the choice, so these rows may decide if the others cannot."""
    if baseline.name != "constant":
        return False
    ours, theirs = (result.goal.score(each.test_outcomes()) for each in (result.winner, baseline))
    # A few test rows can leave even a manifold lead within the interval.
    too_few = reason_of(_difference(result, result.winner, baseline)) or 0 <= 2 * ours < theirs
    return bool(too_few and result.winner.is_clearly_better_than(baseline))


def _change(result: Evaluation, model: ScoredModel, baseline: ScoredModel) -> str:
    value, low, high = change(result, model.name, result.goal.name, baseline.name)
    return unsigned(value) + interval_in_words(low, high, result.confidence)


def _evidence(result: Evaluation, rival: ScoredModel) -> Iterator[str]:
    """Set the winner against the baseline that matters most."""
    winner, seeds = result.winner, len(result.winner.runs)
    before, after = (result.on_test(each.name, result.goal.name) for each in (rival, winner))
    yield (
        f"On {len(winner.test_outcomes().losses):,} test rows, {result.goal.phrase} is "
        f"{number(after['value'])}, against {number(before['value'])} for "
        f"{in_words(result, rival)}. That is {_change(result, winner, rival)}."
    )
    yield from in_units(
        result.goal.measure, winner.run.outcomes["test"], after["value"], before["value"]
    )
    if seeds > 1:
        yield f"It is better under {_seeds_won(result, rival)} of {seeds} seeds."
    difference = _difference(result, winner, rival)
    outcome, reason = verdict_of(difference), reason_of(difference)
    if outcome == "worse":
        yield "So it is clearly worse."
    elif not _beats(result, rival):
        settle = f"The test rows cannot settle it: {reason and reason.rstrip('.')}."
        yield settle if reason else "The difference could be chance."
    elif not outcome:
        yield "The test rows are too few to confirm that, but the validation rows do."
    if rival.name == "constant" and result.goal.name != MEAN and not _beats(result, rival):
        ours, theirs = (result.on_test(each.name, MEAN)["value"] for each in (winner, rival))
        yield f"Its mean loss is {number(ours)}, and the constant's {number(theirs)}."


def _against(result: Evaluation, baseline: ScoredModel) -> str:
    outcome = "beats" if _beats(result, baseline) else "does not clearly beat"
    if _verdict(result, result.winner, baseline) == "worse":
        outcome = "is clearly worse than"
    difference = _change(result, result.winner, baseline)
    return f"It {outcome} {in_words(result, baseline)}: {difference}."


def _other_training(result: Evaluation) -> Iterator[str]:
    """Say what became of the risks and optimizers that lost, and if one helps another learner."""
    winner = result.winner
    own = [s.candidate for s in result.models if s.learner is winner.learner and s.candidate]
    if winner.label == MEAN and result.unlimited is winner and len(own) > 1:
        yield f"No other way of training the {winner.learner.name} model was clearly better."
    named = {s.candidate.optimizer: 0 for s in result.models if s.candidate}
    baseline = winner.candidate and winner.candidate.name in (MEAN, BALANCED)
    if baseline and any(named):
        yield (
            f"The winner was not trained by {' or '.join(filter(None, named))}: it is a baseline, "
            f"trained by {winner.run.training['optimizer'].rpartition('/')[2]}."
        )
    for mean in result.baselines:
        if mean.label == MEAN and mean.learner is not winner.learner:
            best = next(s for s in result.models if s.learner is mean.learner)
            if not best.collapsed and best is not mean and _verdict(result, best, mean) == "better":
                before, after = (result.on_test(x.name, MEAN)["value"] for x in (mean, best))
                cost = f"goes from {number(before)} to {number(after)}"
                over = "" if result.allows(best, mean) else ", which is over the limit"
                yield (
                    f"If you need a {mean.learner.name} model, train it for "
                    f'"{trained_for(result, best)}": {result.goal.phrase} is then '
                    f"{_change(result, best, mean)}"
                    + (
                        "."
                        if result.goal.name == MEAN
                        else f", and the overall mean loss {cost}{over}."
                    )
                )


def _better_on_test(result: Evaluation, doubtful: bool) -> Iterator[str]:
    winner, mean = result.winner, result.mean
    if (winner is mean or doubtful) and result.unlimited is winner:
        rivals = [s for s in result.models[1:] if s is not mean and not s.collapsed]
        ahead = [
            each
            for each in rivals
            if result.allows(each) and _verdict(result, each, mean) == "better"
        ]
        best = min([winner, *ahead], key=lambda each: result.goal.score(each.test_outcomes()))
        if best is not winner:
            yield (
                f"On the test rows {in_words(result, best)} does better. They must not make the "
                "choice: if they differ in kind from the training rows, validate on rows like them."
            )
