"""The mean loss of the worst group."""

import math

from torch import Tensor

from riskzoo_functionals.grouped import Grouped


class WorstGroup(Grouped):
    """The largest mean loss of any group, given `groups` for the examples.

    This is the objective of Group DRO (Sagawa et al., 2020). A group with no example that counts
    is left out, and groups that tie share the gradient equally.

    Args:
        separate: Take each of several attributes by itself, so that groups overlap. By default a
            group is a combination of their values.

    >>> WorstGroup()([1, 2, 3, 7], groups=["a", "a", "b", "b"]).item()
    5.0
    >>> sex_and_age = [["f", "young"], ["f", "old"], ["m", "young"], ["m", "old"]]
    >>> WorstGroup(separate=True)([1, 8, 3, 4], groups=sex_and_age).item()
    6.0
    """

    name = "worst_group"
    description = "worst group"
    traits = Grouped.traits | {"largest_group_mean"}

    def choose(self, means: Tensor, present: Tensor) -> Tensor:
        worst = means.where(present, -math.inf).amax(-1, keepdim=True)
        # A NaN is not less than anything, so it stays in.
        return present & ~(means < worst)
