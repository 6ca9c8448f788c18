"""The promises of a per-example loss."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.functional import vhp, vjp

from riskzoo_core import registry
from riskzoo_core.testing.fixtures import Promise, require, require_close
from riskzoo_core.traits import traits_of


def promises(spec: str) -> list[Promise]:
    loss = registry.as_loss(spec)
    claims = {
        "convex": is_convex,
        "smooth": is_smooth,
        "nonnegative": is_nonnegative,
        "shift_invariant": is_shift_invariant,
        "no_minimum": has_no_minimum,
        "degree": scales_by_its_degree,
        "derivatives": declares_the_right_derivatives,
        "of_margin": matches_its_margin_form,
        "tangent_plane": lies_above_its_tangent_planes,
        "link": inverts_its_link,
        "log_link": inverts_its_link,
    }
    strange = traits_of(loss) - {"classification", "distorts_probabilities", *claims}
    require(not strange, f"{sorted(strange)} are not traits of a loss")
    made = (check for name, check in claims.items() if name in {*traits_of(loss), *dir(loss)})
    return [gives_each_row_its_own_loss, has_the_right_gradient, *dict.fromkeys(made)]


def _rows(spec: str) -> tuple[Any, Tensor, Tensor]:
    loss, outputs = registry.as_loss(spec), 2 * torch.randn(64, 3).double()
    if "classification" in traits_of(loss):
        return loss, outputs, torch.randint(3, (64,))
    return loss, outputs[:, :1].clone(), torch.rand(64).double() * 0.8 + 0.1


def gives_each_row_its_own_loss(spec: str) -> None:
    loss, x, y = _rows(spec)
    alone = torch.stack([loss(*row).sum() for row in zip(x.split(1), y.split(1), strict=True)])
    require_close(alone, loss(x, y), "a row's loss is NaN or depends on the other rows")


def has_the_right_gradient(spec: str) -> None:
    loss, x, y = _rows(spec)
    right = torch.autograd.gradcheck(loss, (x.requires_grad_(), y), raise_exception=False)
    require(right and loss(x, y).requires_grad, "its gradient differs from finite differences")


def is_convex(spec: str) -> None:
    loss, x, y = _rows(spec)
    chord = (loss(x, y) + loss(x.flip(0), y)) / 2
    require((loss((x + x.flip(0)) / 2, y) <= chord + 1e-9).all(), "a midpoint lies above its chord")


def is_smooth(spec: str) -> None:
    """Halve segments towards the larger change of slope, which at a kink never shrinks."""
    loss, x, y = _rows(spec)
    ends, jumps = torch.stack([x, x.flip(0)]), []
    for _ in range(30):
        points = torch.stack([ends[0], ends.mean(0), ends[1]])
        slopes = torch.stack([vjp(lambda at: loss(at, y).sum(), point)[1] for point in points])
        jumps.append(slopes.diff(dim=0).norm(dim=2, keepdim=True))
        ends = torch.where(jumps[-1][0] > jumps[-1][1], points[:2], points[1:])
    require(jumps[-1].max() <= 1e-3 * jumps[0].max(), "its gradient jumps")


def is_nonnegative(spec: str) -> None:
    loss, x, y = _rows(spec)
    require(loss(x, 10 * y if y.is_floating_point() else y).min() >= -1e-12, "a loss is negative")


def is_shift_invariant(spec: str) -> None:
    loss, x, y = _rows(spec)
    require_close(loss(x + 2.5, y), loss(x, y), "adding 2.5 to every output changed it")


def has_no_minimum(spec: str) -> None:
    loss, _, y = _rows(spec)
    losses = torch.stack([loss(size * torch.eye(3).double()[y], y) for size in (1, 5, 10, 20)])
    require((losses.diff(dim=0) < 0).all(), "it stops falling as the true class's logit grows")


def scales_by_its_degree(spec: str) -> None:
    loss, x, y = _rows(spec)
    complaint = f"tripling and moving outputs and targets did not multiply it by 3^{loss.degree}"
    require_close(loss(3 * x + 1, 3 * y + 1), 3**loss.degree * loss(x, y), complaint)


def declares_the_right_derivatives(spec: str) -> None:
    loss, x, y = _rows(spec)
    first, second = loss.derivatives(x, y)
    require_close(first, vjp(lambda at: loss(at, y).sum(), x)[1], "the first is not autograd's")
    found = second(x) if callable(second) else second * x
    require_close(found, vhp(lambda at: loss(at, y).sum(), x, x)[1], "the second is not autograd's")


def inverts_its_link(spec: str) -> None:
    loss, _, y = _rows(spec)
    outputs = y.log() if "log_link" in traits_of(loss) else loss.link(y)
    require_close(loss.inverse_link(outputs), y, "inverse_link does not undo the link")


def lies_above_its_tangent_planes(spec: str) -> None:
    loss, x, y = _rows(spec)
    slopes, depths = loss.tangent_plane(x, y, change := torch.randn_like(x) / 4)
    planes = loss(x, y) - depths + (slopes * change).sum(1)
    require((planes <= loss(x + change, y) + 1e-9).all(), "a plane cuts the loss")


def matches_its_margin_form(spec: str) -> None:
    loss, x, y = _rows(spec)
    margins = x[:, :2].diff() * (1 - 2 * (y[:, None] % 2))
    require_close(loss.of_margin(margins, y % 2), loss(x[:, :2], y % 2), "of_margin differs")
