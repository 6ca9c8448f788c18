from copy import deepcopy

import pytest
import torch
import transformers
from gradients.problems import Threshold, assert_same
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from riskzoo_core import registry
from riskzoo_integrations.transformers import RiskTrainer

RISK = "cvar:alpha=0.3"
RATE = 0.3


def language_model(dropout=0.0):
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "n_positions": 12, "n_embd": 8, "n_layer": 1, "n_head": 2}
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    config = transformers.GPT2Config(**sizes, **dropouts, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).double()


def llama(kind="Llama", **options):
    """A model that keeps packed sequences apart."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = getattr(transformers, f"{kind}Config")(**sizes, **options, use_cache=False)
    return getattr(transformers, f"{kind}ForCausalLM")(config)


def texts(count):
    generator = torch.Generator().manual_seed(1)
    return [
        {"input_ids": torch.randint(1, 20, (3 + 5 * n % 7,), generator=generator)}
        for n in range(count)
    ]


def pad(examples):
    tokens = pad_sequence([example["input_ids"] for example in examples], batch_first=True)
    labels = tokens.masked_fill(tokens == 0, -100)
    return {"input_ids": tokens, "attention_mask": tokens > 0, "labels": labels}


class InOrder(RiskTrainer):
    def _get_train_sampler(self, *_):
        return torch.utils.data.SequentialSampler(self.train_dataset)


def arguments(folder, batch_size, accumulation, settings, kind=transformers.TrainingArguments):
    return kind(
        folder,
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=batch_size,
        gradient_accumulation_steps=accumulation,
        num_train_epochs=1,
        learning_rate=RATE,
        optim="sgd",
        lr_scheduler_type="constant",
        max_grad_norm=0,
        logging_steps=1,
        disable_tqdm=True,
        report_to=[],
        **{"save_strategy": "no", "use_cpu": True} | dict(settings),
    )


def trainer(model, data, folder, batch_size, accumulation=1, settings=(), **options):
    options = {"risk": RISK, "data_collator": pad, "train_dataset": data} | options
    return InOrder(
        deepcopy(model), arguments(folder, batch_size, accumulation, settings), **options
    )


def unpadded_losses(model, examples, per_token=False):
    rows = [example["input_ids"] for example in examples]
    losses = [cross_entropy(model(x[None]).logits[0, :-1], x[1:], reduction="none") for x in rows]
    return torch.cat(losses) if per_token else torch.stack([row.mean() for row in losses])


def plain_loop(model, data, batch_size, losses_of=unpadded_losses, risk=None):
    model, values, own = deepcopy(model).train(), [], [*risk.parameters()] if risk else []
    optimizer = torch.optim.SGD([*model.parameters(), *own], RATE)
    for start in range(0, len(data), batch_size):
        optimizer.zero_grad()
        values.append(
            (risk or registry.get(RISK))(losses_of(model, data[start : start + batch_size]))
        )
        values[-1].backward()
        optimizer.step()
    return model, [value.item() for value in values]


def assert_close_weights(found, expected):
    """For models that round to float32 inside."""
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=1e-5)


def assert_trains_like(fitter, model, values):
    fitter.train()
    assert_same(fitter.model.state_dict(), model.state_dict())
    logged = [entry["loss"] for entry in fitter.state.log_history if "loss" in entry]
    assert logged == pytest.approx(values, abs=1e-3)


def assert_evaluates_exactly(fitter, data):
    metrics, losses = fitter.evaluate(data), unpadded_losses(fitter.model, data)
    assert metrics["eval_loss"] == pytest.approx(registry.get(RISK)(losses).item(), abs=1e-10)
    assert metrics["eval_mean_loss"] == pytest.approx(losses.mean().item(), abs=1e-10)


def in_two_processes(rank):
    model = language_model()
    # The loader fills the last batch with repeats: the second process gets only those, or some.
    for count, batch_size, accumulation in [(15, 6, 1), (21, 2, 3), (19, 2, 3)]:
        fitter = trainer(
            model, texts(count), "out", batch_size, accumulation, {"ddp_backend": "gloo"}
        )
        assert fitter.args.world_size == 2
        assert_trains_like(fitter, *plain_loop(model, texts(count), 12))
        assert_evaluates_exactly(fitter, texts(5))

    gloo, risk, reference = {"ddp_backend": "gloo"}, Threshold(), Threshold()
    risk.level.data += rank
    fitter = trainer(model, texts(21), "out", 2, 3, gloo, risk=risk)
    assert_trains_like(fitter, *plain_loop(model, texts(21), 12, risk=reference))
    assert_same(risk.state_dict(), reference.state_dict())

    data = [row | {"domain": n % 3} for n, row in enumerate(texts(31))]
    expected, options = deepcopy(model), {"groups": [row["domain"] for row in data]}
    method = registry.get(
        "group_dro", optimizer=torch.optim.SGD(expected.parameters(), RATE), **options
    )
    for rows in torch.arange(31).split(12):
        method.zero_grad()
        method.step(unpadded_losses(expected, [data[row] for row in rows]), rows)
    options = {"risk": "worst_group", "group": "domain", "risk_optimizer": "group_dro"}
    fitter = trainer(model, data, "out", 2, 3, gloo, **options)
    fitter.train()
    assert_same(fitter.model.state_dict(), expected.state_dict())

    packing = transformers.DataCollatorWithFlattening()
    fitter = trainer(llama(), texts(19), "out", 3, 2, gloo, data_collator=packing)
    fitter.train()
    assert_close_weights(fitter.model, plain_loop(llama(), texts(19), 12)[0])
    expected = registry.get(RISK)(unpadded_losses(fitter.model, texts(7))).item()
    assert fitter.evaluate(texts(7))["eval_loss"] == pytest.approx(expected, abs=1e-5)
