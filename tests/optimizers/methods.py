"""Every stochastic method, built for the same rows."""

import torch

from riskzoo_core import registry

ROWS = 400
_GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(ROWS, 3, generator=_GENERATOR)
Y = X.sum(1) + X[:, 0].square() + torch.randn(ROWS, generator=_GENERATOR)
GROUPS = (X[:, 0] > 1).long()
OPTIONS = {
    "first_order": {"risk": "cvar", "warn": False},
    "rolling": {"risk": "cvar"},
    "trunc_cvar": {},
    "soft_cvar": {},
    "ada_cvar": {"rows": ROWS},
    "cressie_read_dro": {},
    "marginal_dro": {"features": X},
    "group_dro": {"groups": GROUPS},
    "tilted": {"t": 0.1, "rows": ROWS},
}


def build(name, device="cpu", **options):
    """Return a blank linear model's weights, and the method on Adam."""
    w = torch.zeros(3, device=device, requires_grad=True)
    adam = torch.optim.Adam([w], lr=0.05)
    return w, registry.get(name, optimizer=adam, **OPTIONS[name] | options)


def batches(method, steps, size=50):
    for step in steps:
        if hasattr(method, "draw"):
            yield method.draw(size)
        else:
            yield torch.randperm(ROWS, generator=torch.Generator().manual_seed(step))[:size]


def run(w, method, steps):
    x, y = X.to(w.device), Y.to(w.device)
    for rows in batches(method, steps):
        method.zero_grad()
        method.step((x[rows] @ w - y[rows]).square(), rows)
    return w.detach()


def weigh(method, losses, rows):
    """Return the objective of a batch and its gradient."""
    leaf = losses.clone().requires_grad_()
    value = method.objective(leaf, rows)
    return value.detach(), torch.autograd.grad(value, leaf)[0]
