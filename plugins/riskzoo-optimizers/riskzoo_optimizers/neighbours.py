"""A sparse graph of rows that lie close together."""

import torch
from torch import Tensor

_LEAF_ROWS = 2048
_TREES = 3
_CELLS_A_CHUNK = 1 << 22


def neighbour_graph(points: Tensor, neighbours: int, generator: torch.Generator) -> Tensor:
    """Return edges as two rows of row numbers: each point to its nearest, and a path through all.

    The neighbours are exact up to 2,048 points. Beyond that they are sought within the leaves of
    a few random trees, in near-linear time whatever the number of features.
    """
    n = len(points)
    nearest = torch.arange(n).unsqueeze(1).repeat(1, neighbours)
    distances = torch.full(nearest.shape, torch.inf)
    for _ in range(_TREES if n > _LEAF_ROWS else 1):
        leaves = _leaves(points, torch.arange(n), generator)
        for rows in leaves:
            nearest[rows], distances[rows] = _closer(points, rows, nearest[rows], distances[rows])
    # The path keeps the graph in one piece where many rows are equal or the data has clusters.
    path = torch.cat(leaves)
    starts = torch.cat([torch.arange(n).repeat_interleave(neighbours), path[:-1]])
    ends = torch.cat([nearest.flatten(), path[1:]])
    pairs = (starts.minimum(ends) * n + starts.maximum(ends))[starts != ends].unique()
    return torch.stack([pairs // n, pairs % n])


def lengths(points: Tensor, edges: Tensor) -> Tensor:
    """Return the distance along each edge."""
    chunks = edges.split(max(1, _CELLS_A_CHUNK // points.shape[1]), dim=1)
    return torch.cat([(points[start] - points[end]).norm(dim=1) for start, end in chunks])


def _leaves(points: Tensor, rows: Tensor, generator: torch.Generator) -> list[Tensor]:
    """Halve the rows again and again across random directions, keeping them in order."""
    own = points[rows]
    picked = own[torch.randint(len(rows), (8,), generator=generator)]
    # A blend of differences between rows follows the directions in which the data spreads.
    direction = torch.randn(8, generator=generator) @ (picked - picked.median(0).values)
    # Every part of a line must be put in the same order.
    rows = rows[(own @ (direction * direction[0].sign().add(0.5).sign())).argsort(stable=True)]
    del own
    if len(rows) <= _LEAF_ROWS:
        return [rows]
    return [leaf for half in rows.chunk(2) for leaf in _leaves(points, half, generator)]


def _closer(points: Tensor, rows: Tensor, known: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
    """Merge the nearest neighbours within a leaf into those already known."""
    own, wanted = points[rows], known.shape[1]
    own = own - own.median(0).values
    within = torch.cdist(own, own).fill_diagonal_(torch.inf)
    near, places = within.topk(min(wanted, len(rows)), largest=False)
    found = rows[places]
    near.masked_fill_((found.unsqueeze(2) == known.unsqueeze(1)).any(2), torch.inf)
    best, places = torch.cat([far, near], 1).topk(wanted, largest=False)
    return torch.cat([known, found], 1).gather(1, places), best
