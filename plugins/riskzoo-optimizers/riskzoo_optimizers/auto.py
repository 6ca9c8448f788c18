"""Picking an optimizer."""

from riskzoo_core import Problem, UnsuitableError, registry
from riskzoo_optimizers.ada_cvar import has_enough_epochs
from riskzoo_optimizers.requirements import deciding_share, risk_name

_AMPLE_TAIL_ROWS = 25
_SPECIALISTS = {
    "cressie_read": "cressie_read_dro",
    "entropic": "tilted",
    "smooth_cvar": "soft_cvar",
    "worst_group": "group_dro",
}


class Auto:
    """Pick the best method for the risk, the model and the sizes of the data and the batch.

    A linear model under a convex risk gets a full-batch solver. Otherwise a risk gets the method
    made for it, if there is one, or ``first_order``. Where a batch would hold under 25 rows of
    the tail or the smallest group, a method that looks beyond the batch takes its place.
    """

    def choose(self, problem: Problem) -> str:
        return next(name for name in _preferences(problem) if _accepts(name, problem))


def _preferences(problem: Problem) -> list[str]:
    """List optimizers from the best down. The last accepts every problem."""
    names, risk = ["newton", "lbfgs"] if problem.is_linear else [], risk_name(problem.risk)
    if risk != "mean" and problem.batch_size < len(problem):
        if risk in _SPECIALISTS:
            names.append(_SPECIALISTS[risk])
        if problem.batch_size * deciding_share(problem.risk, problem.groups) < _AMPLE_TAIL_ROWS:
            names += ["ada_cvar"] if has_enough_epochs(problem) else []
            names += ["trunc_cvar", "rolling"]
    return [*names, "first_order"]


def _accepts(name: str, problem: Problem) -> bool:
    try:
        registry.load(name, "optimizers").options_for(problem)
    except UnsuitableError:
        return False
    return True
