"""The mean loss when every group counts alike."""

from torch import Tensor

from riskzoo_functionals.grouped import Grouped


class GroupBalanced(Grouped):
    """The average of the groups' mean losses, given `groups` for the examples.

    A small group counts as much as a large one. This is the baseline that the worst group's loss
    should be compared with. A group with no example that counts is left out.

    Args:
        separate: Take each of several attributes by itself, as in `worst_group`.

    >>> GroupBalanced()([1, 2, 3, 7], groups=["a", "a", "a", "b"]).item()
    4.5
    """

    name = "group_balanced"
    description = "groups count alike"

    def choose(self, means: Tensor, present: Tensor) -> Tensor:
        return present
