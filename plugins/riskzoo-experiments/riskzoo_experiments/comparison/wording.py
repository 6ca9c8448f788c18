"""The names and numbers of a comparison, as they are written."""

from riskzoo_assessment import verdict_of, write_number
from riskzoo_core import registry
from riskzoo_experiments.comparison.evaluation import Evaluation
from riskzoo_experiments.comparison.goal import BALANCED, MEAN
from riskzoo_experiments.comparison.scored import ScoredModel

_REFERENCES = {"constant": "the best constant", "base": "your existing model"}
_BASELINES = {MEAN: "mean loss", BALANCED: "equal group weights"}
_MANY_TIMES = 2


def number(value: float | None) -> str:
    """Write three significant digits, which is all that a ranking needs."""
    return write_number(value or (None if value is None else 0.0), 3)


def trained_for(result: Evaluation, model: ScoredModel) -> str:
    """Say what a model was trained for: in the risk's own words, if they tell it from the rest."""
    if (candidate := model.candidate) is None:
        return ""
    others = {each.candidate for each in result.models if each.candidate}
    alike = {each.spec for each in others if each.description == candidate.description}
    words = candidate.description if len(alike) == 1 else candidate.spec
    words = _BASELINES.get(candidate.spec, words)
    words += candidate.suffix
    changes = {
        f"{model.strength:.0%} blend": model.strength < 1,
        "recentered": model.label.startswith("recentered "),
        "threshold": model.has_tuned_threshold,
    }
    return ", ".join([words, *(change for change, made in changes.items() if made)])


def title(result: Evaluation, model: ScoredModel) -> str:
    """Name a model in a legend or a heading, as in ``boosted: worst 10%, 25% blend``."""
    if not model.runs:
        return {"constant": "best constant", "base": "existing model"}[model.name]
    return f"{model.learner.name}: {trained_for(result, model)}"


def in_words(result: Evaluation, model: ScoredModel) -> str:
    """Name a model within a sentence."""
    if not model.runs:
        return _REFERENCES[model.name]
    if model.label == MEAN:
        return f"the ordinary {model.learner.name} model"
    return f'the {model.learner.name} model trained for "{trained_for(result, model)}"'


def goal_in_words(result: Evaluation) -> str:
    """Name the goal, with what its parameters mean, which way is better, and its limit."""
    goal = result.goal
    name = goal.phrase
    name += ", with each class as a group" * goal.by_class
    direction = f"{'raise' if goal.measure.higher_is_better else 'lower'} {name}"
    direction = (
        direction if goal.measure.ideal is None else f"bring {name} close to {goal.measure.ideal:g}"
    )
    limit = "" if goal.limit is None else f", for at most {100 * goal.limit:g}% more mean loss"
    threshold = "" if goal.threshold is None else f", at a threshold of {goal.threshold:g}"
    return direction + threshold + limit


def loss_in_words(result: Evaluation) -> str:
    """Name the loss of one row."""
    loss = result.winner.predictor.loss
    return getattr(registry.as_loss(loss), "description", None) or registry.spec_of(loss)


def change(result: Evaluation, model: str, metric: str, baseline: str) -> tuple[str, str, str]:
    """Write a paired difference and its bounds: for a risk, as a share of the baseline's.

    A missing bound is empty. A value that is many times the baseline's is written as that multiple.
    """
    difference = result.on_test(model, metric, baseline)
    level = result.on_test(baseline, metric)["value"]

    def written(value: float | None) -> str:
        if value is None:
            return ""
        if metric == result.goal.name and not result.goal.measure.is_risk:
            return f"{value:+.3f}"
        if level is None or level <= 0:
            return f"{value:+.2g}"
        share = value / level
        if (difference["value"] or 0) >= (_MANY_TIMES - 1) * level:
            return f"{float(f'{max(share + 1, 0):.2g}'):,.10g} times"
        if share < min(-1, (difference["value"] or 0) / level):
            # A bound below a loss of zero says nothing.
            return ""
        # A bound that just excludes zero decides the verdict, so it must not round to zero.
        if 1e-5 <= abs(share) < 5e-4 and verdict_of(difference):
            return f"{100 * share:+.1g}%"
        return f"{share:+.{int(abs(share) < 0.1 or -1 < share < -0.99)}%}"

    return written(difference["value"]), written(difference["low"]), written(difference["high"])


def unsigned(written: str) -> str:
    """Say a change without a sign.

    >>> unsigned("-30%"), unsigned("+0.012"), unsigned("22 times")
    ('30% lower', '0.012 higher', '22 times as high')
    """
    if not written or written.endswith("times"):
        return f"{written} as high" if written else "undefined"
    if not written.strip("+-0."):
        return "the same"
    return f"{written[1:]} {'lower' if written[0] == '-' else 'higher'}"


def interval_in_words(low: str, high: str, confidence: float) -> str:
    """Give the bounds of a change in brackets, or nothing if it has none.

    >>> interval_in_words("-35%", "-25%", 0.95), interval_in_words("", "-3%", 0.9)
    (' (95% interval: 25% to 35% lower)', ' (90% interval: at least 3% lower)')
    """
    if not (low or high):
        return ""
    if not (low and high):
        away_from_zero = high.startswith("-") or (low and not low.startswith("-"))
        end, open_side = unsigned(low or high), "above" if low else "below"
        ends = f"at least {end}" if away_from_zero else f"open {open_side}, and ending at {end}"
    elif low[0] == high[0] and low[0] in "+-" and unsigned(low) != unsigned(high):
        near, far = (high, low) if low[0] == "-" else (low, high)
        ends = f"{near[1:]} to {unsigned(far)}"
    else:
        ends = f"{unsigned(low)} to {unsigned(high)}"
    return f" ({100 * confidence:g}% interval: {ends})"
