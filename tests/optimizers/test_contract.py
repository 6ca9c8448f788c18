"""What every stochastic method promises."""

import io
import math

import pytest
import torch
from components import built_in
from optimizers.methods import GROUPS, OPTIONS, ROWS, X, Y, batches, build, run, weigh
from simulated_gpu import never_waiting

from riskzoo_core import RiskOptimizer, RiskzooError, across_ranks, registry
from riskzoo_core.errors import DivergedError
from riskzoo_optimizers import stochastic

every_method = pytest.mark.parametrize("name", OPTIONS)
stateful = pytest.mark.parametrize("name", [name for name in OPTIONS if name != "first_order"])
LOSSES = Y.double().square()


def same_state(first, second):
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def test_every_stochastic_built_in_is_covered():
    own = built_in("optimizers", "riskzoo-optimizers")
    assert {name for name in own if hasattr(registry.load(name), "step")} == set(OPTIONS)


@every_method
def test_a_resumed_run_is_bit_identical(name):
    w, method = build(name)
    assert isinstance(method, RiskOptimizer)
    run(w, method, range(11))
    file = io.BytesIO()
    torch.save([w.detach(), method.state_dict()], file)
    file.seek(0)
    weights, state = torch.load(file, weights_only=True)
    other, resumed = build(name)
    other.detach().copy_(weights)
    resumed.load_state_dict(state)
    assert run(other, resumed, range(11, 30)).equal(run(w, method, range(11, 30)))


def test_a_state_of_another_method_or_other_rows_is_refused():
    state = build("ada_cvar")[1].state_dict()
    for _, method in (build("trunc_cvar"), build("ada_cvar", rows=ROWS + 1)):
        with pytest.raises(RiskzooError, match="not saved by"):
            method.load_state_dict(state)


@every_method
@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_the_units_of_the_loss_change_no_weight(name, unit):
    _, plain = build(name)
    _, scaled = build(name, **({"t": 0.1 / unit} if name == "tilted" else {}))
    for rows, same in zip(batches(plain, range(20)), batches(scaled, range(20)), strict=True):
        value, weights = weigh(plain, LOSSES[rows], rows)
        scaled_value, scaled_weights = weigh(scaled, LOSSES[same] * unit, same)
        torch.testing.assert_close(scaled_weights, weights)
        torch.testing.assert_close(scaled_value / unit, value)


@pytest.mark.parametrize("wide", [True, False], ids=["float64", "float32"])
@pytest.mark.parametrize(
    ("name", "risk"),
    [
        ("rolling", "cvar"),
        ("trunc_cvar", "cvar"),
        ("soft_cvar", "cvar"),
        ("ada_cvar", "cvar"),
        ("cressie_read_dro", "cressie_read"),
        ("group_dro", "worst_group"),
        ("tilted", "entropic:t=0.1"),
    ],
)
def test_the_objective_estimates_the_risk_and_its_weights_sum_to_one(name, risk, wide, monkeypatch):
    if not wide:
        monkeypatch.setattr(stochastic, "widest_float", lambda _: torch.float32)
    losses = LOSSES.clamp(max=30)
    _, method = build(name)
    seen = [weigh(method, losses[rows], rows) for rows in batches(method, range(300))][100:]
    exact = registry.get(risk)(losses, **({"groups": GROUPS} if name == "group_dro" else {}))
    assert sum(value for value, _ in seen) / len(seen) == pytest.approx(exact.item(), rel=0.05)
    assert sum(weights.sum() for _, weights in seen) / len(seen) == pytest.approx(1, abs=0.1)


@every_method
@pytest.mark.parametrize("loss", [0.0, math.log(2)])
def test_tied_losses_as_of_a_blank_classifier_give_a_gradient(name, loss):
    _, method = build(name)
    value, weights = weigh(method, torch.full((ROWS,), loss), torch.arange(ROWS))
    assert value == pytest.approx(loss, abs=1e-6)
    assert weights.min() > 0
    assert weights.isfinite().all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"alpha": 1}) for name in OPTIONS if name.endswith("cvar")),
        ("cressie_read_dro", {"rho": 0}),
        ("marginal_dro", {"kappa": 0}),
        ("tilted", {"t": 0}),
        ("group_dro", {"groups": ["all"] * ROWS}),
    ],
)
def test_the_mildest_setting_is_the_mean(name, options):
    value, weights = weigh(build(name, **options)[1], LOSSES[:8], torch.arange(8))
    torch.testing.assert_close(value, LOSSES[:8].mean())
    torch.testing.assert_close(weights, torch.full_like(weights, 1 / 8))


@every_method
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_batch_that_is_not_finite_raises_and_changes_nothing(name, bad):
    w, method = build(name)
    before, weights = run(w, method, range(3)).clone(), method.state_dict()["state"]
    with pytest.raises(DivergedError, match="Training diverged"):
        method.step(torch.tensor([1.0, bad]) + w.sum(), torch.arange(2))
    assert same_state(method.state, weights)
    assert w.equal(before)


@stateful
def test_off_the_cpu_such_a_batch_gives_nan_and_changes_nothing(name):
    w, method = build(name)
    run(w, method, range(7))
    before = method.state_dict()["state"]
    losses = LOSSES[:50].index_fill(0, torch.tensor(3), math.inf)
    value, _ = method._weigh_blind(losses, torch.arange(50))
    assert value.isnan()
    assert same_state(method.state, before)


@stateful
def test_after_the_first_step_nothing_is_read_from_the_device(name):
    """Reading any value of a tensor on the meta device raises."""
    w, method = build(name)
    run(w, method, range(1))
    state = method.state_dict()
    w, method = build(name, "meta")
    method.load_state_dict(state | {"optimizer": method.optimizer.state_dict()})
    for rows in batches(method, range(10)):
        assert method.objective(w.sum() * torch.ones(50, device="meta"), rows).is_meta
    assert all(value.is_meta for value in method.state.values())


@pytest.mark.gpu
@every_method
def test_a_gpu_agrees_with_the_cpu_and_never_waits(name, gpu):
    w, method = build(name, gpu)
    torch.testing.assert_close(
        run(w, method, range(5)).cpu(), run(*build(name), range(5)), atol=1e-3, rtol=0
    )
    assert all(value.device.type == gpu for value in method.state.values())
    losses, rows = torch.rand(50, device=gpu), torch.arange(50, device=gpu)
    with never_waiting(gpu):
        for _ in batches(method, range(20)):
            method.objective(losses, rows)


@every_method
def test_half_precision_columns_of_losses_are_taken_across_ranks(name):
    losses = LOSSES[:50, None].bfloat16().requires_grad_()
    value = across_ranks(build(name)[1].objective)(losses, indices=torch.arange(50)[:, None])
    value.backward()
    expected, _ = weigh(build(name)[1], losses.detach().flatten().float(), torch.arange(50))
    assert value.dtype == torch.float32
    assert value == expected
    assert losses.grad.sum() > 0


def test_the_threshold_settles_as_the_scheduler_lowers_the_rate():
    w, method = build("trunc_cvar")
    schedule = torch.optim.lr_scheduler.OneCycleLR(method.optimizer, 0.1, total_steps=400)
    etas = []
    for rows in batches(method, range(400)):
        method.step(LOSSES[rows] + 0 * w.sum())
        schedule.step()
        etas.append(method.state["eta"])
    assert (etas[-1] < LOSSES).double().mean() == pytest.approx(0.1, abs=0.01)
    assert torch.stack(etas[-20:]).std() < torch.stack(etas[100:200]).std() / 20


def test_tilted_on_all_the_rows_is_the_exact_gradient_even_for_huge_losses():
    _, method = build("tilted", t=2.0)
    for losses in (LOSSES * 1e4, LOSSES / 10):
        value, weights = weigh(method, losses, None)
        torch.testing.assert_close(weights, (2 * losses).softmax(0))
        torch.testing.assert_close(value, ((2 * losses).logsumexp(0) - math.log(ROWS)) / 2)


def test_first_order_warns_once_of_a_tail_of_a_few_rows():
    _, method = build("first_order", warn=True)
    with pytest.warns(UserWarning, match="about 1.6 rows.*Use rolling") as caught:
        values = [method.objective(LOSSES[:16]) for _ in range(2)]
    assert len(caught) == 1
    assert values[0] == registry.get("cvar")(LOSSES[:16])


def test_rolling_removes_the_bias_of_small_batches():
    """The CVaR of Exp(1) at 0.01 is 1 + ln(100), and the largest of 8 draws averages 2.72."""
    losses = torch.empty(1000, 8).exponential_(generator=torch.Generator().manual_seed(0))
    _, method = build("rolling", risk="cvar:alpha=0.01")
    trained = [weigh(method, batch, None)[1] @ batch for batch in losses]
    assert sum(trained) / len(trained) == pytest.approx(1 + math.log(100), rel=0.2)


def test_rolling_gives_a_rare_group_its_weight():
    groups = torch.arange(ROWS) < 8
    _, method = build("rolling", risk="group_balanced", groups=groups)
    shares = [
        weigh(method, LOSSES[rows], rows)[1][groups[rows]].sum()
        for rows in batches(method, range(600), size=10)
    ]
    assert sum(shares) / len(shares) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("trunc_cvar", {"alpha": 0}, "alpha must be a number above 0 and at most 1"),
        ("soft_cvar", {"temperature": 0}, "temperature must be"),
        ("ada_cvar", {"rows": 0}, "rows must be a whole number"),
        ("cressie_read_dro", {"alpha": 0.1, "rho": 1}, "not both"),
        ("cressie_read_dro", {"k": 1}, "k must be"),
        ("marginal_dro", {"features": X[:, 0]}, "features must be a matrix"),
        ("marginal_dro", {"features": X / 0}, "finite numbers"),
        ("marginal_dro", {"neighbours": 10**6}, "at most 100"),
        ("group_dro", {"groups": []}, "one label for each training row"),
        ("tilted", {"t": math.nan}, "t must be a finite number"),
        ("rolling", {"window": 0}, "window must be"),
        ("first_order", {"risk": "worst_group"}, "needs the groups"),
    ],
)
def test_bad_arguments_are_refused(name, options, message):
    with pytest.raises(RiskzooError, match=message):
        build(name, **options)


@pytest.mark.parametrize(
    ("losses", "rows", "message"),
    [
        (torch.tensor(1.0), torch.arange(1), "reduction='none'"),
        (torch.ones(0), torch.arange(0), "one loss for each example"),
        (torch.ones(3), None, "row numbers"),
        (torch.ones(3), torch.arange(2), "each of the 3 losses"),
        (torch.ones(2), torch.tensor([0, ROWS]), "from 0 to 399"),
        (torch.ones(2), torch.tensor([-1, 0]), "from 0 to 399"),
    ],
)
def test_bad_batches_are_refused(losses, rows, message):
    with pytest.raises(RiskzooError, match=message):
        build("ada_cvar")[1].objective(losses, rows)
