"""A third-party risk: this file and a pyproject are the whole plugin."""

import torch


class Expectile:
    """The level at which excess losses, weighted `tau`, balance the shortfalls.

    It solves tau * mean((l - e)+) = (1 - tau) * mean((e - l)+) for e. At tau = 0.5 that is the
    mean, and towards 1 it nears the maximum.
    """

    interface_version = 1
    traits = frozenset({"monotone", "convex", "translation_equivariant", "positively_homogeneous"})

    def __init__(self, tau: float = 0.9) -> None:
        if not 0.5 <= tau < 1:
            raise ValueError(f"tau must be in [0.5, 1), not {tau}")
        self.tau = tau
        self.description = f"expectile at {tau:.0%}"

    def __call__(self, losses: torch.Tensor) -> torch.Tensor:
        # The expectile is the largest mean that gives the k worst losses the weight tau and the
        # others 1 - tau, so one sort finds it exactly.
        worst_first = losses.flatten().sort(descending=True).values
        counts = torch.arange(1, losses.numel() + 1, dtype=losses.dtype, device=losses.device)
        extra, base = 2 * self.tau - 1, 1 - self.tau
        totals = extra * worst_first.cumsum(0) + base * losses.sum()
        return (totals / (extra * counts + base * losses.numel())).max()
