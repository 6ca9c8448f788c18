import pytest
import torch
from assessment.on_ranks import each_row_counts_once
from gradients.processes import run_in_processes
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from riskzoo_core import RiskzooError, assess

CRITERION = nn.CrossEntropyLoss(reduction="none")


@pytest.fixture
def problem():
    torch.manual_seed(0)
    x, y = torch.randn(50, 4), torch.randint(3, (50,))
    network = nn.Sequential(nn.Linear(4, 3), nn.Dropout(), nn.BatchNorm1d(3).eval())
    outputs = network[2](network[0](x)).detach()
    return network, TensorDataset(x, y), CRITERION(outputs, y), outputs.argmax(1) == y


def test_a_shuffling_loader_gives_every_row_in_order_and_leaves_no_trace(problem):
    network, rows, losses, correct = problem
    state, loader = torch.get_rng_state(), DataLoader(rows, 16, shuffle=True, drop_last=True)
    result = assess({"a": network, "b": network}, loader=loader, criterion=CRITERION)
    assert result.of("b").losses == pytest.approx(losses.numpy(), abs=1e-6)
    assert result.records()[2]["value"] == pytest.approx(correct.double().mean().item())
    assert [part.training for part in network] == [True, True, False]
    assert torch.equal(state, torch.get_rng_state())


def test_a_sampler_of_some_rows_is_respected(problem):
    network, rows, losses, _ = problem
    loader = DataLoader(rows, 2, sampler=SubsetRandomSampler([7, 3, 5]))
    found = assess(network, loader=loader, criterion=CRITERION).of().losses
    assert found == pytest.approx(losses[[3, 5, 7]].numpy(), abs=1e-6)


def test_a_criterion_that_averages_is_refused(problem):
    with pytest.raises(RiskzooError, match="reduction='none'"):
        assess(problem[0], loader=DataLoader(problem[1], 8), criterion=nn.CrossEntropyLoss())


@pytest.mark.gpu
def test_batches_follow_the_network_to_its_device(problem, gpu):
    network, rows, losses, _ = problem
    result = assess(network.to(gpu), loader=DataLoader(rows, 16), criterion=CRITERION)
    assert result.of().losses == pytest.approx(losses.numpy(), abs=1e-4)


@pytest.mark.slow
def test_a_sampler_that_pads_counts_each_row_once(tmp_path):
    run_in_processes(each_row_counts_once, 2, tmp_path)
