"""What a component must offer. Components match by shape and inherit from nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from riskzoo_core.traits import Trait as Trait
from riskzoo_core.traits import traits_of as traits_of

if TYPE_CHECKING:
    from torch import Tensor

    from riskzoo_core.data import Data
    from riskzoo_core.training.problem import Problem


@runtime_checkable
class RiskFunctional(Protocol):
    """Maps per-example losses to one differentiable number; higher is worse.

    Only ``__call__`` on a one-dimensional tensor is required. A risk may also offer:

    - the keywords ``mask``, ``weights`` and ``dim``;
    - ``traits``, a set of :data:`Trait`. A ``risk_seeking`` risk plays down hard examples, so
      training starts it from the mean. One that ``needs_groups`` is called with ``groups``, a
      tensor of integer codes;
    - ``tail_fraction``, the share of the examples that its value mainly rests on;
    - ``description``, a few words for tables, such as "worst 10%";
    - ``spec``, the string that rebuilds it.
    """

    def __call__(self, losses: Tensor, /) -> Tensor: ...


@runtime_checkable
class SpectralRisk(RiskFunctional, Protocol):
    """A risk that weighs each loss by its rank alone."""

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        """Return the total weight of the best ``levels`` share of the losses, from 0 to 1."""


@runtime_checkable
class Loss(Protocol):
    """Maps a batch of outputs and targets to one loss a row. It may also offer:

    - ``traits``: ``classification`` if it takes a logit a class and class numbers, and ``convex``
      if it is convex in the outputs;
    - ``degree``, if it depends on the error alone and an error ``s`` times larger makes it
      ``s ** degree`` times larger. Training can then standardise the target.
    """

    def __call__(self, outputs: Tensor, targets: Tensor, /) -> Tensor: ...


@runtime_checkable
class RiskOptimizer(Protocol):
    """Takes one step from the per-example losses of a batch.

    ``indices`` are the batch's row numbers in the training set. For ``riskzoo train`` the
    constructor takes a torch optimizer as ``optimizer`` and, if it names them, the ``risk``, the
    ``model`` and the ``seed``. The class may also offer:

    - the keyword ``closure`` in ``step``, a function that computes the batch's losses again;
    - the trait ``plain_step``, if ``step`` only backpropagates ``objective`` and steps the torch
      optimizer. Training may then do so itself, and skip the rows of no weight;
    - the classmethod ``options_for(problem)``, which returns further constructor arguments or
      raises :class:`~riskzoo_core.errors.UnsuitableError`;
    - the classmethod ``notes_for(problem)``, which returns warnings for the user;
    - ``draw(batch_size)``, which returns the indices of the next batch.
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
    """An optimizer that needs the whole problem. It may offer ``options_for`` too."""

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
    """Training and test rows, whose distributions may differ.

    Its ``traits`` may hold ``fixed_rows``, if the seed changes nothing, and ``reads_files``, which
    keeps ``riskzoo check`` from loading it unless it is named.
    """

    def load(self, seed: int) -> Data:
        """Return the splits. The same seed gives the same rows."""
