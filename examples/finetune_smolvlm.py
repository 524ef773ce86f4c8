"""LoRA on SmolVLM with TokenCorr on: `python finetune_smolvlm.py MODEL QUESTIONS OUTPUT`."""

import sys

from transformers import Trainer, TrainingArguments

from inksift import TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor
from inksift.training import ChatCollator, add_lora, cache_tower, read_examples

name, questions, output = sys.argv[1:]
processor = TokenCorrIdefics3Processor.from_pretrained(name)
model = TokenCorrIdefics3ForConditionalGeneration.from_pretrained(name, compression="tokencorr", dtype="float32")
model = add_lora(model)

collator = ChatCollator(model.config, processor)
arguments = TrainingArguments(output, learning_rate=1e-4, per_device_train_batch_size=1, num_train_epochs=2)
trainer = Trainer(
    model, arguments, collator, read_examples(questions), processing_class=processor, callbacks=[collator]
)
with cache_tower(model, output):
    trainer.train()
trainer.save_model()
