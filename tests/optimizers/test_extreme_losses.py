"""One extreme row must not steer the state of a stochastic method."""

import pytest
import torch

from riskzoo_core import registry


def build(name, **options):
    return registry.get(name, optimizer=torch.optim.SGD([torch.zeros(1)]), **options)


@pytest.mark.parametrize("name", ["trunc_cvar", "soft_cvar", "ada_cvar"])
@pytest.mark.parametrize("alpha", [0.2, 0.02])
def test_the_threshold_stays_at_the_quantile(name, alpha):
    losses = torch.rand(512, generator=torch.Generator().manual_seed(0))
    losses[0] = 1e12
    method = build(name, alpha=alpha, **({"rows": 512} if name == "ada_cvar" else {}))
    for rows in torch.arange(512).repeat(10).split(32):
        method.objective(losses[rows], rows)
    assert method.state["eta"].item() == pytest.approx(1 - alpha, abs=0.06)


def test_the_threshold_leaves_a_value_that_nearly_all_losses_share():
    losses, method = torch.zeros(1000), build("trunc_cvar", alpha=0.01)
    losses[:20] = torch.linspace(1, 2, 20)
    method.objective(0 * losses)
    for _ in range(400):
        method.objective(losses)
    assert method.state["eta"].item() == pytest.approx(1.5, abs=0.1)


def test_the_neighbours_of_ordinary_rows_are_found_beside_an_extreme_one():
    features = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))

    def edges(extreme):
        features[0] = extreme
        found = build("marginal_dro", features=features).edges
        return set(map(tuple, found[:, (found > 0).all(0)].T.tolist()))

    # The path through all the rows, which is a seventh of the edges, may run otherwise.
    assert len(edges(1e12) & edges(100)) > 0.85 * len(edges(100))
