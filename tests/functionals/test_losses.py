import pytest
import torch
from components import built_in

from riskzoo_core import RiskzooError, registry, traits_of
from riskzoo_functionals import log_exposure, loss_derivatives, loss_of_predictions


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


@pytest.mark.gpu
@pytest.mark.parametrize("name", built_in("losses"))
def test_a_gpu_gives_the_same_losses_and_derivatives(name, gpu):
    loss = registry.as_loss(name)
    outputs, targets = rows("cross_entropy" if "classification" in traits_of(loss) else "squared")

    def results(device):
        x, y = outputs.to(device), targets.abs().to(device)
        found = loss_derivatives(loss, x, y)
        return loss(x, y), found.first, found.second

    torch.testing.assert_close(results(gpu), results("cpu"), check_device=False)


def test_a_linear_loss_has_no_curvature():
    found = loss_derivatives(lambda x, y: 3 * x[:, 0] - y, *rows("squared"))
    assert found.first.tolist() == [[3]] * 6
    assert found.second.tolist() == [[0]] * 6


def test_a_detached_loss_is_refused():
    with pytest.raises(RiskzooError, match="no gradient"):
        loss_derivatives(lambda x, y: x.detach()[:, 0] - y, *rows("squared"))


@pytest.mark.parametrize("power", [1, 1 + 1e-9, 1.3, 2 - 1e-9, 2])
def test_a_deviance_keeps_its_digits_near_a_perfect_fit_and_at_the_ends_of_its_powers(power):
    # For a small relative error r, every deviance is y^(2 - p) * r^2.
    targets = torch.tensor([1e-6, 1, 1e9], dtype=torch.float64)
    losses = loss_of_predictions(f"tweedie:power={power}", targets * (1 + 1e-6), targets)
    torch.testing.assert_close(losses, targets ** (2 - power) * 1e-12, rtol=1e-5, atol=0)


@pytest.mark.parametrize("spec", ["poisson", "tweedie:power=1.9"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_row_without_exposure_has_no_loss_and_no_derivatives(spec, dtype):
    loss, zero = registry.as_loss(spec), torch.zeros(1, dtype=dtype)
    outputs = log_exposure(zero)[:, None].to(dtype)
    for form in (loss, loss.__call__):
        found = loss_derivatives(form, outputs, zero)
        assert form(outputs, zero) == found.first == found.second == 0


def test_the_variants_of_cross_entropy_follow_their_formulas():
    chances, targets = torch.tensor([[0.7, 0.2, 0.1]] * 2).double(), torch.tensor([0, 2])
    p = chances[0, targets]
    expected = {
        "label_smoothing:epsilon=0.3": -0.7 * p.log() - 0.1 * chances.log().sum(1),
        "focal:gamma=0.5": -(1 - p).sqrt() * p.log(),
        "generalized_cross_entropy:q=0.5": 2 * (1 - p.sqrt()),
    }
    for spec, losses in expected.items():
        torch.testing.assert_close(loss_of_predictions(spec, chances, targets), losses)
        sure = loss_derivatives(registry.as_loss(spec), 1e4 * chances, targets)
        assert (sure.first + sure.second).isfinite().all()
