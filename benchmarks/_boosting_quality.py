"""What ``compare`` saves, against LightGBM and CatBoost, on test rows that chose nothing.

``python -m benchmarks._boosting_quality [PART [TABLE]...]``, where a part is tail, groups, noise,
base, losses or small. CatBoost's predictions are kept in the temporary folder, as it is slow.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import gettempdir

import joblib
import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import datasets, metrics

from benchmarks._real_tables import (
    CLASSES,
    NUMBERS,
    catboost_inputs,
    divided,
    fit_catboost,
    load,
    read,
)
from riskzoo_core import registry
from riskzoo_experiments import compare
from riskzoo_experiments.comparison.goal import MIN_GROUP_SIZE

WITHOUT_WORST, TRIMMED = "inverted_cvar:alpha=0.95", "trimmed:alpha=0.1"
TAIL, WORST = "cvar:alpha=0.1", "worst_group_accuracy"
# On a busy machine, LightGBM's threads mostly wait for one another.
PEER = {"verbose": -1, "n_jobs": 1}


def show(*cells) -> None:
    print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|")
    sys.stdout.flush()


def header(*cells) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))


def predictions(model, table, **keywords):
    model.fit(table.features(table.train), table.train[table.target], **keywords)
    return model.predict(table.features(table.test))


def catboost_predictions(table):
    path = Path(gettempdir(), f"riskzoo-catboost-{joblib.hash(table.train.to_csv())}.npy")
    if not path.exists():
        np.save(path, fit_catboost(table).predict(catboost_inputs(table, table.test)))
    return np.load(path)


def tail_and_mean(predicted, table):
    losses = np.sort((predicted - table.test[table.target].to_numpy()) ** 2)[::-1]
    weights = np.clip(len(losses) / 10 - np.arange(len(losses)), 0, 1)
    return np.array([np.average(losses, weights=weights), losses.mean()])


def tail(names) -> None:
    """Test CVaR 0.1 / mean of the squared error, as shares of default LightGBM's."""
    header(
        "Table", "CatBoost", "Linear, mean", "Boosted, mean", "Default winner",
        "With `--goal`", "Gain from trees", "Gain from the risk",
    )  # fmt: skip
    rows = []
    for name in names or NUMBERS:
        table = load(name)
        unit = tail_and_mean(predictions(LGBMRegressor(**PEER), table), table)
        default, named = (compare(table.dataset(), goal) for goal in (None, TAIL))
        ours = {each.name: each for each in default.models}
        shown = ours["mean"], ours["boosted mean"], default.winner, named.winner, default.mean
        found = [catboost_predictions(table), *(each.test_outcomes().predictions for each in shown)]
        rows.append([tail_and_mean(each, table) / unit for each in found])
        show_shares(name, rows[-1])
    show_shares("geometric mean", np.exp(np.log(rows).mean(0)))


def show_shares(name, shares) -> None:
    _, linear, boosted, winner, _, mean = (each[0] for each in shares)
    gains = (f"{1 - after / before:.1%}" for before, after in [(linear, boosted), (mean, winner)])
    show(name, *("{:.3f} / {:.3f}".format(*each) for each in shares[:-1]), *gains)


def worst_accuracy(predicted, rows, table) -> float:
    """Leave out the groups that ``compare`` leaves out."""
    keys = [table.group, table.target]
    sizes = table.train.groupby(keys, observed=True).size()
    accuracies = (rows[table.target] == predicted).groupby([rows[k] for k in keys], observed=True)
    return float(accuracies.mean().reindex(sizes.index[sizes >= MIN_GROUP_SIZE]).min())


def reweighted_lightgbm(table):
    """Weigh the groups alike, tune size and rounds on a fifth of the rows, and fit again on all."""

    def fitted(rows, leaves, rounds):
        sizes = rows.groupby([table.group, table.target], observed=True)[table.target]
        weights = 1 / sizes.transform("size").clip(lower=MIN_GROUP_SIZE)
        model = LGBMClassifier(num_leaves=leaves, n_estimators=rounds, **PEER)
        return model.fit(table.features(rows), rows[table.target], weights / weights.mean())

    held = np.arange(len(table.train)) % 5 == 0
    check, scores = table.train[held], {}
    for leaves in (4, 8, 31):
        model = fitted(table.train[~held], leaves, 400)
        for rounds in (10, 25, 50, 100, 200, 400):
            predicted = model.predict(table.features(check), num_iteration=rounds)
            scores[leaves, rounds] = worst_accuracy(predicted, check, table)
    return fitted(table.train, *max(scores, key=scores.get)).predict(table.features(table.test))


def groups(names) -> None:
    """The lowest test accuracy of any group and class."""
    header(
        "Table", "Groups", "LightGBM", "Reweighted and tuned", "Boosted, mean", "Default winner",
        "With `--goal`",
    )  # fmt: skip
    for name in names or CLASSES:
        table = load(name)
        default, named = (compare(table.dataset(by_group=True), goal) for goal in (None, WORST))
        mean = next(each for each in default.models if each.name == "boosted mean")
        found = [predictions(LGBMClassifier(**PEER), table), reweighted_lightgbm(table)]
        found += [
            s.test_outcomes().predictions.astype(int) for s in (mean, default.winner, named.winner)
        ]
        show(name, table.group, *(worst_accuracy(each, table.test, table) for each in found))


def noise(names) -> None:
    """Clean test error after 5% of the training targets are spoiled, or 20% of the labels."""
    header("Table", "Goal", "Error", "LightGBM's best objective", "LightGBM", "Winner", "Ratio")
    for name in names or ("california", "wages", "flights", "rand", *CLASSES):
        table, rng = load(name), np.random.default_rng(0)
        given, truth = table.train[table.target], table.test[table.target].to_numpy()
        if name in CLASSES:
            goals, unit = [None], "share wrong"
            spoiled = given.mask(rng.random(len(given)) < 0.2, 1 - given)
            peers = {each: LGBMClassifier(objective=each, **PEER) for each in ["binary"]}
        else:
            goals, unit = [WITHOUT_WORST, TRIMMED], "squared"
            spoiled = given + (rng.random(len(given)) < 0.05) * 10 * given.std()
            # Huber's and the fair objective expect errors of about 1, so they get both scales.
            peers = {
                f"{each}{', standardised' * (scale != 1)}": Scaled(each, scale)
                for each, scale in product(["l2", "l1", "huber", "fair"], [1, float(given.std())])
            }
        table = replace(table, train=table.train.assign(**{table.target: spoiled}))
        errors = {key: np.mean((predictions(m, table) - truth) ** 2) for key, m in peers.items()}
        best, least = min(errors.items(), key=lambda each: each[1])
        for goal in goals:
            ours = compare(table.dataset(), goal).winner.test_outcomes().predictions.astype(float)
            error = np.mean((ours - truth) ** 2)
            show(name, goal or "default", unit, best, f"{least:.4g}", f"{error:.4g}", error / least)


class Scaled:
    """LightGBM under one of its objectives, on the target divided by a scale."""

    def __init__(self, objective: str, scale: float) -> None:
        self.model, self.scale = LGBMRegressor(objective=objective, **PEER), scale

    def fit(self, features, targets) -> None:
        self.model.fit(features, targets / self.scale)

    def predict(self, features):
        return self.model.predict(features) * self.scale


def base(_) -> None:
    """Worst-group accuracy on ACS, starting from the model that comes with it."""
    header("Goal", "Existing model", "Winner", "Difference, 95% interval", "Mean loss")
    for goal in (None, WORST):
        result = compare(load("acs").dataset(by_group=True, with_base=True), goal)
        names = "base", result.winner.name
        gain = result.on_test(names[1], WORST, "base")
        show(
            "named" if goal else "default",
            *(result.on_test(each, WORST)["value"] for each in names),
            "{value:+.3f} [{low:+.3f}, {high:+.3f}]".format(**gain),
            "{:.3f} to {:.3f}".format(*(result.on_test(each, "mean")["value"] for each in names)),
        )


def losses(names) -> None:
    """The mean test loss under other losses, against LightGBM's objective of the same name."""
    header("Table", "Loss", "LightGBM", "Winner", "Ratio", "Predicted over actual total")
    claims, flights = read("motor-claims").drop(columns="id"), read("nyc-flights")
    counts = divided(claims.drop(columns="amount"), "nclaims", exposure="expo")
    amounts = divided(claims.drop(columns="nclaims"), "amount", exposure="expo")
    later = divided(flights, "arr_delay", is_test=flights.month > 10)
    problems = {
        "claims": (counts, "poisson", {}, metrics.mean_poisson_deviance),
        "amounts": (amounts, "tweedie", {}, partial(metrics.mean_tweedie_deviance, power=1.5)),
        "wages": (load("wages"), "gamma", {}, metrics.mean_gamma_deviance),
        "california": (
            load("california"), "pinball:q=0.9", {"objective": "quantile", "alpha": 0.9},
            partial(metrics.mean_pinball_loss, alpha=0.9),
        ),
        "flights": (later, "squared", {"objective": "l2"}, metrics.mean_squared_error),
    }  # fmt: skip
    for name in names or problems:
        table, loss, options, score = problems[name]
        train, test = table.train, table.test
        sizes, exposure = (
            rows[table.exposure] if table.exposure else None for rows in (train, test)
        )
        peer = LGBMRegressor(**PEER, **{"objective": loss} | options)
        peer.fit(
            table.features(train), train[table.target] / (1 if sizes is None else sizes), sizes
        )
        found = peer.predict(table.features(test)) * (1 if exposure is None else exposure)
        data = table.dataset(task="regression")
        if table is later:
            data = registry.get(
                "table", path=flights, target="arr_delay", split_by="month", test_from="11"
            )
        ours = (
            compare(data, "mean" if table is later else None, loss=loss)
            .winner.test_outcomes()
            .predictions
        )
        theirs, own = (score(test[table.target], each) for each in (found, ours))
        bias = ours.sum() / test[table.target].sum()
        show(name, loss, f"{theirs:.5g}", f"{own:.5g}", own / theirs, bias)


def small(names) -> None:
    """The default winner's mean test loss on scikit-learn's tables, over five test folds."""
    header("Table", "LightGBM", "Linear, mean", "Boosted, mean", "Default winner")
    for name in names or ("diabetes", "breast_cancer", "wine", "digits"):
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.sample(
            frac=1, random_state=0
        )
        task, found = "regression" if name == "diabetes" else "classification", []
        for fold in range(5):
            table = divided(frame, "target", is_test=np.arange(len(frame)) % 5 == fold)
            result, truth = compare(table.dataset(task=task)), table.test.target
            if task == "regression":
                peer = metrics.mean_squared_error(truth, predictions(LGBMRegressor(**PEER), table))
            else:
                predictions(model := LGBMClassifier(**PEER), table)
                peer = metrics.log_loss(truth, model.predict_proba(table.features(table.test)))
            shown = "mean", "boosted mean", result.winner.name
            found.append([peer, *(result.on_test(each, "mean")["value"] for each in shown)])
        show(name, *(f"{each:.4g}" for each in np.mean(found, 0)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tail, groups, noise, base, losses, small)}
    for chosen in sys.argv[1:2] or parts:
        parts[chosen](sys.argv[2:])
