"""Steps on the networks that people fine-tune, with random weights, against the ordinary step.

The sizes for a CUDA card are those in common use, under bfloat16 autocast.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.harness import Case
from benchmarks.steps import AT_MOST_5_PERCENT_MORE
from riskzoo_core import backward, registry

RISK = "cvar:alpha=0.1"
CLASSES = 10


def class_losses(outputs, labels):
    return cross_entropy(getattr(outputs, "logits", outputs), labels, reduction="none")


def token_losses(outputs, tokens):
    # The last token predicts the first, which spares a copy of the logits.
    logits, following = outputs.logits.flatten(0, 1), tokens.roll(-1, 1).flatten()
    return cross_entropy(logits, following, reduction="none").view_as(tokens)[:, :-1]


def sequence_losses(outputs, tokens):
    return token_losses(outputs, tokens).mean(1)


def resnet(on_card: bool, frozen_norm: bool = False):
    import torchvision

    name, rows, side = ("resnet50", 256, 224) if on_card else ("resnet18", 64, 32)
    model = torchvision.models.get_model(name, num_classes=CLASSES).train(not frozen_norm)
    images = torch.randn(rows, 3, side, side)
    if on_card:
        model, images = (x.to(memory_format=torch.channels_last) for x in (model, images))
    return f"{name}, {rows} images of {side}", model, images, torch.randint(CLASSES, (rows,))


def vit(on_card: bool):
    from torchvision.models import VisionTransformer

    rows, side, patch, layers, width = (256, 224, 16, 12, 768) if on_card else (64, 32, 4, 3, 192)
    model = VisionTransformer(side, patch, layers, width // 64, width, 4 * width, 0, 0, CLASSES)
    # The head starts at zero, which would tie all the losses.
    nn.init.normal_(model.heads.head.weight, std=0.02)
    images, labels = torch.randn(rows, 3, side, side), torch.randint(CLASSES, (rows,))
    return f"ViT {width} x {layers}, {rows} images of {side}", model, images, labels


def bert(on_card: bool, dropout: float = 0.0):
    import transformers

    rows, length, layers, width = (128, 256, 12, 768) if on_card else (64, 48, 2, 256)
    config = transformers.BertConfig(
        vocab_size=30522 if on_card else 1000,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        num_labels=CLASSES,
    )
    tokens, labels = torch.randint(1, 1000, (rows, length)), torch.randint(CLASSES, (rows,))
    model = transformers.BertForSequenceClassification(config)
    return f"BERT {width} x {layers}, {rows} x {length} tokens", model, tokens, labels


def llama(on_card: bool, dropout: float = 0.0):
    """On a card this has the shape of TinyLlama, with 1.1 billion parameters."""
    import peft
    import transformers

    rows, length, layers, width = (32, 512, 22, 2048) if on_card else (32, 64, 2, 256)
    config = transformers.LlamaConfig(
        vocab_size=32000 if on_card else 1000,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        num_key_value_heads=4,
        intermediate_size=width * 11 // 4,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16 if on_card else torch.float32)
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    adapters = peft.LoraConfig(r=16, lora_dropout=dropout, target_modules=["q_proj", "v_proj"])
    tokens = torch.randint(1, 1000, (rows, length))
    name = f"Llama {width} x {layers}, LoRA, checkpointing, {rows} x {length} tokens"
    return name, peft.get_peft_model(model, adapters).train(), tokens, tokens


@dataclass
class Job:
    setting: str
    build: Callable
    target: float = AT_MOST_5_PERCENT_MORE
    criterion: Callable = class_losses


JOBS = [
    Job("batch norm in training", resnet),
    Job("batch norm frozen", partial(resnet, frozen_norm=True), 1.5),
    Job("no dropout", vit, 1.5),
    Job("no dropout", bert, 1.5),
    Job("dropout 0.1", partial(bert, dropout=0.1)),
    Job("no dropout", llama, 1.5, sequence_losses),
    Job("LoRA dropout", partial(llama, dropout=0.05), 1.5, sequence_losses),
    Job("risk over tokens", llama, criterion=token_losses),
]


def built(build: Callable, device: str):
    torch.manual_seed(0)
    with torch.device(device):
        return build(device == "cuda")


def backward_case(job: Job, device: str) -> Case:
    name, model, inputs, targets = built(job.build, device)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    # Both sides share the model, and a rate this small keeps its losses as they are.
    optimizer, risk = torch.optim.AdamW(trained, 1e-8, fused=True), registry.get(RISK)
    autocast = partial(torch.autocast, device, torch.bfloat16, enabled=device == "cuda")

    def ours():
        optimizer.zero_grad()
        with autocast():
            backward(risk, model, job.criterion, inputs, targets)
        optimizer.step()

    def ordinary():
        optimizer.zero_grad()
        with autocast():
            value = risk(job.criterion(model(inputs), targets))
        value.backward()
        optimizer.step()

    size = f"{name}, {job.setting}, {device}"
    return Case("CVaR 0.1 step", size, ours, "ordinary step", ordinary, job.target)


def trainer_case(build: Callable, accumulation: int, device: str, folder: str) -> Case:
    """Each call is one step as Trainer's loop makes it. The first ones judge the model."""
    import transformers

    from riskzoo_integrations.transformers import RiskTrainer

    def step_of(kind):
        name, model, tokens, labels = built(build, device)
        arguments = transformers.TrainingArguments(
            folder,
            learning_rate=1e-8,
            gradient_accumulation_steps=accumulation,
            bf16=device == "cuda",
            use_cpu=device == "cpu",
            report_to=[],
        )
        trainer = kind(model, arguments)
        model, optimizer = trainer.accelerator.prepare(model, trainer.create_optimizer())
        trainer.current_gradient_accumulation_steps = accumulation
        batches = [{"input_ids": tokens.roll(n, 1), "labels": labels} for n in range(accumulation)]

        def step():
            samples, count = trainer.get_batch_samples(
                iter(batches), accumulation, arguments.device
            )
            for inputs in samples:
                trainer.training_step(model, inputs, count)
            nn.utils.clip_grad_norm_(model.parameters(), arguments.max_grad_norm)
            optimizer.step()
            model.zero_grad()

        step()
        return name, step

    name, ours = step_of(partial(RiskTrainer, risk=RISK))
    _, theirs = step_of(transformers.Trainer)
    size = f"{name}, accumulation {accumulation}, {device}"
    return Case("RiskTrainer step, CVaR 0.1", size, ours, "Trainer, mean loss", theirs, 1.5)


def cases() -> Iterator[Case]:
    """With a card, only its cases run: accelerate keeps to one device in a process."""
    if not all(map(find_spec, ("torchvision", "transformers", "peft"))):
        return
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for job in JOBS:
        yield backward_case(job, device)
    with tempfile.TemporaryDirectory() as folder:
        for build, accumulation in [(bert, 1), (bert, 4), (llama, 1), (llama, 2)]:
            yield trainer_case(build, accumulation, device, folder)
