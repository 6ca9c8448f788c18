import pickle

import pytest
import torch
from gradients.problems import Threshold, assert_same, columns_for, every_risk

from riskzoo_core import RiskzooError, registry

torchmetrics = pytest.importorskip("torchmetrics")

from riskzoo_integrations.torchmetrics import RiskMetric  # noqa: E402

LOSSES = torch.rand(50, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_every_risk_is_that_of_all_batches_together():
    for risk in every_risk():
        metric, columns, function = RiskMetric(risk), columns_for(risk, 50), registry.as_risk(risk)
        for rows in torch.arange(50).split([7, 30, 13]):
            own = {name: values[rows] for name, values in columns.items()}
            assert_same(metric(LOSSES[rows], **own), function(LOSSES[rows], **own))
        assert_same(metric.compute(), function(LOSSES, **columns))


def test_padding_and_repeated_rows_do_not_count():
    metric, nan = RiskMetric("cvar:alpha=0.25"), torch.nan
    first = torch.tensor([[1, 2, 3, nan], [4, 5, 6, 7], [10, nan, nan, nan]])
    second = torch.tensor([[10, nan], [8, 9]])
    metric.update(first, mask=~first.isnan(), indices=[0, 1, 3])
    metric.update(second, mask=~second.isnan(), indices=[3, 2])
    assert metric.compute().item() == pytest.approx(9.2)


def test_weights_are_repeated_rows_and_must_be_given_throughout():
    metric = RiskMetric("cvar:alpha=0.3")
    metric.update([0, 1], weights=[3, 1])
    assert metric.compute().item() == pytest.approx(5 / 6)
    metric.update([2.0])
    with pytest.raises(RiskzooError, match="every update"):
        metric.compute()


def test_it_keeps_copies_and_survives_a_collection_pickle_and_reset():
    metrics = torchmetrics.MetricCollection(
        {"tail": RiskMetric("cvar:alpha=0.5"), "mean": RiskMetric("mean")}
    )
    buffer = torch.tensor([1.0, 2.0])
    for _ in range(2):
        metrics.update(buffer)
        buffer += 2
    assert pickle.loads(pickle.dumps(metrics)).compute() == {"tail": 3.5, "mean": 2.5}
    metrics.reset()
    metrics.update(buffer, mask=[False, False])
    assert metrics.compute()["tail"].isnan()


def test_measuring_leaves_a_risk_with_state_alone():
    metric = RiskMetric(risk := Threshold())
    metric(torch.tensor([0.0, 4.0]))
    assert metric.compute().item() == pytest.approx(1 + 1.5 / 0.3)
    assert risk.calls == 0
