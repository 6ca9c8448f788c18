from copy import deepcopy
from functools import partial
from unittest import mock

import pytest
import torch
from gradients.problems import Threshold, assert_same
from torch.nn.functional import cross_entropy

from riskzoo_core import RiskzooError, registry
from riskzoo_gradients import planner
from riskzoo_gradients.snapshot import Snapshot

transformers = pytest.importorskip("transformers")

from integrations.transformers_checks import (  # noqa: E402
    RATE,
    RISK,
    assert_close_weights,
    assert_evaluates_exactly,
    assert_trains_like,
    language_model,
    llama,
    pad,
    plain_loop,
    texts,
    trainer,
    unpadded_losses,
)


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize(("batch_size", "accumulation"), [(8, 1), (2, 4)])
def test_padding_and_accumulation_leave_the_plain_loop_s_weights(
    batch_size, accumulation, per_token, tmp_path
):
    model, data = language_model(), texts(19)
    expected = plain_loop(model, data, 8, partial(unpadded_losses, per_token=per_token))
    assert_trains_like(
        trainer(model, data, tmp_path, batch_size, accumulation, per_token=per_token), *expected
    )


def in_pairs(model, examples):
    losses = []
    for start in range(0, len(examples), 2):
        batch = pad(examples[start : start + 2])
        labels = batch.pop("labels")[:, 1:]
        each = cross_entropy(model(**batch).logits[:, :-1].mT, labels, reduction="none")
        losses.append(each.sum(1) / (labels >= 0).sum(1))
    return torch.cat(losses)


class Seeding(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if not state.global_step:
            torch.manual_seed(7)


def test_dropout_is_replayed(tmp_path):
    model, data = language_model(dropout=0.3), texts(16)
    torch.manual_seed(7)
    expected = plain_loop(model, data, 8, in_pairs)
    assert_trains_like(trainer(model, data, tmp_path, 2, 4, callbacks=[Seeding()]), *expected)


def test_evaluation_gives_the_risk_of_the_whole_set(tmp_path):
    fitter = trainer(language_model(), None, tmp_path, 3)
    assert_evaluates_exactly(fitter, texts(11))
    assert fitter.predict(texts(4)).metrics["test_loss"] == fitter.evaluate(texts(4))["eval_loss"]


def bert(head, labels):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    dropouts = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(
        vocab_size=20, intermediate_size=8, num_labels=labels, **sizes, **dropouts
    )
    return getattr(transformers, f"BertFor{head}")(config)


def t5():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=20, dropout_rate=0.0, decoder_start_token_id=0, **sizes
    )
    return transformers.T5ForConditionalGeneration(config)


TASKS = {
    "classes": (partial(bert, "SequenceClassification", 3), lambda x: x[:, 0] % 3),
    "regression": (partial(bert, "SequenceClassification", 1), lambda x: x[:, 0].double() / 9),
    "multi-label": (partial(bert, "SequenceClassification", 2), lambda x: x[:, :2].double() % 2),
    "tagging": (partial(bert, "TokenClassification", 3), lambda x: (x % 3).where(x > 0, -100)),
    "masked words": (partial(bert, "MaskedLM", 2), lambda x: x.where(x > 0, -100)),
    "translation": (t5, lambda x: x[:, :3].flip(1)),
}


@pytest.mark.parametrize("task", TASKS)
def test_each_example_has_the_loss_that_the_model_gives_it_alone(task, tmp_path):
    build, label = TASKS[task]

    def collate(examples):
        batch = pad(examples)
        return batch | {"labels": label(batch["input_ids"])}

    torch.manual_seed(0)
    model, data = build().double(), texts(6)
    fitter = trainer(model, data, tmp_path, 3, 2, data_collator=collate)
    fitter.train()
    alone = lambda model, rows: torch.stack([model(**collate([row])).loss for row in rows])  # noqa: E731
    expected, _ = plain_loop(model, data, 6, alone)
    # Some of these models round to float32 inside.
    torch.testing.assert_close(fitter.model.state_dict(), expected.state_dict(), rtol=0, atol=1e-5)


def test_a_criterion_with_a_mask(tmp_path):
    def criterion(outputs, labels):
        return cross_entropy(outputs.logits[:, :-1].mT, labels[:, 1:], reduction="none"), labels[
            :, 1:
        ] > 0

    model, data = language_model(), texts(8)
    expected = plain_loop(model, data, 8, partial(unpadded_losses, per_token=True))
    assert_trains_like(trainer(model, data, tmp_path, 4, 2, criterion=criterion), *expected)


def test_what_would_change_the_objective_is_refused(tmp_path):
    model, data = language_model(), texts(4)
    with pytest.raises(RiskzooError, match="criterion"):
        trainer(model, data, tmp_path, 2, settings={"label_smoothing_factor": 0.1})
    with pytest.raises(RiskzooError, match="reduction"):
        trainer(model, data, tmp_path, 2, criterion=lambda out, _: out.logits.mean()).train()
    model.loss_function = lambda logits, *_, **__: logits.square().mean()
    with pytest.raises(RiskzooError, match="own loss"):
        trainer(model, data, tmp_path, 2).train()


@pytest.mark.parametrize(("batch_size", "accumulation"), [(8, 1), (4, 2)])
def test_packed_sequences_are_each_an_example(batch_size, accumulation, tmp_path):
    model, data, packing = llama(), texts(16), transformers.DataCollatorWithFlattening()
    fitter = trainer(model, data, tmp_path, batch_size, accumulation, data_collator=packing)
    fitter.train()
    assert_close_weights(fitter.model, plain_loop(model, data, 8)[0])
    expected = registry.get(RISK)(unpadded_losses(fitter.model, data)).item()
    assert fitter.evaluate(data)["eval_loss"] == pytest.approx(expected, abs=1e-5)

    packing.return_position_ids = False
    with pytest.raises(RiskzooError, match="return_position_ids"):
        fitter.evaluate(data)


def test_every_way_to_mark_packed_sequences():
    from riskzoo_integrations.transformers.sequences import sequence_numbers

    numbers = torch.tensor([[0, 0, 1, 1, 1], [2, 2, 2, 3, 3]])
    visible = (numbers[:, None, :, None] == numbers[:, None, None, :]).tril()
    for inputs in [
        {"position_ids": torch.tensor([[7, 8, 2, 3, 4], [2, 3, 4, 2, 3]])},
        {"seq_idx": torch.tensor([[0, 0, 1, 1, 1], [0, 0, 0, 1, 1]])},
        {"cu_seq_lens_q": torch.tensor([0, 2, 5, 8, 10], dtype=torch.int32)},
        {"attention_mask": torch.tensor([[1, 1, 2, 2, 0], [1, 0, 1, 2, 2]])},
        {"attention_mask": visible},
        {"attention_mask": torch.where(visible, 0, -torch.inf)},
    ]:
        assert torch.equal(sequence_numbers(inputs, numbers.shape, numbers.device), numbers)


def test_a_step_of_one_sequence_is_weighed_as_the_rolling_optimizer_does(tmp_path):
    model, data = language_model(), texts(12)
    expected = deepcopy(model)
    method = registry.get(
        "rolling", optimizer=torch.optim.SGD(expected.parameters(), RATE), risk=RISK
    )
    for example in data:
        method.zero_grad()
        method.step(unpadded_losses(expected, [example]))
    fitter = trainer(model, data, tmp_path, 1, settings={"save_strategy": "steps", "save_steps": 7})
    fitter.train()
    assert_close_weights(fitter.model, expected)

    resumed = trainer(model, data, tmp_path, 1)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-7"))
    assert_same(resumed.model.state_dict(), fitter.model.state_dict())
    assert_trains_like(trainer(model, data, tmp_path, 1, window=0), *plain_loop(model, data, 1))


@pytest.mark.parametrize("accumulation", [1, 2])
def test_the_auxiliary_loss_of_a_mixture_of_experts_is_added(accumulation, tmp_path):
    model = llama(
        "Mixtral", num_local_experts=4, output_router_logits=True, router_aux_loss_coef=0.01
    )
    data, expected, size = texts(8), deepcopy(model), 8 // accumulation
    balance = [expected(**pad(data[start : start + size])).aux_loss for start in range(0, 8, size)]
    value = registry.get(RISK)(unpadded_losses(expected, data)) + 0.01 * torch.stack(balance).mean()
    value.backward()
    torch.optim.SGD(expected.parameters(), RATE).step()
    fitter = trainer(model, data, tmp_path, size, accumulation)
    assert fitter.train().training_loss == pytest.approx(value.item(), abs=1e-5)
    assert_close_weights(fitter.model, expected)
    with pytest.raises(AssertionError):
        assert_close_weights(fitter.model, plain_loop(model, data, 8)[0])


def test_a_small_term_that_the_model_does_not_report_is_added_too(tmp_path):
    def with_penalty(model, _, outputs):
        if outputs.get("loss") is not None:
            outputs.loss = outputs.loss + 1e-4 * model.transformer.ln_f.weight.sum()

    model, data = language_model(), texts(8)
    expected, _ = plain_loop(model, data, 8)
    expected.transformer.ln_f.weight.data -= RATE * 1e-4
    model.register_forward_hook(with_penalty)
    fitter = trainer(model, data, tmp_path, 4, 2)
    fitter.train()
    torch.testing.assert_close(fitter.model.state_dict(), expected.state_dict(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda logits: logits, lambda logits: (logits,)])
def test_a_model_that_returns_no_loss_predicts_every_row(wrap, tmp_path):
    class Bare(torch.nn.Linear):
        def forward(self, x, labels=None):
            return wrap(super().forward(x))

    def criterion(outputs, labels):
        logits = outputs[0] if isinstance(outputs, tuple) else outputs
        return cross_entropy(logits, labels, reduction="none")

    model, x = Bare(4, 3), torch.randn(16, 4)
    data = [{"x": row, "labels": 1} for row in x]
    fitter = trainer(model, data, tmp_path, 8, criterion=criterion, data_collator=None)
    expected = torch.nn.Linear.forward(model, x).detach().numpy()
    assert fitter.predict(data).predictions == pytest.approx(expected, abs=1e-6)


def test_dropout_that_is_not_replayed_is_refused(tmp_path):
    fitter = trainer(language_model(0.1).float(), texts(8), tmp_path, 2, 4, risk="mean")
    with (
        mock.patch.object(Snapshot, "restore_random"),
        pytest.raises(RiskzooError, match="other losses"),
    ):
        fitter.train()


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_risk_s_parameters_are_trained_and_resumed_and_evaluation_leaves_it_alone(
    accumulation, tmp_path
):
    model, data, size = language_model(), texts(24), 8 // accumulation
    risk, resumed, reference = Threshold(), Threshold(), Threshold()
    saving = {"save_strategy": "steps", "save_steps": 2}
    fitter = trainer(model, data, tmp_path, size, accumulation, saving, risk=risk)
    assert_trains_like(fitter, *plain_loop(model, data, 8, risk=reference))
    fitter.evaluate(data)
    trainer(model, data, tmp_path, size, accumulation, risk=resumed).train(
        str(tmp_path / "checkpoint-2")
    )
    assert reference.level != 1
    assert_same([risk.state_dict(), resumed.state_dict()], [reference.state_dict()] * 2)


def test_a_step_without_any_label_changes_nothing(tmp_path):
    def unlabelled(examples):
        batch = pad(examples)
        return batch | {"labels": torch.full_like(batch["labels"], -100)}

    model = language_model()
    for accumulation in (1, 2):
        fitter = trainer(model, texts(4), tmp_path, 2, accumulation, data_collator=unlabelled)
        fitter.train()
        assert_same(fitter.model.state_dict(), model.state_dict())


@pytest.mark.parametrize(("batch_size", "accumulation"), [(16, 1), (4, 4)])
def test_only_the_tail_s_rows_are_backpropagated(batch_size, accumulation, tmp_path):
    model, data, seen = language_model(), texts(48), []
    data[20]["input_ids"] = data[20]["input_ids"][:1]
    expected = plain_loop(model, data, 16, lambda *pair: (x := unpadded_losses(*pair))[x == x])
    fitter = trainer(model, data, tmp_path, batch_size, accumulation)

    def count_rows(_, __, output):
        if output.requires_grad and fitter.state.global_step == 2:
            seen.append(len(output))

    fitter.model.lm_head.register_forward_hook(count_rows)
    # The planner would not bother with so small a model.
    with mock.patch.multiple(planner, _FLOPS_A_STEP=0, _savings=lambda *_: {"tail_only": 1e12}):
        assert_trains_like(fitter, *expected)
    assert sum(seen) == 5  # 30% of 16 rows, rounded up


def with_domains(count):
    names = ["law", "code", "law", "news", "code"]
    return [row | {"domain": names[n % 5]} for n, row in enumerate(texts(count))]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("per_token", [False, True])
def test_the_worst_domain_of_the_whole_step(packed, per_token, tmp_path):
    def worst_domain(model, rows):
        domains = [[x for x in rows if x["domain"] == name] for name in ("law", "code", "news")]
        return max(unpadded_losses(model, some, per_token).mean() for some in domains).reshape(1)

    model, data = llama(), with_domains(20)
    options = {"risk": "worst_group", "group": "domain", "per_token": per_token}
    collator = transformers.DataCollatorWithFlattening() if packed else pad
    fitter = trainer(model, data, tmp_path, 5, 2, data_collator=collator, **options)
    fitter.train()
    assert_close_weights(fitter.model, plain_loop(model, data, 10, worst_domain)[0])
    expected = worst_domain(fitter.model, data).item()
    assert fitter.evaluate(data)["eval_loss"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "risk", "options"),
    [
        ("group_dro", "worst_group", {"groups": [0, 1, 0, 2, 1] * 4}),
        ("trunc_cvar", RISK, {"alpha": 0.3}),
        ("ada_cvar", RISK, {"alpha": 0.3, "rows": 20}),
    ],
)
def test_a_stochastic_optimizer_steps_and_resumes_as_in_a_plain_loop(name, risk, options, tmp_path):
    model, data = language_model(), with_domains(20)
    expected = deepcopy(model)
    method = registry.get(name, optimizer=torch.optim.SGD(expected.parameters(), RATE), **options)
    for rows in torch.arange(20).split(4):
        method.zero_grad()
        method.step(unpadded_losses(expected, [data[row] for row in rows]), rows)
    chosen = {
        "risk": risk,
        "risk_optimizer": name,
        "group": "domain" if "groups" in options else None,
    }
    saving = {"save_strategy": "steps", "save_steps": 3}
    for checkpoint in (None, str(tmp_path / "checkpoint-3")):
        fitter = trainer(model, data, tmp_path, 2, 2, saving, **chosen)
        fitter.train(checkpoint)
        assert_same(fitter.model.state_dict(), expected.state_dict())


def test_groups_and_optimizers_that_do_not_suit_are_refused(tmp_path):
    model, data, worst = language_model(), with_domains(5), {"risk": "worst_group"}
    for options, message in [
        (worst, "needs groups"),
        ({"group": "domain"}, "takes no groups"),
        (worst | {"group": "topic"}, "no column 'topic'"),
        (worst | {"group": "domain", "train_dataset": [*data, {"domain": None}]}, "Row 5"),
        (worst | {"group": "domain", "risk_optimizer": "group_dro", "per_token": True}, "rows"),
        ({"risk_optimizer": "lbfgs"}, "trunc_cvar"),
        ({"risk_optimizer": "tilted"}, "entropic"),
    ]:
        with pytest.raises(RiskzooError, match=message):
            trainer(model, data, tmp_path, 2, **options)
    with pytest.raises(RiskzooError, match="no column 'domain'"):
        trainer(model, data, tmp_path, 2, group="domain", **worst).evaluate(texts(4))


@pytest.mark.parametrize("dropout", [0.0, 0.2])
def test_lora_with_checkpointing(dropout, tmp_path):
    peft = pytest.importorskip("peft")
    adapters = peft.LoraConfig(
        r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, lora_dropout=dropout
    )
    model, data = peft.get_peft_model(llama(), adapters), texts(24)
    settings = {"gradient_checkpointing": True}
    fitter = trainer(model, data, tmp_path, 2, 4, settings, callbacks=[Seeding()])
    fitter.train()
    torch.manual_seed(7)
    assert_close_weights(fitter.model, plain_loop(model, data, 8, in_pairs)[0])
    with pytest.raises(AssertionError):
        assert_close_weights(fitter.model, model)


@pytest.mark.gpu
def test_groups_and_accumulation_on_a_card(tmp_path, gpu, monkeypatch):
    options = {"risk": "worst_group", "group": "domain", "risk_optimizer": "group_dro"}
    accelerate_state, found = pytest.importorskip("accelerate.state"), []
    # The simulated device has no cache of memory.
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
    for use_cpu in (True, False):
        accelerate_state.AcceleratorState._reset_state(True)
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "cpu" if use_cpu else gpu)
        settings = {"use_cpu": use_cpu, "dataloader_pin_memory": False}
        fitter = trainer(language_model(), with_domains(24), tmp_path, 4, 2, settings, **options)
        fitter.train()
        found.append(fitter.model)
    accelerate_state.AcceleratorState._reset_state(True)
    assert found[1].device.type == gpu
    assert_close_weights(found[1].cpu(), found[0])
