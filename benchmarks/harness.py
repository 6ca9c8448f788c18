"""Timing riskzoo and a peer side by side."""

import ctypes
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

SECONDS_A_CASE = 0.6
MOST_ROUNDS = 25
_SHORTEST_SAMPLE = 0.005


@dataclass(frozen=True)
class Case:
    """One job, done by riskzoo and by a peer.

    Make the inputs in the generator just before yielding, so that only one case is in memory.

    Attributes:
        job: What is done, with the interface, such as "cvar forward and backward".
        size: The input, such as "64k losses, heavy ties".
        peer: The name of the library or plain baseline that ``theirs`` calls.
        theirs: None where there is nothing to compare with.
        target: The least acceptable ratio of their time to ours.
        rounds: The fewest timed calls of each side. With 1 there is no warm-up call either.
        peak_bytes: Reads the memory of our last call, where that ran in another process.
    """

    job: str
    size: str
    ours: Callable[[], object]
    peer: str = ""
    theirs: Callable[[], object] | None = None
    target: float = 1.0
    rounds: int = 3
    peak_bytes: Callable[[], int | None] | None = None


@dataclass(frozen=True)
class Measurement:
    """Median seconds a call, and the extra memory that one of our calls needed in this process."""

    ours: float
    theirs: float | None
    peak_bytes: int | None


def measure(case: Case) -> Measurement:
    """Alternate the two sides, so that a drift in the machine's speed affects both alike."""
    sides = [case.ours] if case.theirs is None else [case.ours, case.theirs]
    before = _reset_peak_memory()
    first = [_seconds(case.ours, 1)]
    peak = None if before is None else max(memory("VmHWM") - before, 0)
    if case.peak_bytes is not None:
        peak = case.peak_bytes()
    first += [_seconds(side, 1) for side in sides[1:]]
    samples = [[seconds] for seconds in first]
    if case.rounds > 1:
        warm = [_seconds(s, 1) if t < 0.1 else t for s, t in zip(sides, first, strict=True)]
        repeats = [max(1, int(_SHORTEST_SAMPLE / seconds)) for seconds in warm]
        samples = [[] for _ in sides]
        deadline = time.perf_counter() + SECONDS_A_CASE
        for done in range(MOST_ROUNDS):
            if done >= case.rounds and time.perf_counter() > deadline:
                break
            for side, repeat, sample in zip(sides, repeats, samples, strict=True):
                sample.append(_seconds(side, repeat))
    medians = [statistics.median(sample) for sample in samples]
    return Measurement(medians[0], medians[1] if case.theirs else None, peak)


def _seconds(function: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def _reset_peak_memory() -> int | None:
    """Only Linux lets a process reset its high-water mark."""
    try:
        # Memory that the allocator kept from an earlier case would be reused unseen.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return memory("VmRSS")


def memory(field: str, status: Path = Path("/proc/self/status")) -> int:
    """Read a size in bytes from a process's status file on Linux."""
    lines = status.read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))
