from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy

from riskzoo_core import RiskzooError

transformers = pytest.importorskip("transformers")

from integrations.transformers_checks import (  # noqa: E402
    assert_evaluates_exactly,
    assert_trains_like,
    language_model,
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


def test_dropout_is_replayed(tmp_path):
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
