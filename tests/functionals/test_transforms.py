"""Risks under torch's transforms and on other devices."""

import pytest
import torch
from functionals.zoo import EVERY, build, value_and_gradient
from simulated_gpu import never_waiting
from torch.autograd import forward_ad
from torch.testing import assert_close

from riskzoo_core.errors import RiskzooError

SOLVED = ("evar", "smooth_cvar", "cressie_read")
every_risk = pytest.mark.parametrize("spec", EVERY)
generator = torch.Generator().manual_seed(0)
LOSSES = torch.randn(3, 12, generator=generator).round(decimals=1)
WEIGHTS = torch.randint(0, 3, (3, 12), generator=generator).float()


@every_risk
@pytest.mark.filterwarnings("error")
def test_vmap_of_grad(spec):
    risk = build(spec, 12)
    gradient, value = torch.vmap(torch.func.grad_and_value(risk))(LOSSES)
    assert_close((value, gradient), value_and_gradient(risk, LOSSES, dim=1))
    mapped = torch.vmap(lambda weights: risk(LOSSES[0], weights=weights))(WEIGHTS)
    assert_close(mapped, risk(LOSSES[0].expand(3, 12), weights=WEIGHTS, dim=1))


def check_compiled(spec, backend, calls, **options):
    torch.compiler.reset()
    risk = build(spec, 12)
    compiled = torch.compile(risk, fullgraph=True, backend=backend, **options)
    for losses, keywords in calls:
        expected = value_and_gradient(risk, losses, **keywords)
        assert_close(value_and_gradient(compiled, losses, **keywords), expected)


@pytest.mark.parametrize("spec", [spec for spec in EVERY if not spec.startswith(SOLVED)])
def test_compiles_to_one_graph(spec):
    check_compiled(spec, "eager", [(LOSSES, {"dim": 1})])


@pytest.mark.slow
@every_risk
def test_compiles_with_weights_and_a_changing_batch(spec):
    calls = [(LOSSES, {"weights": WEIGHTS, "mask": WEIGHTS < 2}), (LOSSES, {}), (LOSSES[:2], {})]
    check_compiled(spec, "eager" if spec.startswith(SOLVED) else "aot_eager", calls)


@every_risk
def test_never_reads_from_the_device(spec):
    # The meta device has shapes and no numbers, so any attempt to read one raises.
    losses, weights = LOSSES.to("meta"), WEIGHTS.to("meta")
    keywords = [{}, {"weights": weights, "mask": weights > 0}]
    for extra in keywords[1:] if spec.startswith(SOLVED) else keywords:
        value, gradient = value_and_gradient(build(spec, 12, "meta"), losses, dim=1, **extra)
        assert (value.shape, gradient.shape, value.device.type) == ((3,), (3, 12), "meta")


@every_risk
def test_forward_mode_gives_the_same_slope(spec):
    risk = build(spec, 12)
    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(risk(forward_ad.make_dual(LOSSES[0], LOSSES[1]))).tangent
    assert_close(slope, value_and_gradient(risk, LOSSES[0])[1] @ LOSSES[1])


@every_risk
def test_second_derivatives_are_right_or_refused(spec):
    losses = torch.linspace(0, 2, 6, dtype=torch.float64).square().requires_grad_()
    if spec.startswith(SOLVED):
        with pytest.raises(RiskzooError, match="no second derivative"):
            torch.autograd.grad(build(spec, 6)(losses), losses, create_graph=True)
    else:
        assert torch.autograd.gradgradcheck(build(spec, 6), losses, fast_mode=True)


@every_risk
def test_autocast_and_inference_mode_change_nothing(spec):
    risk = build(spec, 12)
    with torch.inference_mode():
        inferred = risk(LOSSES[0].clone())
    with torch.autocast("cpu"):
        cast = value_and_gradient(risk, LOSSES[0])
    assert_close(cast, value_and_gradient(risk, LOSSES[0]))
    assert_close(inferred, cast[0])


@pytest.mark.gpu
@every_risk
def test_a_gpu_matches_the_cpu_without_waiting(spec, gpu):
    risk, losses = build(spec, 12, gpu), LOSSES.to(gpu)
    for columns in ({}, {"weights": WEIGHTS}, {"mask": WEIGHTS > 0}):
        moved = {name: values.to(gpu) for name, values in columns.items()}
        with never_waiting(gpu):
            found = value_and_gradient(risk, losses, dim=1, **moved)
        expected = value_and_gradient(build(spec, 12), LOSSES, dim=1, **columns)
        assert_close(found, expected, check_device=False)
        # Columns that are still on the CPU follow the losses.
        assert_close(value_and_gradient(build(spec, 12), losses, dim=1, **columns), found)
