from copy import deepcopy

import datasets
import tokenizers
import torch
import transformers
import trl
from integrations.transformers_checks import (
    RISK,
    InOrder,
    arguments,
    assert_close_weights,
    llama,
    plain_loop,
    texts,
)
from torch.nn.functional import cross_entropy, logsigmoid

from riskzoo_integrations import trl as adapters

BETA = 0.1


def tokenizer():
    vocabulary = {f"w{n}": n for n in range(20)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w0", eos_token="w2"
    )


def pairs(count):
    words = ["".join(f" w{n}" for n in row["input_ids"].tolist()) for row in texts(3 * count)]
    names = ("prompt", "chosen", "rejected")
    return [dict(zip(names, words[n::count], strict=True)) for n in range(count)]


def trl_trainer(kind, data, folder, settings=(), **options):
    base = getattr(adapters, f"Risk{kind}Trainer")
    in_order = type("InOrder", (base,), {"_get_train_sampler": InOrder._get_train_sampler})
    settings = {"bf16": False, "gradient_checkpointing": False} | dict(settings)
    settings |= {"beta": BETA} if kind == "DPO" else {}
    return in_order(
        llama(),
        args=arguments(folder, 4, 2, settings, getattr(trl, f"{kind}Config")),
        train_dataset=datasets.Dataset.from_list(data),
        processing_class=tokenizer(),
        **{"risk": RISK} | options,
    )


def unpatched(model):
    """TRL gives a model a forward that even a deep copy would run on the original's weights."""
    copy = deepcopy(model)
    for module in copy.modules():
        vars(module).pop("forward", None)
    return copy


def dpo_losses(model, examples):
    def margin(model, pair):
        def log_probability(answer):
            tokens = torch.tensor(pair["prompt_ids"] + answer)
            logits = model(tokens[None]).logits[0, :-1]
            return -cross_entropy(logits, tokens[1:], reduction="none")[-len(answer) :].sum()

        return log_probability(pair["chosen_ids"]) - log_probability(pair["rejected_ids"])

    with torch.random.fork_rng():
        reference = llama()
    margins = [margin(model, pair) - margin(reference, pair).detach() for pair in examples]
    return -logsigmoid(BETA * torch.stack(margins))


def plain_dpo(model, data, batch_size):
    return plain_loop(unpatched(model), data, batch_size, dpo_losses)[0]


def in_two_processes(rank):
    fitter = trl_trainer("DPO", pairs(27), "out", {"ddp_backend": "gloo"}, ref_model=llama())
    fitter.model.lm_head.weight.data *= 2
    expected = plain_dpo(fitter.model, [*fitter.train_dataset], 16)
    fitter.train()
    assert_close_weights(fitter.model, expected)
