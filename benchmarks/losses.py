"""Linear models for counts, amounts and quantiles, against scikit-learn and statsmodels."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.linear_model import QuantileRegressor, TweedieRegressor

from benchmarks.harness import Case
from riskzoo_integrations.sklearn import RiskRegressor


def cases() -> Iterator[Case]:
    for n in (500, 100_000):
        random = np.random.default_rng(0)
        x, years = random.normal(size=(n, 20)), random.uniform(0.1, 1, n)
        claims = random.poisson(years * np.exp(x[:, :5].sum(1) / 4 - 1))
        size, amounts = f"{n:,} rows, 20 features", random.gamma(2 * claims, 500)
        for loss, power, y in (("poisson", 1, claims), ("tweedie", 1.5, amounts)):
            job, ours = f"RiskRegressor.fit, {loss}", RiskRegressor(loss=loss)
            fit = partial(ours.fit, x, y, exposure=years)
            peer = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-8)
            theirs = partial(peer.fit, x, y / years, years ** (2 - power))
            yield Case(job, size, fit, "TweedieRegressor", theirs)
            if find_spec("statsmodels"):
                yield Case(job, size, fit, "statsmodels GLM", partial(glm, x, y, years, power))
        y = x.sum(1) + np.exp(x[:, 0] / 2) * random.standard_t(3, n)
        job, fit = (
            "RiskRegressor.fit, pinball",
            partial(RiskRegressor(loss="pinball:q=0.9").fit, x, y),
        )
        if n < 10_000:
            theirs = partial(QuantileRegressor(quantile=0.9, alpha=0).fit, x, y)
            yield Case(job, size, fit, "QuantileRegressor", theirs)
        if find_spec("statsmodels"):
            yield Case(job, size, fit, "statsmodels QuantReg", partial(quantile_regression, x, y))


def glm(x, y, exposure, power):
    import statsmodels.api as sm

    family = sm.families.Poisson() if power == 1 else sm.families.Tweedie(var_power=power)
    return sm.GLM(y, sm.add_constant(x), family, exposure=exposure).fit()


def quantile_regression(x, y):
    import statsmodels.api as sm

    return sm.QuantReg(y, sm.add_constant(x)).fit(q=0.9)
