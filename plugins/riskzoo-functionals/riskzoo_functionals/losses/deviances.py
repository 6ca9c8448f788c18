"""Losses for counts and amounts, whose output is the logarithm of the prediction."""

import torch
from torch import Tensor

from riskzoo_functionals.arguments import number


class Tweedie:
    """Tweedie deviance with a log link, for amounts that are often zero, such as claims.

    With `p` the power and `m = exp(output)` the predicted mean, it is
    `2 * (y^(2-p) / ((1-p) * (2-p)) - y * m^(1-p) / (1-p) + m^(2-p) / (2-p))`.

    Args:
        power: From 1 (Poisson) to 2 (gamma). The variance grows as the mean to this power.

    >>> Tweedie(power=1.5)(torch.zeros(2, 1), torch.tensor([0.0, 1.0]))
    tensor([4., 0.])
    """

    traits = frozenset({"convex", "smooth", "nonnegative", "log_link"})
    description = "Tweedie deviance"

    def __init__(self, power: float = 1.5) -> None:
        self.power = number("tweedie: power", power, least=1, most=2)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs, zero = _in_full_precision(outputs, targets), targets == 0
        rising, falling = 2 - self.power, 1 - self.power
        sizes = targets.where(~zero, 1)
        # Written in the log of prediction over target, a close fit loses no digits.
        ratios = logs.where(~zero, 0) - sizes.log()
        halves = sizes**rising * (_growth(ratios, rising) - _growth(ratios, falling))
        at_zero = (rising * logs.where(zero, 0)).exp() / rising if rising else torch.inf
        return 2 * halves.where(~zero, at_zero)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        rising, falling, targets = 2 - self.power, 1 - self.power, targets.view_as(outputs)
        up, down = (rising * outputs).exp_(), targets
        if falling:
            down = (falling * outputs).masked_fill_(targets == 0, 0).exp_().mul_(targets)
        return (up - down).mul_(2), up.mul_(2 * rising).sub_(down, alpha=2 * falling)

    def link(self, predictions: Tensor) -> Tensor:
        return predictions.log()

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs.exp()

    def unsuitable_targets(self, targets: Tensor) -> tuple[Tensor, str]:
        if self.power < 2:
            return targets < 0, "targets of 0 or more"
        return targets <= 0, "targets above 0 (tweedie allows zeros)"


class Poisson(Tweedie):
    """Poisson deviance with a log link, for counts.

    With `m = exp(output)` the predicted mean, it is `2 * (y * log(y / m) - y + m)`.

    >>> Poisson()(torch.zeros(2, 1), torch.tensor([0.0, 1.0]))
    tensor([2., 0.])
    """

    description = "Poisson deviance"

    def __init__(self) -> None:
        super().__init__(1)


class Gamma(Tweedie):
    """Gamma deviance with a log link, for positive amounts whose errors grow with their size.

    With `m = exp(output)` the predicted mean, it is `2 * (log(m / y) + y / m - 1)`.

    >>> Gamma()(torch.zeros(2, 1), torch.tensor([1.0, 2.0]))
    tensor([0.0000, 0.6137])
    """

    description = "gamma deviance"

    def __init__(self) -> None:
        super().__init__(2)


class SquaredLog:
    """Squared error of log(1 + x), for amounts whose relative error matters.

    The output is `log(1 + prediction)`, and the loss is `(output - log(1 + y))^2`. The best
    prediction lies below the mean, so totals come out too low.

    >>> SquaredLog()(torch.tensor([[3.0]]), torch.zeros(1))
    tensor([9.])
    """

    traits = frozenset({"convex", "smooth", "nonnegative"})
    description = "squared log error"

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.reshape_as(targets) - targets.log1p()).square()

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return 2 * (outputs - targets.log1p().view_as(outputs)), outputs.new_full((), 2)

    def link(self, predictions: Tensor) -> Tensor:
        return predictions.log1p()

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs.expm1()

    def unsuitable_targets(self, targets: Tensor) -> tuple[Tensor, str]:
        return targets <= -1, "targets above -1"


def _in_full_precision(outputs: Tensor, targets: Tensor) -> Tensor:
    """Under autocast the outputs have fewer digits than the targets."""
    return outputs.reshape_as(targets).to(torch.promote_types(outputs.dtype, targets.dtype))


def _growth(ratios: Tensor, rate: float) -> Tensor:
    """Return ``(exp(rate * x) - 1) / rate``, which is ``x`` at a rate of 0."""
    return (rate * ratios).expm1() / rate if rate else ratios
