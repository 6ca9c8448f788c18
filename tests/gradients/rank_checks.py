"""What each process asserts. Starting one is slow, so they all share a start."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
import torch.distributed as dist
from gradients.problems import (
    Threshold,
    Unseen,
    as_if_large,
    assert_same,
    backpropagated_rows,
    columns_for,
    cross_entropy,
    every_risk,
    gradient,
    network,
    ordinary,
    ours,
    rows,
    top_three,
)
from torch import nn
from torch.distributed._composable import replicate
from torch.nn.parallel import DistributedDataParallel

from riskzoo_core import RiskzooError, across_ranks, backward, registry
from riskzoo_gradients import accumulate, planner_of

SHARDS = {2: [(20, 20), (29, 11), (40, 0), (0, 40)], 3: [(14, 13, 13), (3, 0, 37), (0, 39, 1)]}


def everything(rank, count):
    for name, check in globals().items():
        if name.startswith("check_"):
            check(rank, count)


def check_the_threshold_is_global_and_the_gradient_suits_averaging(rank, count):
    held = [[1.0, 2, 3, 4], [101.0, 102, 103, 104], []][rank]
    losses = torch.tensor(held, requires_grad=True)
    value = across_ranks("cvar:alpha=0.25")(losses)
    value.backward()
    assert value == 103.5
    assert (losses.grad / count).tolist() == [[0, 0, 0, 0], [0, 0, 0.5, 0.5], []][rank]


def check_uneven_shards_give_the_value_of_all(rank, count):
    for sizes in [(5, 3, 0), (8, 0, 0)]:
        own = torch.arange(1.0, 9, dtype=torch.float64).split(sizes)[rank]
        own = own if len(own) else torch.empty(0)
        assert across_ranks("cvar:alpha=0.25")(own) == 7.5
        assert across_ranks("mean")(own).dtype == torch.float64
    with pytest.raises(RiskzooError, match="empty"):
        across_ranks("mean")(torch.empty(0))


def check_columns_travel_with_losses_of_any_padding(rank, count):
    seen = {}

    def record(losses, **columns):
        seen.update(columns, losses=losses)
        return losses.sum()

    losses = torch.full((1, rank + 1), rank, dtype=torch.bfloat16)
    across_ranks(record)(losses, mask=losses > 0, indices=[2**60 + rank], weights=None)
    ranks = [other for other in range(count) for _ in range(other + 1)]
    assert {name: column.tolist() for name, column in seen.items()} == {
        "losses": ranks,
        "mask": [other > 0 for other in ranks],
        "indices": [2**60 + other for other in ranks],
    }
    with pytest.raises(RiskzooError, match="same arguments"):
        across_ranks("mean")(torch.ones(2), mask=torch.ones(2) if rank else None)


def check_every_risk_on_every_path(rank, count):
    x, y = rows(40)
    model = DistributedDataParallel(network())
    for index, risk in enumerate(every_risk()):
        columns = columns_for(risk, 40)
        expected = ordinary(risk, model.module, cross_entropy, x, y, **columns)
        own = torch.arange(40).split(SHARDS[count][index % len(SHARDS[count])])[rank]
        columns = {name: values[own] for name, values in columns.items()}
        model.zero_grad()
        value = across_ranks(risk)(cross_entropy(model(x[own]), y[own]), **columns)
        value.backward()
        assert_same((value.detach(), gradient(model)), expected)
        for size in (None, 4):
            assert_same(ours(risk, model, cross_entropy, x[own], y[own], size, **columns), expected)
        for way in ("tail_only", "skip_zeros"):
            fresh = DistributedDataParallel(network())
            with as_if_large(way):
                for _ in range(2):
                    found = ours(risk, fresh, cross_entropy, x[own], y[own], **columns)
                    assert_same(found, expected)


def check_processes_may_take_different_paths(rank, count):
    x, y = rows(40)
    order = cross_entropy(network()(x), y).argsort()
    x, y = x[order], y[order]
    options = ["find_unused_parameters", "gradient_as_bucket_view", "static_graph", None]
    for option in options:
        for sizes in SHARDS[count]:
            inner = network()
            inner.register_buffer("constant", torch.ones(3))
            expected = ordinary("cvar", inner, cross_entropy, x, y)
            model = DistributedDataParallel(inner, **({option: True} if option else {}))
            own = torch.arange(40).split(sizes)[rank]
            for step in range(4):
                size = 3 if (step + rank) % 3 == 2 and option != "static_graph" else None
                with as_if_large() if rank else nullcontext(), backpropagated_rows(inner) as seen:
                    found = ours("cvar", model, cross_entropy, x[own], y[own], size)
                assert_same(found, expected)
                if rank and len(own) >= 8:
                    assert max(seen) <= 4


def check_a_mask_reaches_a_risk_that_takes_none(rank, count):
    x, y = rows(40)
    mask = torch.arange(40) % 3 > 0
    model = DistributedDataParallel(network())
    expected = ordinary(top_three, model.module, cross_entropy, x[mask], y[mask])
    for sizes in SHARDS[count]:
        own = torch.arange(40).split(sizes)[rank]
        found = ours(top_three, model, cross_entropy, x[own], y[own], 8, mask=mask[own])
        assert_same(found, expected)


def check_a_stateful_optimizer_follows_a_single_process(rank, count):
    alone, shared = network(), DistributedDataParallel(network())
    first, second = (
        registry.get("trunc_cvar", optimizer=torch.optim.SGD(model.parameters(), 0.1), alpha=0.2)
        for model in (alone, shared)
    )
    for step in range(6):
        x, y = rows(40, seed=step)
        own = torch.arange(40).split(SHARDS[count][step % 3])[rank]
        first.zero_grad()
        first.step(cross_entropy(alone(x), y), torch.arange(40))
        second.zero_grad()
        with as_if_large():
            size = [None, 5][step % 2]
            backward(second.objective, shared, cross_entropy, x[own], y[own], size, indices=own)
        second.optimizer.step()
    assert_same(list(shared.parameters()), list(alone.parameters()))


def check_batch_norm_and_dropout_are_replayed(rank, count):
    inner = network(nn.BatchNorm1d(16), nn.Dropout(0.3))
    model, plain = DistributedDataParallel(inner), DistributedDataParallel(deepcopy(inner))
    for step in range(3):
        x, y = rows(8 + 4 * rank, seed=step + 10 * rank)
        torch.manual_seed(rank)
        found = ours("cvar:alpha=0.3", model, cross_entropy, x, y, 4)
        torch.manual_seed(rank)
        plain.zero_grad()
        for buffer in plain.buffers():
            dist.broadcast(buffer, 0)
        outputs = torch.cat([plain.module(part) for part in x.split(4)])
        value = across_ranks("cvar:alpha=0.3")(cross_entropy(outputs, y))
        value.backward()
        total = gradient(plain)
        dist.all_reduce(total)
        assert_same(found, (value.detach(), total / count))
        assert_same(list(model.buffers()), list(plain.buffers()))


class CentredOverProcesses(nn.Module):
    def forward(self, x):
        total = x.detach().sum(0)
        dist.all_reduce(total)
        return x - total / 40


def check_a_model_that_communicates_makes_one_pass(rank, count):
    x, y = rows(40)
    own = torch.arange(40).split({2: (36, 4), 3: (30, 4, 6)}[count])[rank]
    model = DistributedDataParallel(network(CentredOverProcesses()))
    with as_if_large(), backpropagated_rows(model.module) as seen:
        ours("cvar", model, cross_entropy, x[own], y[own])
    assert seen == [len(own)]
    with pytest.raises(RiskzooError, match="between processes"):
        ours("cvar", model, cross_entropy, x[own], y[own], 2)
    with pytest.raises(RiskzooError, match="across_ranks"):
        ours("cvar", nn.Sequential(model), cross_entropy, x[own], y[own])


def check_one_process_alone_may_fall_back(rank, count):
    x, y = rows(40)
    own = torch.arange(40).tensor_split(count)[rank]

    def with_few_rows(h):
        return 2 * h if len(h) < 8 and rank == 1 else h

    def changing_a_buffer(h):
        inner.calls += rank
        return h

    for size, function in [
        (None, with_few_rows),
        (None, changing_a_buffer),
        (10, changing_a_buffer),
    ]:
        expected = ordinary("cvar", network(), cross_entropy, x, y)
        inner = network(Unseen())
        inner.register_buffer("calls", torch.zeros(()))
        model = DistributedDataParallel(inner)
        for step in range(3):
            with as_if_large():
                assert_same(ours("cvar", model, cross_entropy, x[own], y[own], size), expected)
            if rank < 2:
                assert planner_of(model).latest.independent == (not step or not rank)
            inner[1].function = function


def check_weights_of_other_losses_are_refused_after_the_exchange(rank, count):
    model, (x, y) = DistributedDataParallel(network(Unseen())), rows(20, seed=rank)
    with as_if_large():
        backward("cvar", model, cross_entropy, x, y)
        model.module[1].function = lambda h: h + rank * torch.is_grad_enabled()
        with pytest.raises(RiskzooError, match="skip_rows") if rank else nullcontext():
            backward("cvar", model, cross_entropy, x, y)


def check_other_wrappers_are_refused(rank, count):
    x, y = rows(20, seed=rank)
    for risk in ("cvar", across_ranks("cvar")):
        with pytest.raises(RiskzooError, match="across_ranks"):
            backward(risk, replicate(network()), cross_entropy, x, y)

    # Processes that train apart need no wrapper, until they start to share gradients.
    model = network()
    expected = ordinary("cvar", model, cross_entropy, x, y)
    assert_same(ours("cvar", model, cross_entropy, x, y), expected)
    replicate(model)
    homemade = network()
    for weight in homemade.parameters():
        weight.register_post_accumulate_grad_hook(lambda own: dist.all_reduce(own.grad) and None)
    for wrapped in (model, homemade):
        with pytest.raises(RiskzooError, match="shares its gradient"):
            backward("cvar", wrapped, cross_entropy, x, y)


def check_a_static_graph_is_refused_micro_batches(rank, count):
    model, (x, y) = DistributedDataParallel(network(), static_graph=True), rows(20)
    with pytest.raises(RiskzooError, match="Turn static_graph off"):
        backward("cvar", model, cross_entropy, x, y, 4)
    with pytest.raises(RiskzooError, match="Turn static_graph off"):
        accumulate("cvar", model, model, [x, x])


def check_a_wrapper_without_its_private_methods_takes_the_ordinary_step(rank, count):
    x, y = rows(40)
    own = torch.arange(40).tensor_split(count)[rank]
    expected = ordinary("cvar", network(), cross_entropy, x, y)
    before, after = DistributedDataParallel._pre_forward, DistributedDataParallel._post_forward

    def forward(self, *inputs):
        return after(self, self.module(*before(self, *inputs)[0]))

    with pytest.MonkeyPatch.context() as patch, as_if_large():
        patch.delattr(DistributedDataParallel, "_pre_forward")
        patch.delattr(DistributedDataParallel, "_post_forward")
        patch.setattr(DistributedDataParallel, "forward", forward)
        model = DistributedDataParallel(network())
        assert_same(ours("cvar", model, cross_entropy, x[own], y[own]), expected)
        with pytest.raises(RiskzooError, match="_pre_forward"):
            backward("cvar", model, cross_entropy, x[own], y[own], 4)


def check_the_parameters_of_a_risk_get_the_whole_gradient(rank, count):
    x, y = rows(40)
    risk, model = Threshold(), DistributedDataParallel(network())
    expected = ordinary(risk, model.module, cross_entropy, x, y), risk.level.grad
    for sizes, size in zip(SHARDS[count], [None, 4, None], strict=False):
        own, risk = torch.arange(40).split(sizes)[rank], Threshold()
        found = ours(risk, model, cross_entropy, x[own], y[own], size)
        assert_same((found, risk.level.grad), expected)
