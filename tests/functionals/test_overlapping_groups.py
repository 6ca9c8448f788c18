import numpy as np
import pytest
import torch
from functionals.zoo import on_both_paths, taking, value_and_gradient

from riskzoo_core import RiskzooError, across_ranks, registry


def test_a_row_may_belong_to_two_groups():
    # Group a holds rows 1, 2 and 4, and group b rows 3 and 4.
    groups = [["a", "-"], ["a", "-"], ["-", "b"], ["a", "b"]]
    risk = registry.get("worst_group:separate=true")
    value, weights = value_and_gradient(risk, [1.0, 2, 3, 10], groups=groups)
    assert (value, weights.tolist()) == (6.5, [0, 0, 0.5, 0.5])
    assert across_ranks(risk)(torch.tensor([1, 2, 3, 10]), groups=np.array(groups) == "-") == 6.5
    with pytest.raises(RiskzooError, match="broadcast"):
        registry.get("worst_group")([1.0, 2, 3, 10], groups=groups)


@on_both_paths
@pytest.mark.parametrize(("name", "reduce"), [("worst_group", max), ("group_balanced", np.mean)])
def test_each_attribute_is_taken_by_itself(path, name, reduce, device):
    rng = np.random.default_rng(0)
    losses, groups = rng.normal(size=(5, 30)), rng.integers(3, size=(30, 4))
    weights, mask = rng.uniform(size=30), rng.uniform(size=(5, 30)) < 0.7
    expected = []
    for row, counts in zip(losses, weights * mask, strict=True):
        members = [counts * (column == code) for column in groups.T for code in range(3)]
        expected.append(reduce([row @ each / each.sum() for each in members if each.any()]))
    risk = registry.get(name, separate=True)
    with taking(path if device == "cpu" else "device"):
        given = torch.tensor(losses, device=device)
        found = risk(given, groups=groups[None], weights=weights, mask=mask, dim=-1)
    np.testing.assert_allclose(found.cpu(), expected)
