"""The usual loss for classes."""

from torch import Tensor
from torch.nn import functional

from riskzoo_functionals.losses.derivatives import Hessian


class CrossEntropy:
    """Cross-entropy in nats, from one logit a class."""

    traits = frozenset(
        {"classification", "convex", "smooth", "nonnegative", "shift_invariant", "no_minimum"}
    )

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="none")

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Hessian]:
        # With a row for each class, as torch reduces a short last axis slowly.
        chances = outputs.T.softmax(0)

        def times_hessian(change: Tensor) -> Tensor:
            shift = chances * change.T
            return shift.addcmul_(chances, shift.sum(0), value=-1).T

        minus_one = chances.new_full((1, 1), -1).expand(1, len(targets))
        return chances.scatter_add(0, targets[None], minus_one).T, times_hessian
