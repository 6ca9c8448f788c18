import pytest
import torch

from riskzoo_core import RiskzooError, registry

pytest.importorskip("trl")
peft = pytest.importorskip("peft")

from integrations.transformers_checks import (  # noqa: E402
    RATE,
    RISK,
    assert_close_weights,
    llama,
    plain_loop,
    texts,
    unpadded_losses,
)
from integrations.trl_checks import dpo_losses, pairs, plain_dpo, trl_trainer, unpatched  # noqa: E402

LORA = {"r": 2, "target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}


def rows(count):
    return [
        {"input_ids": row["input_ids"].tolist(), "domain": "ab"[n % 3 > 0]}
        for n, row in enumerate(texts(count))
    ]


@pytest.mark.parametrize("settings", [{}, {"padding_free": True, "max_length": None}], ids=str)
def test_sft_with_lora_and_checkpointing_leaves_the_plain_loop_s_weights(settings, tmp_path):
    settings = settings | {"gradient_checkpointing": True}
    fitter = trl_trainer("SFT", rows(16), tmp_path, settings, peft_config=peft.LoraConfig(**LORA))
    expected, values = plain_loop(unpatched(fitter.model), texts(16), 8)
    assert fitter.train().training_loss == pytest.approx(sum(values) / 2, abs=1e-5)
    assert_close_weights(fitter.model, expected)
    risk = registry.get(RISK)(unpadded_losses(expected, texts(16))).item()
    assert fitter.evaluate(fitter.train_dataset)["eval_loss"] == pytest.approx(risk, abs=1e-5)


def test_sft_trains_on_the_worst_domain(tmp_path):
    fitter = trl_trainer("SFT", rows(8), tmp_path, risk="worst_group", group="domain")
    expected = unpatched(fitter.model)
    losses, second = unpadded_losses(expected, texts(8)), torch.arange(8) % 3 > 0
    max(losses[second].mean(), losses[~second].mean()).backward()
    torch.optim.SGD(expected.parameters(), RATE).step()
    fitter.train()
    assert_close_weights(fitter.model, expected)


@pytest.mark.parametrize("lora", [False, True])
def test_dpo_leaves_the_plain_loop_s_weights_and_counts_each_pair_once(lora, tmp_path):
    options = {"peft_config": peft.LoraConfig(**LORA)} if lora else {"ref_model": llama()}
    fitter = trl_trainer("DPO", pairs(16), tmp_path, **options)
    if not lora:
        # Equal to the reference, the model would give every pair the same loss.
        fitter.model.lm_head.weight.data *= 2
    data = [*fitter.train_dataset]
    expected = plain_dpo(fitter.model, data, 8)
    fitter.train()
    assert_close_weights(fitter.model, expected)
    tokens = sum(2 * len(x["prompt_ids"]) + len(x["chosen_ids"] + x["rejected_ids"]) for x in data)
    assert fitter.state.log_history[1]["num_tokens"] == tokens
    risk = registry.get(RISK)(dpo_losses(expected, data)).item()
    assert fitter.evaluate(fitter.train_dataset)["eval_loss"] == pytest.approx(risk, abs=1e-5)


def test_losses_that_belong_to_no_example_are_refused(tmp_path):
    with pytest.raises(RiskzooError, match="aot"):
        trl_trainer("DPO", pairs(4), tmp_path, {"loss_type": ["aot"]}, ref_model=llama())
    with pytest.raises(RiskzooError, match="dft"):
        trl_trainer("SFT", rows(4), tmp_path, {"loss_type": "dft"})
