"""The risks from their definitions, in 60 digits, sharing no code with the product.

An oracle takes losses and weights and returns a function that equals the risk near them, to first
order. Gradients are its finite differences, which so many digits make exact.
"""

import mpmath
import numpy as np

from riskzoo_core.specs import parse_spec

mp = mpmath.mp.clone()
mp.dps = 60
STEP = mp.mpf("1e-30")


def average(values, weights):
    return mp.fdot(values, weights) / mp.fsum(weights)


def bisect(function, low, high):
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if function(middle) < 0 else (low, middle)
    return low


def by_rank(cumulative):
    def risk(losses, weights):
        total, below, value = mp.fsum(weights), 0, 0
        for loss, weight in sorted(zip(losses, weights, strict=True)):
            value += loss * (cumulative((below + weight) / total) - cumulative(below / total))
            below += weight
        return value

    return risk


def between(low, high):
    return by_rank(lambda u: min(max(u - low, 0), high - low) / (high - low))


def quantile(level):
    return by_rank(lambda u: int(u > 0 and u >= level))


def trimmed(alpha):
    if alpha == 0.5:
        lower, upper = quantile(0.5 - STEP), quantile(0.5 + STEP)
        return lambda x, w: (lower(x, w) + upper(x, w)) / 2
    return between(alpha, 1 - alpha)


def human_aligned(a, b):
    scale = (3 - 3 * b) / (a * a - a + 1)
    return by_rank(lambda u: scale * (u**3 - (a + 1) * u**2 + a * u) + u)


def spectral(spectrum):
    m = len(spectrum)
    return by_rank(
        lambda u: average([min(max(u * m - i, 0), 1) for i in range(m)], spectrum),
    )


def entropic(t):
    return lambda x, w: mp.log(average([mp.exp(t * v) for v in x], w)) / t


def mean_plus(c, spread, root):
    def risk(x, w):
        mean = average(x, w)
        return mean + c * average([spread(v - mean) ** 2 for v in x], w) ** root

    return risk


def saturated(x, w, alpha):
    return average([int(v == max(x)) for v in x], w) >= alpha - STEP


def evar(x, w, alpha):
    if saturated(x, w, alpha):
        return lambda x, w: max(x)

    def excess_divergence(log_t):
        t = mp.exp(log_t)
        tilted = [m * mp.exp(t * v) for v, m in zip(x, w, strict=True)]
        return t * (average(x, tilted) - entropic(t)(x, w)) + mp.log(alpha)

    t = mp.exp(bisect(excess_divergence, mp.mpf(-30), mp.mpf(30)))
    return lambda x, w: entropic(t)(x, w) - mp.log(alpha) / t


def cressie_read(x, w, k, alpha=None, rho=None):
    power = k / (k - 1)
    c = alpha ** (-1 / power) if rho is None else (1 + k * (k - 1) * rho) ** (1 / k)
    if saturated(x, w, c**-power):
        return lambda x, w: max(x)

    def moment(x, w, eta, order):
        return average([max(v - eta, 0) ** order for v in x], w)

    eta = bisect(
        lambda eta: 1 - c * moment(x, w, eta, power - 1) / moment(x, w, eta, power) ** (1 / k),
        min(x) - (max(x) - min(x)) / (c - 1),
        max(x),
    )
    return lambda x, w: eta + c * moment(x, w, eta, power) ** (1 / power)


def smooth_cvar(x, w, alpha, temperature):
    eta = bisect(
        lambda eta: alpha - average([mp.sigmoid((v - eta) / temperature) for v in x], w),
        min(x) - 50 * temperature,
        max(x) + 50 * temperature,
    )
    return lambda x, w: (
        eta
        + temperature / alpha * average([mp.log1p(mp.exp((v - eta) / temperature)) for v in x], w)
    )


CLOSED_FORMS = {
    "mean": lambda: average,
    "cvar": lambda alpha: between(1 - alpha, 1),
    "inverted_cvar": lambda alpha: between(0, alpha),
    "trimmed": trimmed,
    "value_at_risk": lambda alpha: quantile(1 - alpha - STEP),
    "human_aligned": human_aligned,
    "spectral": spectral,
    "doro": lambda alpha, epsilon: between((1 - alpha) * (1 - epsilon), 1 - epsilon),
    "extremile": lambda r: by_rank(lambda u: u**r),
    "exponential_spectral": lambda gamma: by_rank(lambda u: mp.expm1(gamma * u) / mp.expm1(gamma)),
    "entropic": entropic,
    "mean_variance": lambda c: mean_plus(c, abs, 1),
    "mean_semideviation": lambda c: mean_plus(c, lambda d: max(d, 0), 0.5),
}
DUALS = {"evar": evar, "cressie_read": cressie_read, "smooth_cvar": smooth_cvar}


def _near(spec, losses, weights):
    name, texts = parse_spec(spec)
    values = {
        key: [mp.mpf(item) for item in text] if isinstance(text, list) else mp.mpf(text)
        for key, text in texts.items()
    }
    x, w = ([mp.mpf(float(v)) for v in array] for array in (losses, weights))
    return (DUALS[name](x, w, **values) if name in DUALS else CLOSED_FORMS[name](**values)), x, w


def exact(spec, losses, weights):
    """Return the value and the gradient. Tied losses move together and share what that adds."""
    kept = weights > 0
    risk, x, w = _near(spec, losses[kept], weights[kept])
    value, gradient = risk(x, w), np.zeros(len(losses))
    for loss in set(x):
        tied = kept & (losses == float(loss))
        slope = (risk([v + STEP * (v == loss) for v in x], w) - value) / STEP
        gradient[tied] = float(slope) * weights[tied] / weights[tied].sum()
    return float(value), gradient


def gradient_in_weights(spec, losses, weights):
    risk, x, w = _near(spec, losses, weights)
    moved = ([m + STEP * (i == j) for j, m in enumerate(w)] for i in range(len(w)))
    return np.array([float((risk(x, other) - risk(x, w)) / STEP) for other in moved])
