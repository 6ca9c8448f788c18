"""Picking an optimizer."""

import math
from contextlib import suppress

from riskzoo_core import Problem, UnsuitableError, cause, optimizer_options, registry

_KIND = "optimizers"


class Auto:
    """Pick the best method for the risk, the model and the sizes of the data and the batch.

    Each installed optimizer may rate the problem, and the highest rating among those that accept it
    wins. A linear model gets a full-batch solver where one applies. Otherwise a risk gets the
    method made for it, if there is one, or ``first_order``. Where a batch would hold under 25 rows
    of the tail or the smallest group, a method that looks beyond the batch takes its place.
    """

    def choose(self, problem: Problem) -> str:
        rated, reasons = [], []
        for name, entry in zip(registry.names(_KIND), registry.entries(_KIND), strict=True):
            # A broken plugin must affect only those who name it.
            with suppress(Exception, SystemExit):
                if 0 < (rating := float(entry.loaded.rating_for(problem))) < math.inf:
                    rated.append((-rating, name, entry.loaded))
        for _, name, factory in sorted(rated):
            try:
                optimizer_options(factory, problem)
                return name
            except (Exception, SystemExit) as error:
                reason = error if isinstance(error, UnsuitableError) else cause(error)
                reasons.append(f"{name}: {reason}")
        raise UnsuitableError(
            " ".join(["No optimizer offers to solve this problem.", *reasons])
            + " If one is broken, riskzoo check shows why."
        )
