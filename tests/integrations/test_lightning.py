import pytest
import torch
from gradients.problems import Threshold, as_if_large, assert_same, cross_entropy, network, rows

from riskzoo_core import RiskzooError, registry

lightning = pytest.importorskip("lightning")

from integrations.lightning_checks import RISK, loader, plain_loop, sgd, trainer  # noqa: E402

from riskzoo_integrations.lightning import RiskModule, risk_loss  # noqa: E402

BATCHES = torch.arange(40).split(16) * 2


@pytest.mark.parametrize(("size", "clip"), [(None, None), (5, 0.1)])
def test_the_weights_are_those_of_the_plain_loop(size, clip):
    x, y = rows(40)
    module = RiskModule(network(), cross_entropy, RISK, sgd, size)
    with as_if_large():
        trainer(gradient_clip_val=clip).fit(module, loader(x, y, 16))
    expected = plain_loop(network(), x, y, BATCHES, clip)
    assert_same(list(module.parameters()), list(expected.parameters()))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [None, 5])
def test_a_gpu_gives_the_weights_of_the_plain_loop(size, gpu):
    class AnyDevice(lightning.pytorch.accelerators.CPUAccelerator):
        def setup_device(self, device):
            pass

    strategy = lightning.pytorch.strategies.SingleDeviceStrategy(f"{gpu}:0", AnyDevice())
    (x, y), module = rows(40), RiskModule(network(), cross_entropy, RISK, sgd, size)
    fitter = trainer(accelerator="auto", strategy=strategy)
    with as_if_large():
        fitter.fit(module, loader(x, y, 16), loader(x, y, 16))
    assert fitter.strategy.root_device.type == gpu
    assert_same(list(module.parameters()), list(plain_loop(network(), x, y, BATCHES).parameters()))


@pytest.mark.parametrize("precision", ["bf16-mixed", "scaled"])
def test_mixed_precision_and_gradient_scaling(precision):
    x, y = rows(40)
    options, tolerance = {"precision": precision}, 0.03
    if precision == "scaled":
        scaler = torch.amp.GradScaler("cpu", init_scale=128)
        options = {"plugins": lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)}
        tolerance = 0.003
    module = RiskModule(network().float(), cross_entropy, RISK, sgd, 8)
    trainer(max_steps=1, **options).fit(module, loader(x.float(), y, 16))
    expected = plain_loop(network(), x, y, BATCHES[:1]).float()
    torch.testing.assert_close(
        module.model.state_dict(), expected.state_dict(), rtol=0, atol=tolerance
    )


def test_each_loader_gets_the_risk_of_all_its_rows_that_count():
    (x, y), model = rows(30), network()
    masked = [(a, b, {"mask": b > 0}) for a, b in zip(x, y, strict=True)]
    loaders = [loader(x, y, 7), torch.utils.data.DataLoader(masked, 4)]
    results = trainer().test(RiskModule(model, cross_entropy, RISK), loaders, verbose=False)
    losses, risk = cross_entropy(model(x), y), registry.get(RISK)
    assert results[0]["test_risk/dataloader_idx_0"] == pytest.approx(risk(losses).item())
    assert results[1]["test_risk/dataloader_idx_1"] == pytest.approx(risk(losses[y > 0]).item())


class Own(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = network()

    def training_step(self, batch):
        loss = risk_loss(self, RISK, self.net, cross_entropy, *batch, micro_batch_size=4)
        return loss / 2 + registry.get(RISK)(cross_entropy(self.net(batch[0]), batch[1])) / 2

    def configure_optimizers(self):
        return sgd(self.parameters())


def test_the_loss_combines_with_others_in_a_module_of_ones_own():
    (x, y), module = rows(40), Own()
    trainer().fit(module, loader(x, y, 16))
    assert_same(list(module.parameters()), list(plain_loop(network(), x, y, BATCHES).parameters()))


def test_accumulation_is_refused_with_the_remedy():
    with pytest.raises(RiskzooError, match="micro_batch_size"):
        trainer(accumulate_grad_batches=4).fit(Own(), loader(*rows(40), 4))


def test_a_risk_s_parameters_are_trained_and_validation_leaves_it_alone():
    (x, y), reference = rows(40), Threshold()
    module = RiskModule(network(), cross_entropy, Threshold(), sgd, 5)
    trainer().fit(module, loader(x, y, 16), loader(x, y, 16))
    plain_loop(network(), x, y, BATCHES, risk=reference)
    assert reference.level != 1
    assert_same(module.risk.state_dict(), reference.state_dict())


def test_a_risk_whose_parameters_the_module_lacks_is_refused():
    class Forgetful(Own):
        def training_step(self, batch):
            return risk_loss(self, Threshold(), self.net, cross_entropy, *batch)

    with pytest.raises(RiskzooError, match="attribute of your module"):
        trainer().fit(Forgetful(), loader(*rows(8), 4))


@pytest.mark.parametrize(("risk", "size"), [("entropic", 1), ("cvar:alpha=0.1", 4)])
def test_steps_too_small_for_the_risk_are_weighed_as_the_rolling_optimizer_does(
    risk, size, tmp_path
):
    (x, y), expected = rows(12), network()
    method = registry.get("rolling", optimizer=sgd(expected.parameters()), risk=risk)
    for batch in torch.arange(12).split(size) * 2:
        method.zero_grad()
        method.step(cross_entropy(expected(x[batch]), y[batch]))
    first = trainer(max_epochs=1)
    first.fit(RiskModule(network(), cross_entropy, risk, sgd), loader(x, y, size))
    first.save_checkpoint(tmp_path / "first.ckpt")
    module = RiskModule(network(), cross_entropy, risk, sgd)
    trainer().fit(module, loader(x, y, size), ckpt_path=tmp_path / "first.ckpt")
    assert_same(list(module.parameters()), list(expected.parameters()))


def test_validation_leaves_out_ignored_tokens_as_training_does():
    model, x, y = torch.nn.Conv1d(4, 3, 1), torch.randn(8, 4, 5), torch.randint(3, (8, 5))
    y[:, 3:] = -100
    (found,) = trainer().validate(
        RiskModule(model, cross_entropy, "mean"), loader(x, y, 4), verbose=False
    )
    assert found["val_risk"] == pytest.approx(torch.nn.CrossEntropyLoss()(model(x), y).item())
