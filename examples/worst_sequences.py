"""Fine-tune a pretrained language model on its worst sequences, with the transformers Trainer.

Usage: python worst_sequences.py [FILE], where FILE holds one text a line. Without it, the texts
are summaries from Python's standard library. The first run downloads distilgpt2 (350 MB).
"""

import inspect
import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    TrainingArguments,
)

from riskzoo_integrations.transformers import RiskTrainer

MODEL = "distilbert/distilgpt2"

if len(sys.argv) > 1:
    texts = Path(sys.argv[1]).read_text("utf-8").splitlines()
else:
    members = [item for module in (inspect, os, statistics) for item in vars(module).values()]
    summaries = {(inspect.getdoc(item) or "").partition("\n")[0] for item in members}
    texts = sorted(text for text in summaries if len(text.split()) > 4)
random.Random(0).shuffle(texts)

tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokenizer.pad_token = tokenizer.eos_token
rows = [tokenizer(text, truncation=True, max_length=16) for text in texts if text.strip()]

with tempfile.TemporaryDirectory() as folder:
    trainer = RiskTrainer(
        AutoModelForCausalLM.from_pretrained(MODEL),
        # The tail is the worst 4 of all 16 sequences of a step, whichever micro-batch holds them.
        TrainingArguments(
            folder,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=4,
            max_steps=4,
            learning_rate=1e-4,
            save_strategy="no",
            report_to=[],
        ),
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=rows[32:],
        eval_dataset=rows[:32],
        risk="cvar:alpha=0.25",
    )
    before = trainer.evaluate()
    trainer.train()
    after = trainer.evaluate()

print("Loss a token on held-out sequences, before and after:")
print(f"  worst 25%  {before['eval_loss']:.2f}  {after['eval_loss']:.2f}")
print(f"  all        {before['eval_mean_loss']:.2f}  {after['eval_mean_loss']:.2f}")
