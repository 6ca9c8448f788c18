"""Variants of cross-entropy that change how much sure and mistaken rows count."""

import torch
from torch import Tensor
from torch.nn import functional

from riskzoo_functionals.arguments import number

_TRAITS = frozenset({"classification", "smooth", "nonnegative", "shift_invariant"})


class LabelSmoothing:
    """Cross-entropy against labels that give a share to every class (Szegedy et al., 2016).

    Args:
        epsilon: The share that is spread evenly over all the classes, above 0 and at most 1.

    >>> LabelSmoothing(epsilon=0.2)(torch.tensor([[0.9, 0.1]]).log(), torch.tensor([0]))
    tensor([0.3251])
    """

    traits = _TRAITS | {"convex", "distorts_probabilities"}
    description = "smoothed cross-entropy"

    def __init__(self, epsilon: float = 0.1) -> None:
        self.epsilon = number("label_smoothing: epsilon", epsilon, above=0, most=1)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(
            outputs, targets, reduction="none", label_smoothing=self.epsilon
        )


class Focal:
    """Cross-entropy that plays down the rows already classified well (Lin et al., 2017).

    With `p` the probability of the true class, it is `-(1 - p)^gamma * log(p)`.

    Args:
        gamma: Above 0. Near 0 this is cross-entropy.

    >>> Focal(gamma=2)(torch.zeros(1, 2), torch.tensor([0]))
    tensor([0.1733])
    """

    traits = _TRAITS | {"no_minimum", "distorts_probabilities"}
    description = "focal loss"

    def __init__(self, gamma: float = 2.0) -> None:
        self.gamma = number("focal: gamma", gamma, above=0)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        nats = functional.cross_entropy(outputs, targets, reduction="none")
        # A power has no finite derivatives at 0, where a row is classified beyond doubt.
        doubt = (-(-nats).expm1()).clamp_min(torch.finfo(nats.dtype).eps)
        return doubt**self.gamma * nats


class GeneralizedCrossEntropy:
    """A bounded cross-entropy that wrong labels pull less (Zhang and Sabuncu, 2018).

    With `p` the probability of the true class, it is `(1 - p^q) / q`.

    Args:
        q: Above 0 and at most 1. Near 0 this is cross-entropy, and at 1 it is `1 - p`.

    >>> GeneralizedCrossEntropy(q=1)(torch.zeros(1, 4), torch.tensor([0]))
    tensor([0.7500])
    """

    traits = _TRAITS | {"no_minimum", "distorts_probabilities"}
    description = "generalised cross-entropy"

    def __init__(self, q: float = 0.7) -> None:
        self.q = number("generalized_cross_entropy: q", q, above=0, most=1)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        nats = functional.cross_entropy(outputs, targets, reduction="none")
        return -(-self.q * nats).expm1() / self.q
