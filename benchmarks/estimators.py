"""The scikit-learn estimators against scikit-learn's own, and against the bare solver."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.harness import Case
from benchmarks.solvers import CVAR, rows, solve
from riskzoo_integrations.sklearn import RiskClassifier, RiskRegressor

L2 = 1e-3


def cases() -> Iterator[Case]:
    for n in (500, 20_000, 200_000):
        peers = (
            ("squared", RiskRegressor, Ridge(alpha=n * L2 / 2)),
            ("logistic", RiskClassifier, LogisticRegression(C=1 / (n * L2), tol=1e-8)),
        )
        for loss, estimator, peer in peers:
            x, y = rows(loss, n)
            name, size = estimator.__name__, f"{n:,} rows, 20 features"
            # The bare problem penalises two logits, each of half the estimator's coefficients.
            bare = partial(solve, x, y, l2=L2 if loss == "squared" else 2 * L2)
            ours = partial(estimator(CVAR, l2=L2).fit, x, y)
            yield Case(f"{name}.fit, {CVAR}", size, ours, "newton alone", bare, target=0.8)
            ours, theirs = partial(estimator(l2=L2).fit, x, y), partial(peer.fit, x, y)
            yield Case(f"{name}.fit, mean", size, ours, type(peer).__name__, theirs)
    for classes, columns in ((3, 20), (10, 20), (50, 20), (2, 200)):
        for kind, shared in (("independent", 0), ("correlated", 1)):
            x, y = several_classes(classes, columns, shared)
            ours = partial(RiskClassifier(l2=1 / len(y)).fit, x, y)
            size = f"{len(y):,} rows, {columns} {kind} features, {classes} classes"
            theirs = partial(LogisticRegression().fit, x, y)
            yield Case("RiskClassifier.fit, mean", size, ours, "LogisticRegression", theirs)


def several_classes(classes, columns, shared, n=20_000):
    """Return features with so much of a common factor, and classes that overlap."""
    random = np.random.default_rng(0)
    x = random.normal(size=(n, columns)) + shared * random.normal(size=(n, 1))
    logits = x @ random.normal(size=(columns, classes)) / 3 * np.sqrt(20 / columns)
    return x, (logits + random.gumbel(size=logits.shape)).argmax(1)
