"""The risks, against sqwash, skfolio and the formulas that people write in plain torch."""

import math
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks.harness import Case
from riskzoo_core import registry

SIZES = {"256": 256, "4k": 1 << 12, "64k": 1 << 16, "1M": 1 << 20, "16M": 1 << 24}
ALPHA = 0.1
CVAR, TRIMMED, HUMAN = "cvar:alpha=0.1", "trimmed:alpha=0.1", "human_aligned:a=0.4,b=0.3"


def draw(*shape, device="cpu"):
    return torch.empty(shape).exponential_(generator=torch.Generator().manual_seed(0)).to(device)


def top_k(losses):
    return losses.topk(math.ceil(ALPHA * losses.shape[-1])).values.mean(-1)


def sorted_trimmed(losses):
    cut = int(ALPHA * losses.shape[-1])
    return losses.sort().values[..., cut : losses.shape[-1] - cut].mean(-1)


def by_sorting(spec, losses):
    """Sort, and weigh by a spectrum that is computed once, outside the timing."""
    n = losses.shape[-1]
    levels = torch.arange(n + 1, dtype=torch.float64) / n
    spectrum = registry.get(spec).cumulative_spectrum(levels).diff().to(losses)
    return lambda losses: (losses.sort().values * spectrum).sum(-1)


def weighted_cvar(losses, weights):
    ordered, order = losses.sort(descending=True)
    totals = weights.gather(-1, order).cumsum(-1)
    tail = (totals / (ALPHA * totals[..., -1:])).clamp(max=1)
    return (ordered * tail.diff(prepend=torch.zeros_like(tail[..., :1]))).sum(-1)


def entropic(losses, t=0.5):
    return (torch.logsumexp(t * losses, -1) - math.log(losses.shape[-1])) / t


def mean_variance(losses, c=0.5):
    return losses.mean(-1) + c * losses.var(-1, correction=0)


def mean_semideviation(losses):
    mean = losses.mean(-1, keepdim=True)
    return mean.squeeze(-1) + (losses - mean).relu().square().mean(-1).sqrt()


def worst_group(losses, groups):
    counts = groups.bincount()
    sums = losses.new_zeros(len(counts)).index_add(0, groups, losses)
    return (sums / counts)[counts > 0].max()


def by_scipy(objective, low, high):
    """Minimise a dual objective with SciPy's Brent method, then differentiate it there."""
    from scipy.optimize import minimize_scalar

    def risk(losses):
        fixed = losses.detach()
        best = minimize_scalar(lambda x: objective(fixed, x).item(), bounds=(low, high)).x
        return objective(losses, best)

    return risk


def evar_dual(losses, t):
    return entropic(losses, t) - math.log(ALPHA) / t


def cressie_read_dual(losses, eta):
    return eta + ((losses - eta).relu().square().mean() / ALPHA).sqrt()


def smooth_cvar_dual(losses, eta):
    return eta + torch.nn.functional.softplus(losses - eta, beta=10).mean() / ALPHA


def training(spec, size, losses, peer, theirs, target=1.0, **keywords):
    """A forward and a backward pass on each side."""
    leaf, risk = losses.detach().requires_grad_(), registry.get(spec)

    def step(function, **keywords):
        leaf.grad = None
        value = function(leaf, **keywords)
        (value.sum() if value.ndim else value).backward()

    ours, job = partial(step, risk, **keywords), f"{risk.name} forward and backward"
    return Case(job, size, ours, peer, partial(step, theirs), target)


def by_size(device):
    sqwash = None
    if find_spec("sqwash"):
        from sqwash import SuperquantileReducer

        sqwash = SuperquantileReducer(superquantile_tail_fraction=ALPHA)
    on_cpu = device == "cpu"
    for label, n in SIZES.items():
        losses = draw(n, device=device)
        size = f"{label} losses" if on_cpu else f"{label} losses, CUDA"
        if sqwash:
            yield training(CVAR, size, losses, "sqwash", sqwash, 3 if on_cpu else 2)
        if n >= SIZES["64k"]:
            twice = 2 if on_cpu else 1
            yield training(CVAR, size, losses, "torch.topk (inexact)", top_k)
            yield training(TRIMMED, size, losses, "torch.sort", sorted_trimmed, twice)
            yield training(HUMAN, size, losses, "torch.sort", by_sorting(HUMAN, losses), twice)
            yield training("entropic:t=0.5", size, losses, "torch.logsumexp", entropic)
            yield training("mean_variance:c=0.5", size, losses, "torch.var", mean_variance)


def further_risks():
    for label in ("4k", "1M"):
        losses, size = draw(SIZES[label]), f"{label} losses"
        for spec in ("extremile", "exponential_spectral", "spectral"):
            yield training(spec, size, losses, "torch.sort", by_sorting(spec, losses))
        kth = partial(torch.kthvalue, k=math.ceil((1 - ALPHA) * len(losses)))
        yield training("value_at_risk", size, losses, "torch.kthvalue", lambda x, f=kth: f(x)[0])
        yield training("mean_semideviation", size, losses, "plain torch", mean_semideviation)
        for spec, dual, low in [
            ("evar", evar_dual, 0.01),
            ("cressie_read", cressie_read_dual, 0),
            ("smooth_cvar", smooth_cvar_dual, 0),
        ]:
            yield training(spec, size, losses, "SciPy and torch", by_scipy(dual, low, 10))
    for count in (4, 5000):
        groups = torch.randint(count, losses.shape, generator=torch.Generator().manual_seed(0))
        plain, size = partial(worst_group, groups=groups), f"1M losses, {count:,} groups"
        yield training("worst_group", size, losses, "torch.index_add", plain, groups=groups)


def awkward_inputs():
    n = SIZES["1M"] // 4
    usual, weights = draw(n), draw(2 * n)[n:]
    for kind, losses in {
        "heavy ties": usual.round(),
        "95% zeros": (usual > 3).float(),
        "sorted": usual.sort().values,
        "heavy-tailed": usual.exp(),
        "float64": usual.double(),
        "bfloat16": usual.bfloat16(),
    }.items():
        size = f"256k losses, {kind}"
        yield training(CVAR, size, losses, "torch.topk (inexact)", top_k)
        yield training(HUMAN, size, losses, "torch.sort", by_sorting(HUMAN, losses))
    plain = partial(weighted_cvar, weights=weights)
    yield training(CVAR, "256k losses, weights", usual, "torch.sort", plain, weights=weights)
    mask, size = weights > 0.3, "256k losses, mask"
    yield training(CVAR, size, usual, "torch.topk (inexact)", lambda x: top_k(x[mask]), mask=mask)
    yield training(
        "entropic:t=0.5", size, usual, "torch.logsumexp", lambda x: entropic(x[mask]), mask=mask
    )


def rows():
    for shape in [(5, 300), (30, 1000), (140, 3000), (50_000, 16)]:
        losses, size = draw(*shape), "{:,} rows of {:,} losses".format(*shape)
        for spec, peer, plain in [
            (CVAR, "torch.topk (inexact)", top_k),
            (TRIMMED, "torch.sort", sorted_trimmed),
            (HUMAN, "torch.sort", by_sorting(HUMAN, losses)),
            ("entropic:t=0.5", "torch.logsumexp", entropic),
            ("mean_variance:c=0.5", "torch.var", mean_variance),
        ]:
            yield training(spec, size, losses, peer, plain, dim=-1)


def values_only():
    if not find_spec("skfolio"):
        return
    from skfolio import measures

    for label in ("4k", "64k", "1M"):
        losses = draw(SIZES[label]).double().numpy()
        returns = -losses
        for spec, theirs in {
            "cvar": partial(measures.cvar, returns, beta=1 - ALPHA),
            "value_at_risk": partial(measures.value_at_risk, returns, beta=1 - ALPHA),
            "evar": partial(measures.evar, returns, beta=1 - ALPHA),
            "entropic": partial(measures.entropic_risk_measure, returns, theta=1, beta=0),
            "mean_semideviation": partial(measures.semi_deviation, returns, biased=True),
        }.items():
            ours = partial(registry.get(spec), losses)
            yield Case(f"{spec} value", f"{label} losses, NumPy", ours, "skfolio", theirs)


def cases() -> Iterator[Case]:
    yield from by_size("cpu")
    yield from further_risks()
    yield from awkward_inputs()
    yield from rows()
    yield from values_only()
