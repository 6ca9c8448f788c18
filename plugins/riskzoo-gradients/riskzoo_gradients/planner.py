"""Choosing the way to a gradient, from counts and never from timings."""

import zlib
from dataclasses import asdict
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import nn

from riskzoo_core import RiskzooError
from riskzoo_gradients import launch
from riskzoo_gradients.batch import Batch, tensors_in
from riskzoo_gradients.internals import first_missing
from riskzoo_gradients.probe import ROWS, Profile, probe
from riskzoo_gradients.replicas import find_replicas, is_compiled, unwrapped
from riskzoo_gradients.settings import settings_of
from riskzoo_gradients.trace import FLOPS_A_BYTE

_STEPS_BETWEEN_CHOICES = 32
_MOST_PROBES_IN_A_ROW = 3
_LARGEST_SHARE = 0.6
_LEAST_SAVING = 0.1
_FEWEST_ROWS = 2 * ROWS
# What one thread computes in the time it takes to start an operation, and to check a step.
_FLOPS_AN_OPERATION = 250_000
_FLOPS_A_STEP = 30_000_000
# The second pass may have to draw the whole batch's dropout again, at this cost an element.
_FLOPS_A_DRAW = 1000
_THREADS_AN_ACCELERATOR = 1000
_CACHE_BYTES_A_THREAD = 4 << 20
_WORK_TO_OVERHEAD = 30
# A backward pass has several operations for each forward one, and each then goes through Python.
_WATCHING_TO_STARTING = 6

Way = Literal["plain", "watched", "skip_zeros", "tail_only"]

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

    All the ways give the same gradient but round differently. A run that must resume bit for bit
    therefore keeps :meth:`state_dict` in its checkpoints.

    Attributes:
        share: The part of the rows that had weight when last seen. None if unknown.
        latest: The profile on which the last choice rests.
        has_peers: Whether there were other processes at the last choice.
        missing: The name of a private part of torch that this version lacks.
    """

    def __init__(self, replicated: bool) -> None:
        self.replicated = replicated
        self.share: float | None = None
        self.latest = Profile()
        self.has_peers = launch.world_size() > 1
        self.missing = first_missing(replicated)
        self._probes = 0
        self._profiles: dict[int, Profile] = {}
        self._workload: tuple[Any, ...] = ()
        self._steps_left, self._too_dense, self._skipping = 0, False, False

    @property
    def keeps_choice(self) -> bool:
        """Whether the next step will keep this one's way, whatever its share of rows."""
        return self._steps_left > 0

    def choose(self, risk: object, batch: Batch) -> Way:
        """Return the fastest exact way to this batch's gradient."""
        declared = getattr(risk, "tail_fraction", None)
        workload = (type(risk).__name__, declared, batch.rows.bit_length())
        if workload != self._workload:
            if workload[:2] != self._workload[:2]:
                self.share = None if declared is None else float(declared)
            self._workload, self._steps_left = workload, 0
        if not self._steps_left:
            self.has_peers = launch.world_size() > 1
            way = self._fastest(batch)
            if way is not None and way != "skip_zeros":
                return way
            self._steps_left, self._skipping = _STEPS_BETWEEN_CHOICES, way is not None
        # Choosing takes time, and watching waits for the device, so neither is done every step.
        self._steps_left -= 1
        if self._skipping:
            return "skip_zeros"
        return "watched" if self._too_dense and not self._steps_left else "plain"

    def _fastest(self, batch: Batch) -> Way | None:
        """Return None where the ordinary step is the best for a while."""
        self._too_dense = False
        if self.missing:
            return None
        if is_lazy(batch.model):
            return "plain"
        checks = _FLOPS_A_STEP * _threads(batch)
        parameters = sum(weight.numel() for weight in batch.model.parameters())
        # An upper bound on the work of usual layers, which spares a tiny model the trial passes.
        if batch.rows < _FEWEST_ROWS or parameters * batch.elements < checks:
            return None
        if self.share is None:
            return "watched"
        if self.share > _LARGEST_SHARE:
            self._too_dense = True
            return None
        if self._probes >= _MOST_PROBES_IN_A_ROW:
            # The settings change with every step, and judging them would cost more than it saves.
            self._probes = 0
            return None
        profile = self.profile(batch)
        if profile.settles:
            return "plain"
        least = _LEAST_SAVING * (profile.forward_work + profile.backward_work) * batch.elements
        savings = _savings(batch, profile, self.share)
        if savings and max(savings.values()) > least + checks:
            return max(savings, key=savings.__getitem__)
        self._too_dense = any(s > least + checks for s in _savings(batch, profile, 0).values())
        return None

    def profile(self, batch: Batch, most_rows: int | None = None) -> Profile:
        """Probe the model, unless it was probed in this mode and with these settings."""
        model = unwrapped(batch.model)
        key = _mode(model, batch, (most_rows, most_rows or batch.rows.bit_length()))
        known = self._profiles.get(key)
        if known and (known.settles or known.failure):
            known = None
        # A model that keeps all its rows is safe under any settings. A criterion may start to mix.
        owners = [batch.criterion, model] if known and known.independent else [batch.criterion]
        if known and known.settings[: len(owners)] == [*map(settings_of, owners)]:
            self.latest, self._probes = known, 0
            return known
        self.latest = probe(Batch(model, batch.criterion, batch.inputs, batch.targets), most_rows)
        self.latest.settings = [settings_of(batch.criterion), settings_of(model)]
        self._profiles[key], self._probes = self.latest, self._probes + 1
        return self.latest

    def state_dict(self) -> dict[str, Any]:
        profiles = {key: asdict(profile) for key, profile in self._profiles.items()}
        choice = [self.share, self._workload, self._steps_left, self._too_dense, self._skipping]
        return {"profiles": profiles, "probes": self._probes, "choice": choice}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._profiles = {key: Profile(**fields) for key, fields in state["profiles"].items()}
        choice = state["choice"]
        self.share, self._workload, self._steps_left, self._too_dense, self._skipping = choice
        self._probes = state.get("probes", 0)


def is_lazy(model: nn.Module) -> bool:
    """Tell whether the model's first pass has yet to create its parameters."""
    return any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers())))


def chunk_size(batch: Batch, profile: Profile) -> int:
    """Return how many rows keep a CPU's activations in its cache, yet repay the cost of a call."""
    measured = profile.widest and profile.forward_work > 0
    # Chunks would draw other dropout masks than the whole batch does.
    if not batch.first.is_cpu or profile.dropout or not measured:
        return batch.rows
    elements = batch.elements / batch.rows
    fitting = _CACHE_BYTES_A_THREAD * _threads(batch) / (profile.widest * elements)
    repaying = _WORK_TO_OVERHEAD * _overhead(batch, profile) / (profile.forward_work * elements)
    return int(max(fitting, repaying, ROWS))


def _savings(batch: Batch, profile: Profile, share: float) -> dict[Way, float]:
    """Return the work that each exact way saves when this share of the rows has weight."""
    savings: dict[Way, float] = {}
    elements = batch.elements
    if profile.independent:
        saved = (1 - share) * profile.backward_work - share * profile.forward_work
        saved -= _FLOPS_A_DRAW * profile.dropout
        savings["tail_only"] = saved * elements - _overhead(batch, profile)
    if profile.skippable_work and not any(map(is_compiled, batch.model.modules())):
        watching = _WATCHING_TO_STARTING * _starting(batch, profile)
        savings["skip_zeros"] = (1 - share) * profile.skippable_work * elements - watching
    return savings


def _threads(batch: Batch) -> int:
    return torch.get_num_threads() if batch.first.is_cpu else _THREADS_AN_ACCELERATOR


def _starting(batch: Batch, profile: Profile) -> float:
    return profile.operations * _FLOPS_AN_OPERATION * _threads(batch)


def _overhead(batch: Batch, profile: Profile) -> float:
    """The cost of a forward pass on no rows: starting each operation and reading each weight."""
    weights = sum(weight.nbytes for weight in batch.model.parameters())
    return _starting(batch, profile) + FLOPS_A_BYTE * weights


def _mode(model: nn.Module, batch: Batch, rows: object) -> int:
    """Sum up what a profile depends on, in a number that is the same in another process."""
    device = batch.first.device.type
    code = getattr(batch.criterion, "__code__", None)
    facts = [
        (code.co_name, code.co_firstlineno) if code else type(batch.criterion).__name__,
        (device, torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device), rows),
        [*batch.arguments()],
        [tensor.shape[:1] == (batch.rows,) for tensor in tensors_in(batch.inputs)],
        [module.training for module in model.modules()],
        [(weight.requires_grad, weight.itemsize) for weight in model.parameters()],
    ]
    return zlib.crc32(repr(facts).encode())
