"""The promises of a risk."""

import inspect
import pickle
from collections.abc import Iterator
from typing import Any, get_args

import torch
from torch import Tensor

from riskzoo_core.protocols import SpectralRisk
from riskzoo_core.registry import new_risk
from riskzoo_core.testing.fixtures import Promise, require, require_close
from riskzoo_core.traits import Trait, traits_of
from riskzoo_core.weights import example_weights

_SLACK = 1e-7


def promises(spec: str) -> list[Promise]:
    risk = new_risk(spec)
    keywords = inspect.signature(getattr(risk, "forward", risk)).parameters
    offered = {*traits_of(risk), *keywords, *(["spectrum"] * isinstance(risk, SpectralRisk))}
    optional = {
        "monotone": is_monotone,
        "convex": is_convex,
        "translation_equivariant": is_translation_equivariant,
        "positively_homogeneous": is_positively_homogeneous,
        "mask": ignores_masked_entries,
        "weights": takes_weights_as_repeats,
        "dim": reduces_along_dim,
        "spectrum": matches_its_spectrum,
    }
    return [
        declares_known_traits,
        gives_one_finite_number,
        leaves_its_input_unchanged,
        has_the_right_gradient,
        ignores_row_order,
        passes_nan_on,
        survives_pickling,
        *(promise for name, promise in optional.items() if name in offered),
    ]


def _groups(losses: Tensor) -> Tensor:
    return (torch.arange(losses.shape[-1]) % 3).expand(losses.shape)


def _call(risk: Any, losses: Tensor, groups: Tensor | None = None, **keywords: Any) -> Tensor:
    """Call on a copy, so that a risk that changes its input fails that check alone."""
    if "needs_groups" in traits_of(risk):
        keywords["groups"] = _groups(losses) if groups is None else groups
    value: Tensor = risk(losses.clone(), **keywords)
    return value


def _samples(repeats: int = 1) -> Iterator[Tensor]:
    """Positive losses without ties, light-tailed and skewed, at several scales."""
    for _ in range(repeats):
        for size, scale in ((3, 1.0), (10, 0.1), (37, 1.0), (64, 10.0)):
            yield torch.rand(size, dtype=torch.float64) * scale
            yield torch.randn(size, dtype=torch.float64).exp() * scale


def declares_known_traits(spec: str) -> None:
    strange = traits_of(new_risk(spec)) - set(get_args(Trait))
    require(not strange, f"{sorted(strange)} are not among {', '.join(get_args(Trait))}")


def gives_one_finite_number(spec: str) -> None:
    risk = new_risk(spec)
    for losses in (*_samples(), torch.rand(1), torch.ones(8), torch.rand(8).round()):
        value = _call(risk, losses)
        require(isinstance(value, Tensor) and value.ndim == 0, f"it returned {value!r}")
        require(value.isfinite(), f"it returned {value} for {len(losses)} finite losses")


def leaves_its_input_unchanged(spec: str) -> None:
    risk = new_risk(spec)
    for losses in _samples():
        before = losses.clone()
        risk(losses, **({"groups": _groups(losses)} if "needs_groups" in traits_of(risk) else {}))
        require(torch.equal(losses, before), "it changed the losses in place")


def has_the_right_gradient(spec: str) -> None:
    risk = new_risk(spec)
    for losses in _samples():
        _, weights = example_weights(lambda leaf: _call(risk, leaf), losses)
        step = 1e-6 * losses.mean()
        for direction in torch.randn(3, len(losses), dtype=torch.float64):
            rise = _call(risk, losses + step * direction) - _call(risk, losses - step * direction)
            complaint = "its gradient differs from finite differences"
            require_close(weights @ direction, rise / (2 * step), complaint, 1e-4)
    _, weights = example_weights(lambda leaf: _call(risk, leaf), torch.ones(8))
    require(weights.isfinite().all(), "its gradient is not finite when all losses are equal")


def ignores_row_order(spec: str) -> None:
    risk = new_risk(spec)
    for losses in (*_samples(), torch.rand(20, dtype=torch.float64).mul(3).round()):
        order = torch.randperm(len(losses))
        shuffled = _call(risk, losses[order], _groups(losses)[order])
        require_close(shuffled, _call(risk, losses), "shuffling the rows changed its value")


def passes_nan_on(spec: str) -> None:
    losses = torch.rand(20)
    losses[7] = torch.nan
    require(_call(new_risk(spec), losses).isnan(), "a NaN loss went unnoticed")


def survives_pickling(spec: str) -> None:
    risk, losses = new_risk(spec), next(_samples())
    copy = pickle.loads(pickle.dumps(risk))
    require_close(_call(copy, losses), _call(risk, losses), "a pickled copy gives another value")


def is_monotone(spec: str) -> None:
    risk = new_risk(spec)
    for losses in _samples(4):
        before = _call(risk, losses)
        for row in (losses.argmin(), losses.argsort()[len(losses) // 2], losses.argmax()):
            after = _call(risk, losses.index_add(0, row, 0.05 * losses.mean()[None]))
            require(after >= before - _SLACK, "raising one loss lowered the risk")


def is_convex(spec: str) -> None:
    risk = new_risk(spec)
    for one in _samples(4):
        for other in (one[torch.randperm(len(one))], one * 2 * torch.rand_like(one), one * 3):
            chord = (_call(risk, one) + _call(risk, other)) / 2
            middle = _call(risk, (one + other) / 2)
            complaint = f"at a midpoint it is {middle:.6g}, above the chord's {chord:.6g}"
            require(middle <= chord + _SLACK * (1 + chord.abs()), complaint)


def is_translation_equivariant(spec: str) -> None:
    risk = new_risk(spec)
    for losses in _samples():
        complaint = "adding 2.5 to every loss did not add 2.5 to the risk"
        require_close(_call(risk, losses + 2.5), _call(risk, losses) + 2.5, complaint)


def is_positively_homogeneous(spec: str) -> None:
    risk = new_risk(spec)
    for losses in _samples():
        complaint = "tripling every loss did not triple the risk"
        require_close(_call(risk, 3 * losses), 3 * _call(risk, losses), complaint)


def ignores_masked_entries(spec: str) -> None:
    risk = new_risk(spec)
    for losses in _samples():
        padded = torch.cat([losses, losses.new_tensor([torch.nan, 1e9])])
        masked = _call(risk, padded, mask=torch.arange(len(padded)) < len(losses))
        require_close(masked, _call(risk, losses), "a masked entry changed its value")


def takes_weights_as_repeats(spec: str) -> None:
    risk = new_risk(spec)
    for losses in _samples():
        counts = torch.randint(1, 4, losses.shape)
        repeated = _call(risk, *(x.repeat_interleave(counts) for x in (losses, _groups(losses))))
        complaint = "integer weights differ from repeated rows"
        require_close(_call(risk, losses, weights=counts), repeated, complaint)


def reduces_along_dim(spec: str) -> None:
    risk, losses = new_risk(spec), torch.rand(4, 11, dtype=torch.float64)
    each = torch.stack([_call(risk, row) for row in losses])
    require_close(_call(risk, losses, dim=-1), each, "dim=-1 differs from one call a row")


def matches_its_spectrum(spec: str) -> None:
    risk: Any = new_risk(spec)
    for losses in _samples():
        levels = torch.arange(len(losses) + 1, dtype=torch.float64) / len(losses)
        expected = risk.cumulative_spectrum(levels).diff() @ losses.sort().values
        require_close(_call(risk, losses), expected, "its spectrum gives another value")
