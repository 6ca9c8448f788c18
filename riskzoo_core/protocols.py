"""What a component must offer. Components match by shape and inherit from nothing.

docs/reference/plugins.md lists what else each kind may offer, and the traits it may declare.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from riskzoo_core.traits import Trait as Trait
from riskzoo_core.traits import traits_of as traits_of

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from riskzoo_core.data import Data
    from riskzoo_core.training.problem import Problem


@runtime_checkable
class RiskFunctional(Protocol):
    """Maps a vector of per-example losses to one differentiable number; higher is worse."""

    def __call__(self, losses: Tensor, /) -> Tensor: ...


@runtime_checkable
class SpectralRisk(RiskFunctional, Protocol):
    """A risk that weighs each loss by its rank alone."""

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        """Return the total weight of the best ``levels`` share of the losses, from 0 to 1."""


@runtime_checkable
class Loss(Protocol):
    """Maps outputs, a row an example, and a vector of targets to a vector of losses."""

    def __call__(self, outputs: Tensor, targets: Tensor, /) -> Tensor: ...


class Predictions(NamedTuple):
    """What a metric sees. Classes are numbered by their place in ``classes``."""

    targets: NDArray[Any]
    predictions: NDArray[Any]
    weights: NDArray[Any]
    probabilities: NDArray[Any] | None = None
    classes: tuple[str, ...] = ()
    positive: int | None = None


@runtime_checkable
class Metric(Protocol):
    """Maps weighted predictions to one number, or to NaN where it is undefined."""

    def __call__(self, rows: Predictions, /) -> float: ...


@runtime_checkable
class RiskOptimizer(Protocol):
    """Takes one step from the per-example losses of a batch.

    ``indices`` are the batch's row numbers in the training set. For ``riskzoo train`` the
    constructor takes a torch optimizer as ``optimizer``.
    """

    def zero_grad(self) -> None: ...

    def objective(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        """Advance the method's own state and return the scalar to backpropagate."""

    def step(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        """Backpropagate the objective, update the model and return the detached objective."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


@runtime_checkable
class Solver(Protocol):
    """An optimizer that needs the whole problem."""

    def solve(self, problem: Problem, /) -> dict[str, Any]:
        """Write the solution into ``problem.model`` and return diagnostics that fit in JSON.

        Sentences listed under ``notes`` are shown to the user.
        """


@runtime_checkable
class OptimizerChooser(Protocol):
    """Stands for whichever optimizer suits the problem."""

    def choose(self, problem: Problem, /) -> str:
        """Return the spec of an optimizer."""


@runtime_checkable
class ShiftDataset(Protocol):
    """Training and test rows, whose distributions may differ."""

    def load(self, seed: int) -> Data:
        """Return the splits. The same seed gives the same rows."""
