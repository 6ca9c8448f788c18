"""The optimizers under ``riskzoo train``: the choice, the pairs and the defaults."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from components import built_in
from optimizers.problems import as_problem, classification, regression

from riskzoo_core import Data, RiskzooError, Split, registry, train
from riskzoo_core.arguments import parameters_of
from riskzoo_core.errors import UnsuitableError

slow = pytest.mark.slow
NETWORK = torch.nn.Sequential(torch.nn.Linear(6, 1))
SPECTRAL = {"mean", "cvar", "extremile", "exponential_spectral", "spectral"}
OTHER_CONVEX = {"entropic", "evar", "smooth_cvar", "cressie_read", "worst_group"}
OTHER_CONVEX |= {"mean_variance", "mean_semideviation", "group_balanced"}
CVAR = {"cvar", "mean"}
OPTIMIZERS = built_in("optimizers", "riskzoo-optimizers")
ACCEPTED = {
    "newton": SPECTRAL,
    "prospect": SPECTRAL,
    "lbfgs": SPECTRAL | OTHER_CONVEX,
    "interior_point": set(),  # It takes neither default loss.
    "trunc_cvar": CVAR,
    "ada_cvar": CVAR,
    "marginal_dro": CVAR,
    "soft_cvar": CVAR | {"smooth_cvar"},
    "cressie_read_dro": CVAR | {"cressie_read"},
    "group_dro": {"worst_group"},
    "tilted": {"entropic"},
}


def small(kind, rows=120, unit=1.0):
    problem = regression(0, rows) if kind == "numbers" else classification(0, rows, distance=1.5)
    x, groups = problem.x[:, :-1].float(), {"side": problem.groups.numpy()}
    if kind == "numbers":
        return Data({"train": Split(x, problem.y * unit, groups)})
    if kind == "images":
        x = x[:, :3, None, None].expand(-1, -1, 20, 20).contiguous()
    return Data({"train": Split(x, problem.groups, groups)}, ("no", "yes"))


def quick(data, *arguments, **options):
    return train(data, *arguments, confidence=None, **options)


def value_of(run, metric, split="train", group=None):
    wanted = (metric, split, group)
    return next(r["value"] for r in run.records if (r["metric"], r["split"], r["group"]) == wanted)


@pytest.mark.parametrize(
    ("risk", "model", "batch_size", "epochs", "chosen"),
    [
        ("mean", None, 64, None, "newton"),
        ("cvar:alpha=0.001", None, 64, None, "newton"),
        ("evar", None, 64, None, "lbfgs"),
        ("worst_group", None, 64, None, "lbfgs"),
        ("entropic:t=-1", None, 64, None, "lbfgs"),
        ("entropic:t=-1", NETWORK, 64, None, "tilted"),
        ("trimmed", None, 64, None, "lbfgs"),
        ("trimmed", NETWORK, 64, None, "rolling"),
        ("trimmed:alpha=0.2", NETWORK, 256, None, "first_order"),
        ("value_at_risk", None, 64, None, "rolling"),
        ("mean", NETWORK, 2, None, "first_order"),
        ("cvar", NETWORK, 256, None, "first_order"),
        ("cvar", NETWORK, 64, None, "ada_cvar"),
        ("cvar", NETWORK, 64, 2, "trunc_cvar"),
        ("cvar:alpha=0.001", NETWORK, 2000, None, "first_order"),
        ("smooth_cvar", NETWORK, 64, None, "soft_cvar"),
        ("cressie_read", NETWORK, 512, None, "cressie_read_dro"),
        ("entropic", NETWORK, 512, None, "tilted"),
        ("worst_group", NETWORK, 512, None, "group_dro"),
        ("group_balanced", NETWORK, 64, None, "rolling"),
        ("evar", NETWORK, 64, None, "rolling"),
        ("inverted_cvar:alpha=0.05", NETWORK, 64, None, "rolling"),
        (lambda losses: losses.square().mean(), None, 64, None, "first_order"),
        (lambda losses: losses.square().mean(), None, 4, None, "rolling"),
    ],
)
def test_auto_chooses(risk, model, batch_size, epochs, chosen):
    problem = as_problem(regression(0), risk, model, batch_size, epochs=epochs)
    assert registry.get("auto").choose(problem) == chosen


def suits(risk, optimizer, model, kind):
    if optimizer in ("newton", "prospect", "lbfgs") and (model != "linear" or kind == "images"):
        return False
    if (optimizer, kind) == ("marginal_dro", "images"):
        return False
    if optimizer == "lbfgs" and risk in ("trimmed", "inverted_cvar", "doro"):
        return kind == "numbers"  # Classes need a penalty, which the refused cases lack.
    return optimizer in ("auto", "first_order", "rolling") or risk in ACCEPTED[optimizer]


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("linear", "numbers"),
        pytest.param("linear", "classes", marks=slow),
        pytest.param("mlp", "numbers", marks=slow),
        pytest.param("mlp", "classes", marks=slow),
        pytest.param("linear", "images", marks=slow),
        pytest.param("convnet:width=2", "images", marks=slow),
    ],
)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_pair_trains_or_is_refused_with_those_that_do(optimizer, model, kind):
    data, penalty = small(kind), {"l2": 0} if optimizer == "lbfgs" else {}
    # The search for a penalty takes most of the time, and the linear classifiers cover it.
    options = {"epochs": 2, "batch_size": 40} | ({"l2": 0} if kind == "numbers" else {})
    for risk in built_in("functionals"):
        if suits(risk, optimizer, model, kind):
            run = quick(data, risk, optimizer, model, **options)
            assert run.training["optimizer"] == optimizer or optimizer == "auto"
            assert np.isfinite(run.outcomes["train"].losses).all(), risk
        else:
            with pytest.raises(
                UnsuitableError, match=r"It \w+ .*These optimizers do: .*first_order"
            ):
                quick(data, risk, optimizer, model, **options | penalty)


@slow
@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("name", built_in("datasets"))
def test_every_dataset_that_needs_no_file_trains(cli, tmp_path, name, model):
    factory = registry.load(name, "datasets")
    if "reads_files" in getattr(factory, "traits", ()):
        pytest.skip("reads files")
    wraps = "dataset" in parameters_of(factory)
    source = ["noisy_labels_shift", "--shift", name] if wraps else [name]
    for risk in ("cvar:alpha=0.5", "trimmed", "entropic:t=0.01"):
        options = ["--model", model, "--epochs", 2, "--out", tmp_path / "run", "--overwrite"]
        result = cli("train", *source, "--risk", risk, *options, "--json")
        assert result.exit_code == 0, result.stderr
        assert "with the optimizer" in result.stderr
        assert math.isfinite(json.loads(result.stdout)[0]["value"])


@slow
@pytest.mark.parametrize("model", ["vgg11", "torchvision:name=resnet18,pretrained=false"])
def test_the_large_networks_train_under_a_sampler(model):
    run = quick(small("images", 16), "cvar", "ada_cvar", model, epochs=1, batch_size=8, lr=1e-5)
    assert np.isfinite(run.outcomes["train"].losses).all()


@pytest.mark.parametrize(
    ("risk", "optimizer", "warning"),
    [
        ("cvar", "first_order", "tail of a batch of 16 holds about 1.6 rows"),
        ("worst_group", "first_order", "smallest group of a batch of 16"),
        ("cvar", "ada_cvar", "needs about 8 epochs"),
        ("cvar", "cressie_read_dro", "minimised an upper bound"),
        ("cvar", "marginal_dro", "its own objective"),
    ],
)
def test_another_objective_is_never_trained_in_silence(risk, optimizer, warning):
    (note,) = quick(small("numbers"), risk, optimizer, epochs=2, batch_size=16, l2=0).notes
    assert warning in note
    assert "--optimizer auto" in note


@pytest.mark.parametrize(
    ("risk", "optimizer"),
    [
        *(("cvar", name) for name in OPTIMIZERS if "cvar" in ACCEPTED.get(name, CVAR)),
        ("worst_group", "group_dro"),
        ("entropic:t={}", "tilted"),
        ("entropic:t={}", "lbfgs"),
    ],
)
def test_the_units_of_the_target_change_only_the_units_of_the_result(risk, optimizer):
    def losses(unit):
        data, spec = small("numbers", unit=unit), risk.format(0.5 / unit**2)
        epochs = None if optimizer == "lbfgs" else 8
        # Three methods are enough to show that the chosen penalty does not depend on them either.
        l2 = None if optimizer in ("newton", "lbfgs", "trunc_cvar") else 0.01
        run = quick(data, spec, optimizer, epochs=epochs, batch_size=60, l2=l2)
        return run.outcomes["train"].losses / unit**2

    plain = losses(1)
    for unit in (1000, 0.001):
        np.testing.assert_allclose(losses(unit), plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["first_order", "trunc_cvar", "ada_cvar"])
def test_divergence_is_one_clear_error(optimizer):
    with pytest.raises(RiskzooError, match=r"Training diverged.*learning rate"):
        quick(small("numbers"), "cvar", optimizer, torch_optimizer="sgd", lr=1e4, batch_size=60)


def test_lbfgs_takes_sample_weights_as_repeated_rows():
    source, counts = regression(0, 100), torch.arange(100) % 3
    rows = torch.arange(100).repeat_interleave(counts)
    repeated = replace(source, x=source.x[rows], y=source.y[rows], groups=source.groups[rows])
    for risk in ("evar", "worst_group"):
        problems = as_problem(source, risk, weights=counts), as_problem(repeated, risk)
        first, second = (registry.get("lbfgs").solve(each)["objective"] for each in problems)
        assert first == pytest.approx(second, rel=1e-5)


@slow
def test_lbfgs_finds_the_least_absolute_deviations():
    from sklearn.linear_model import QuantileRegressor

    data = small("numbers", 300, unit=50)
    x, y = data.splits["train"].inputs.numpy(), data.splits["train"].targets.numpy()
    best = np.abs(QuantileRegressor(alpha=0).fit(x, y).predict(x) - y).mean()
    run = quick(data, optimizer="lbfgs", loss="absolute")
    assert run.training["optimizer"] == "lbfgs"
    assert value_of(run, "mean") == pytest.approx(best, rel=1e-5)


def test_lbfgs_keeps_the_weights_finite_on_separable_classes_and_says_when_it_stops_early():
    x = torch.linspace(-1, 1, 40)[:, None]
    run = quick(Data({"train": Split(x, (x[:, 0] > 0).long())}, ("a", "b")), "entropic")
    assert "separated without error" in run.notes[0]
    assert run.training["converged"]
    assert "stopped after 2 steps" in quick(small("numbers"), "evar", epochs=2).notes[0]


def test_cvar_protects_the_minority():
    mean, cvar = (quick("minority_group", risk) for risk in ("mean", "cvar:alpha=0.1"))
    assert value_of(mean, "mean", "test", "minority") > 2
    assert value_of(cvar, "mean", "test", "minority") < 1.1


@slow
def test_group_dro_lifts_the_worst_group_on_adult(cli, data_dir, tmp_path):
    def worst_accuracy(*options):
        files = [data_dir / "adult-train.csv.gz", "--test", data_dir / "adult-test.csv.gz"]
        columns = ["--target", "income", "--group", "income", "--group", "sex"]
        out = ["--out", tmp_path / "run", "--overwrite", "--json"]
        records = json.loads(cli("train", *files, *columns, *options, *out).stdout)
        return min(r["value"] for r in records if (r["split"], r["metric"]) == ("test", "accuracy"))

    assert worst_accuracy() < 0.55
    assert worst_accuracy("--risk", "worst_group", "--optimizer", "group_dro") >= 0.78
