"""Newton steps by conjugate gradients, for problems whose Hessian is too large to form."""

import numpy as np

from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.hessian import Hessian
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.preconditioner import Preconditioner
from riskzoo_optimizers.convex.smoothing import Point

_MOST_PRODUCTS = 500
_CHEAP = 12


class ConjugateGradients:
    """Solves one Newton system after another.

    It starts with the Hessian's diagonal as its preconditioner. Whenever the products with the
    Hessian have cost as much as factorising it would, it does that, and keeps the factor for later
    systems. So an easy problem never pays for a factor, and a hard one at most pays twice.

    Attributes:
        products: How often it has multiplied by a Hessian.
        most_products: The limit on that for one system.
        ran_out: Whether a system has reached the limit unsolved.
    """

    def __init__(self, problem: LinearProblem) -> None:
        self.problem, self.products, self._renewed_at = problem, 0, 0
        self.most_products, self.ran_out = _MOST_PRODUCTS, False
        self._preconditioner = Preconditioner(problem)

    def solve(self, point: Point, fixed_weights: bool, share: float, allowance: float) -> Floats:
        """Return the Newton step, once the gradient that it leaves is a ``share`` of the first.

        It also stops once that gradient could gain no more than the ``allowance``.
        """
        step, left = np.zeros(self.problem.shape), -point.gradient
        # Only a step shows whether the scores of separable rows would keep growing.
        if not self.problem.may_separate and self._is_within(allowance, left, point, step):
            return step
        hessian, preconditioner = Hessian(point, fixed_weights), self._preconditioner
        price = preconditioner.price(hessian.matrix)
        if fresh := price < _CHEAP:
            self._renewed_at = self.products
        if fresh or not preconditioner.is_factorised:
            preconditioner.update(hessian, factorise=fresh)
        direction, size, first = step, 0.0, 0.0
        for _ in range(self.most_products):
            if not fresh and self.products - self._renewed_at > price:
                preconditioner.update(hessian, factorise=True)
                fresh, self._renewed_at, size, first = True, self.products, 0.0, 0.0
            scaled = preconditioner.apply(left)
            before, size = size, float(np.vdot(left, scaled))
            if not first:
                whole = -preconditioner.apply(point.gradient) if step.any() else scaled
                first = -float(np.vdot(point.gradient, whole))
            if not size > share**2 * first:
                break
            direction = scaled + size / before * direction if before else scaled
            bent = hessian @ direction + preconditioner.damping * direction
            self.products += 1
            if not (curvature := float(np.vdot(direction, bent))) > 0:
                break
            step, left = step + size / curvature * direction, left - size / curvature * bent
            if self._is_within(allowance, left, point, step):
                break
        else:
            self.ran_out = True
        return step

    def _is_within(self, allowance: float, left: Floats, point: Point, step: Floats) -> bool:
        return self.problem.charge(left, point.coefficients, step) <= allowance
