"""Each framework's adapter against the same framework used in the plain way."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec

import torch
from torch.utils.data import DataLoader

from benchmarks.harness import Case
from benchmarks.steps import CLASSES, HEADLINE, criterion, mlp
from riskzoo_core import registry

RISK = "cvar:alpha=0.1"


def metric_cases() -> Iterator[Case]:
    from torchmetrics import CatMetric

    from riskzoo_integrations.torchmetrics import RiskMetric

    def measure(build, finish, batches):
        metric = build()
        for batch in batches:
            metric.update(batch)
        return finish(metric.compute())

    def tail(losses):
        return losses.topk(len(losses) // 10).values.mean()

    for count, size in [(10, 100), (400, 256), (500, 10_000)]:
        batches = torch.rand(count, size).unbind()
        ours = partial(measure, partial(RiskMetric, RISK), float, batches)
        theirs = partial(measure, CatMetric, tail, batches)
        yield Case("RiskMetric", f"{count} batches of {size}", ours, "CatMetric and topk", theirs)


def lightning_cases() -> Iterator[Case]:
    import lightning

    from riskzoo_integrations.lightning import RiskModule

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")

    class Plain(RiskModule):
        def training_step(self, batch, batch_idx):
            loss = self.risk(self.criterion(self.model(batch[0]), batch[1]))
            self.log("train_risk", loss.detach(), prog_bar=True, batch_size=1)
            return loss

    def fit(module, batches):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(module, DataLoader(batches, batch_size=None))

    models = [("MLP 20-64-64", partial(mlp, 20, (64, 64)), 128, 100, 0.9)]
    models += [(name, build, 512, 2, 2) for name, build in list(HEADLINE.items())[1:]]
    for name, build, rows, count, target in models:
        batches = [(build()[1](rows), torch.randint(CLASSES, (rows,))) for _ in range(count)]
        ours, theirs = (
            partial(fit, kind(build()[0], criterion, registry.get(RISK)), batches)
            for kind in (RiskModule, Plain)
        )
        size = f"{name}, {count} batches of {rows}"
        yield Case("Lightning fit", size, ours, "risk in training_step", theirs, target, rounds=2)


def transformers_cases() -> Iterator[Case]:
    import transformers

    from riskzoo_integrations.transformers import RiskTrainer

    transformers.logging.set_verbosity_error()
    sizes = {"vocab_size": 1000, "n_embd": 128, "n_layer": 2, "n_head": 4, "n_positions": 64}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(1000, (128, 64))]

    def train(kind, model, batch_size, accumulation):
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            arguments = transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=batch_size,
                gradient_accumulation_steps=accumulation,
                num_train_epochs=1,
                save_strategy="no",
                disable_tqdm=True,
                report_to=[],
                use_cpu=True,
            )
            kind(model, arguments, train_dataset=rows).train()

    # Exact accumulation needs a second forward pass, so it can cost a third more.
    for batch_size, accumulation, target in [(16, 1, 0.9), (16, 4, 0.7), (2, 32, 1)]:
        ours, theirs = (
            partial(train, kind, transformers.GPT2LMHeadModel(config), batch_size, accumulation)
            for kind in (partial(RiskTrainer, risk=RISK), transformers.Trainer)
        )
        size = f"GPT-2 128 x 2, {accumulation} x {batch_size} sequences a step"
        yield Case("RiskTrainer epoch", size, ours, "Trainer, mean loss", theirs, target, rounds=2)


def cases() -> Iterator[Case]:
    torch.manual_seed(0)
    for library, its_cases in [
        ("torchmetrics", metric_cases),
        ("lightning", lightning_cases),
        ("transformers", transformers_cases),
    ]:
        if find_spec(library):
            yield from its_cases()
