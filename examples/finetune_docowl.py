"""
LoRA on DocOwl, from a streamed dataset: `python finetune_docowl.py MODEL MESSAGES OUTPUT STEPS`.

MESSAGES is a file like DocDownstream's train.jsonl. This needs the `datasets` package.
"""

import sys
from pathlib import Path

import datasets
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor, Trainer, TrainingArguments

from inksift.training import ChatCollator, add_lora

name, messages, output, steps = sys.argv[1:]
on_gpu = torch.cuda.is_available()
processor = AutoProcessor.from_pretrained(name)
model = add_lora(AutoModelForImageTextToText.from_pretrained(name, dtype="bfloat16" if on_gpu else "float32"))

rows = datasets.IterableDataset.from_json(messages)
rows = rows.map(lambda row: {"image": str(Path(messages).parent / row["image"][0])})
arguments = TrainingArguments(
    output,
    max_steps=int(steps),
    learning_rate=1e-4,
    per_device_train_batch_size=1,
    activation_checkpointing=True,
    bf16=on_gpu,
    # The collator reads the raw columns, and each process makes its own batches, whose crops differ in number.
    remove_unused_columns=False,
    accelerator_config={"dispatch_batches": False},
)
trainer = Trainer(model, arguments, ChatCollator(model.config, processor), rows, processing_class=processor)
trainer.train()
trainer.save_model()
