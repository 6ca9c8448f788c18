"""Drawing rows with chances that a method sets anew for each epoch."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Sampler

from riskzoo_core import RiskzooError
from riskzoo_optimizers.requirements import count
from riskzoo_optimizers.stochastic import Stochastic

_TICKETS_A_DRAW = 1 << 31


class Sampling(Stochastic):
    """A method that picks its own batches. A subclass defines :meth:`chances`.

    An epoch is planned whole, and its chances hold until the next. So a DataLoader may prefetch
    as far as it likes: each loss is still weighed by the chance with which its row was drawn.
    Until the first plan, batches count as uniform.

    Attributes:
        masses: The rows' weights scaled to a mean of 1, or None. They multiply the chances.
    """

    traits = Stochastic.traits | {"draws_by_weight"}

    def start_sampling(self, rows: int, seed: int, weights: Any = None) -> None:
        self.rows, self.masses = rows, None
        if weights is not None:
            given = torch.as_tensor(weights).double()
            if given.shape != (rows,) or not ((given > 0) & given.isfinite()).all():
                raise RiskzooError(f"weights must hold a number above 0 for each of {rows} rows.")
            self.masses = self.place(given / given.mean())
        self.state["importance"] = self.place(torch.ones(rows))
        self.state["order"] = self.place(torch.zeros(rows, dtype=torch.int64))
        self.counters |= {"seed": seed, "epochs": 0, "drawn": rows}

    def chances(self) -> Tensor:
        """Return how often each row should appear in the next epoch; the weighted mean is 1."""
        raise NotImplementedError

    def weighted(self, values: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Multiply a value for each of these rows by its mass."""
        return values if self.masses is None else values * self.place(self.masses)[rows]

    def plan_epoch(self) -> Tensor:
        """Return the row numbers of a new epoch, as many as there are rows."""
        self.counters["epochs"] += 1
        # The CPU generator reads only the low 32 bits of a seed.
        seed = (self.counters["seed"] * 1_000_003 + self.counters["epochs"]) % 2**32
        generator = torch.Generator().manual_seed(seed)
        # Whole tickets add up exactly, in float32 and on a GPU too.
        tickets = (self.weighted(self.chances()) * _TICKETS_A_DRAW).long().clamp_min_(1)
        ends = tickets.cumsum(0)
        # Evenly spaced picks draw each row its expected number of times, to within one.
        spacing = ends[-1] // self.rows
        offset = int(torch.randint(2**62, (), generator=generator)) % spacing
        picks = torch.arange(self.rows, device=ends.device) * spacing + offset
        importance = spacing / tickets.to(self.state["importance"].dtype)
        self.state["importance"] = self.weighted(importance)
        shuffle = self.place(torch.randperm(self.rows, generator=generator))
        return torch.searchsorted(ends, picks, right=True)[shuffle]

    def draw(self, batch_size: int) -> Tensor:
        """Return the row numbers of the next batch, on the model's device."""
        if count("batch_size", batch_size) > self.rows:
            raise RiskzooError(
                f"batch_size must be at most the {self.rows} rows, not {batch_size}."
            )
        if self.counters["drawn"] + batch_size > self.rows:
            self.state["order"], self.counters["drawn"] = self.plan_epoch(), 0
        start = self.counters["drawn"]
        self.counters["drawn"] += batch_size
        return self.state["order"][start : start + batch_size]

    def sampler(self, rank: int = 0, world_size: int = 1) -> Sampler[int]:
        """Return the ``sampler`` for a DataLoader. Under DDP, each process takes its own share."""
        if not 0 <= rank < count("world_size", world_size) <= self.rows:
            raise RiskzooError(
                f"rank must be from 0 to world_size - 1, and world_size at most the {self.rows} "
                f"rows, not {rank} and {world_size}."
            )
        return _EpochSampler(self, rank, world_size)


class _EpochSampler(Sampler[int]):
    def __init__(self, method: Sampling, rank: int, world_size: int) -> None:
        self.method, self.rank, self.world_size = method, rank, world_size

    def __len__(self) -> int:
        return self.method.rows // self.world_size

    def __iter__(self) -> Iterator[int]:
        # A generator: a DataLoader with workers calls this twice and reads only the second.
        yield from self.method.plan_epoch()[self.rank :: self.world_size][: len(self)].tolist()
