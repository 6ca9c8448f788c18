"""Choosing between one pass and two, from counts and never from timings."""

import zlib
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from riskzoo_core.errors import RiskzooError
from riskzoo_core.training.gradient.batch import Batch
from riskzoo_core.training.gradient.probe import ROWS, Profile, probe
from riskzoo_core.training.gradient.replicas import find_replicas, unwrapped
from riskzoo_core.training.gradient.trace import FLOPS_A_BYTE

_STEPS_BETWEEN_CHOICES = 32
_LARGEST_SHARE = 0.6
_LEAST_SAVING = 0.1
_FEWEST_ROWS = 2 * ROWS
# What one thread computes in the time it takes to start an operation, and to check a step.
_FLOPS_AN_OPERATION = 250_000
_FLOPS_A_STEP = 30_000_000
_THREADS_AN_ACCELERATOR = 1000
_CACHE_BYTES_A_THREAD = 2 << 20
_WORK_TO_OVERHEAD = 30

_planners: "WeakKeyDictionary[nn.Module, Planner]" = WeakKeyDictionary()


def planner_of(model: nn.Module) -> "Planner":
    """Return what is remembered about a model, for as long as the model lives."""
    if not isinstance(model, nn.Module):
        raise RiskzooError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    planner = _planners.get(model)
    if planner is None:
        planner = _planners[model] = Planner(find_replicas(model) is not None)
    return planner


class Planner:
    """What earlier steps showed about one model, and about the risk it is trained on.

    Both ways give the same gradient but round differently. A run that must resume bit for bit
    therefore keeps :meth:`state_dict` in its checkpoints.

    Attributes:
        share: The part of the rows that had weight when last seen. None if unknown.
        watching: Whether this step's single pass should report that share.
    """

    def __init__(self, replicated: bool) -> None:
        self.replicated = replicated
        self.share: float | None = None
        self.watching = False
        self._profiles: dict[int, Profile] = {}
        self._job: tuple[Any, ...] = ()
        self._rest, self._too_dense = 0, False

    def choose(self, risk: object, batch: Batch) -> Profile | None:
        """Return the model's profile if leaving rows out is exact and faster, or else None."""
        declared = getattr(risk, "tail_fraction", None)
        job = (type(risk).__name__, declared, batch.rows.bit_length())
        if job != self._job:
            if job[:2] != self._job[:2]:
                self.share = None if declared is None else float(declared)
            self._job, self._rest = job, 0
        if self._rest:
            self._rest -= 1
        elif profile := self._worthwhile(batch):
            return profile
        self.watching = self._too_dense and not self._rest
        return None

    def _worthwhile(self, batch: Batch) -> Profile | None:
        self._rest, self._too_dense = _STEPS_BETWEEN_CHOICES, False
        if is_lazy(batch.model):
            self._rest = 0
            return None
        threads = _threads(batch)
        parameters = sum(weight.numel() for weight in batch.model.parameters())
        # An upper bound on the work of usual layers, which spares a tiny model the trial passes.
        if batch.rows < _FEWEST_ROWS or parameters * batch.elements < _FLOPS_A_STEP * threads:
            return None
        if self.share is None or self.share > _LARGEST_SHARE:
            self._rest, self._too_dense = 0 if self.share is None else self._rest, True
            return None
        profile = self.profile(batch, ROWS)
        if not profile.independent:
            self._rest = 0 if profile.settles else self._rest
            return None
        forward, back = (w * batch.elements for w in (profile.forward_work, profile.backward_work))
        saving = (1 - self.share) * back - self.share * forward
        saving -= _overhead(batch, profile) + _FLOPS_A_STEP * threads
        if saving < _LEAST_SAVING * (forward + back):
            self._too_dense = back > _overhead(batch, profile) + _FLOPS_A_STEP * threads
            return None
        self._rest = 0
        return profile

    def profile(self, batch: Batch, most_rows: int) -> Profile:
        """Probe the model, unless it was probed in this mode with this criterion."""
        model = unwrapped(batch.model)
        key = _mode(model, batch, min(most_rows, ROWS))
        if key not in self._profiles or self._profiles[key].settles:
            self._profiles[key] = probe(
                Batch(model, batch.criterion, batch.inputs, batch.targets), most_rows
            )
        return self._profiles[key]

    def state_dict(self) -> dict[str, Any]:
        profiles = {key: asdict(profile) for key, profile in self._profiles.items()}
        return {
            "profiles": profiles,
            "choice": [self.share, self._job, self._rest, self._too_dense],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._profiles = {key: Profile(**fields) for key, fields in state["profiles"].items()}
        self.share, self._job, self._rest, self._too_dense = state["choice"]


def is_lazy(model: nn.Module) -> bool:
    """Tell whether the model's first pass has yet to create its parameters."""
    return any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers())))


def chunk_size(batch: Batch, profile: Profile) -> int:
    """Return how many rows keep a CPU's activations in its cache, yet repay the cost of a call."""
    if not batch.first.is_cpu or not (profile.widest and profile.forward_work > 0):
        return batch.rows
    elements = batch.elements / batch.rows
    fitting = _CACHE_BYTES_A_THREAD * _threads(batch) / (profile.widest * elements)
    repaying = _WORK_TO_OVERHEAD * _overhead(batch, profile) / (profile.forward_work * elements)
    return int(max(fitting, repaying, ROWS))


def _threads(batch: Batch) -> int:
    return torch.get_num_threads() if batch.first.is_cpu else _THREADS_AN_ACCELERATOR


def _overhead(batch: Batch, profile: Profile) -> float:
    """The cost of a forward pass on no rows: starting each operation and reading each weight."""
    weights = sum(weight.nbytes for weight in batch.model.parameters())
    return profile.operations * _FLOPS_AN_OPERATION * _threads(batch) + FLOPS_A_BYTE * weights


def _mode(model: nn.Module, batch: Batch, rows: int) -> int:
    """Sum up what a profile depends on, in a number that is the same in another process."""
    device = batch.first.device.type
    code = getattr(batch.criterion, "__code__", None)
    facts = [
        (code.co_name, code.co_firstlineno) if code else type(batch.criterion).__name__,
        (device, torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device), rows),
        [module.training for module in model.modules()],
        [(weight.requires_grad, weight.itemsize) for weight in model.parameters()],
    ]
    return zlib.crc32(repr(facts).encode())
