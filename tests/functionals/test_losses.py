import pytest
import torch

from riskzoo_core import RiskzooError, registry
from riskzoo_functionals import loss_derivatives


def rows(name):
    torch.manual_seed(0)
    if name == "cross_entropy":
        return torch.randn(6, 3).double(), torch.randint(3, (6,))
    return torch.randn(6, 1).double(), torch.randn(6).double()


@pytest.mark.parametrize("name", ["squared", "absolute", "cross_entropy"])
@pytest.mark.parametrize("plain", [False, True], ids=["declared", "function"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_derivatives_match_the_whole_hessian(name, plain, mode):
    loss, (outputs, targets) = registry.as_loss(name), rows(name)
    first = torch.func.grad(lambda x: loss(x, targets).sum())(outputs)
    hessian = torch.autograd.functional.hessian(lambda x: loss(x, targets).sum(), outputs)
    with mode():
        change = torch.randn_like(outputs)
        found = loss_derivatives(loss.__call__ if plain else loss, outputs + 0, targets + 0)
        torch.testing.assert_close(found.first, first)
        torch.testing.assert_close(found.second, torch.einsum("ijij->ij", hessian))
        expected = torch.einsum("ijkl,kl->ij", hessian, change)
        torch.testing.assert_close(found.times_hessian(change), expected)


def test_a_linear_loss_has_no_curvature():
    found = loss_derivatives(lambda x, y: 3 * x[:, 0] - y, *rows("squared"))
    assert found.first.tolist() == [[3]] * 6
    assert found.second.tolist() == [[0]] * 6


def test_a_detached_loss_is_refused():
    with pytest.raises(RiskzooError, match="no gradient"):
        loss_derivatives(lambda x, y: x.detach()[:, 0] - y, *rows("squared"))
