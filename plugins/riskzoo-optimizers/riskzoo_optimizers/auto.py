"""Picking an optimizer."""


from riskzoo_core import registry
from riskzoo_core.errors import UnsuitableError
from riskzoo_core.training.problem import Problem
from riskzoo_optimizers.ada_cvar import FEWEST_EPOCHS
from riskzoo_optimizers.requirements import risk_name, tail_rows

_AMPLE_TAIL_ROWS = 25
_SPECIALISTS = {
    "cressie_read": "cressie_read_dro",
    "entropic": "tilted",
    "smooth_cvar": "soft_cvar",
    "worst_group": "group_dro",
}


class Auto:
    """Pick the best method for the risk, the model and the sizes of the data and the batch."""

    def choose(self, problem: Problem) -> str:
        return next(name for name in _preferences(problem) if _accepts(name, problem))


def _preferences(problem: Problem) -> list[str]:
    """List optimizers from the best down. The last accepts every problem."""
    names, risk = ["newton", "lbfgs"], risk_name(problem.risk)
    if risk == "cvar" and (problem.epochs or FEWEST_EPOCHS) >= FEWEST_EPOCHS:
        names.append("ada_cvar")
    if risk in _SPECIALISTS:
        names.append(_SPECIALISTS[risk])
    exact = risk == "mean" or problem.batch_size >= len(problem)
    if not exact and tail_rows(problem.risk, problem.batch_size) < _AMPLE_TAIL_ROWS:
        names += ["trunc_cvar", "rolling"]
    return [*names, "first_order"]


def _accepts(name: str, problem: Problem) -> bool:
    try:
        registry.load(name, "optimizers").options_for(problem)
    except UnsuitableError:
        return False
    return True
