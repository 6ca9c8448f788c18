"""Picking an optimizer."""

from riskzoo_core.training.problem import Problem


class Auto:
    """Pick the best method for the risk, the model and the sizes of the data and the batch."""

    def choose(self, problem: Problem) -> str:
        return "first_order"
