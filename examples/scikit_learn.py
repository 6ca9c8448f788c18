"""Compare ridge regression with a fit to the worst 10% of errors, by cross-validation."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from riskzoo_integrations.sklearn import RiskRegressor, risk_scorer

random = np.random.default_rng(0)
X = random.normal(size=(2000, 5))
# The first feature counts double for the 5% of rows in which it is largest.
y = X.sum(1) + X[:, 0] * (X[:, 0] > 1.645) + 0.1 * random.normal(size=len(X))

tail = "cvar:alpha=0.1"
scoring = {"mean": risk_scorer("mean"), "tail": risk_scorer(tail)}
search = GridSearchCV(RiskRegressor(tail), {"l2": [0, 0.01, 1]}, scoring=scoring["tail"], cv=3)

print("held-out squared error   mean   worst 10%")
for name, model in {"Ridge": Ridge(), "RiskRegressor": search}.items():
    scores = cross_validate(make_pipeline(StandardScaler(), model), X, y, scoring=scoring, cv=3)
    print(f"{name:22} {-scores['test_mean'].mean():6.3f} {-scores['test_tail'].mean():11.3f}")
