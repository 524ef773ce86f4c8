"""VisFocus's three stages: `python train_visfocus.py MODEL DATA OUTPUT STEPS`, with DATA from `inksift data`."""

import sys

from transformers import AutoModelForImageTextToText, AutoProcessor, Seq2SeqTrainer, Seq2SeqTrainingArguments

from inksift.training import VisFocusCollator, read_examples, start_stage

name, data, output, steps = sys.argv[1:]
processor = AutoProcessor.from_pretrained(name)
model = AutoModelForImageTextToText.from_pretrained(name, dtype="float32")

for stage in ("ltr", "lmpm", "qa"):
    model, collator = start_stage(model, stage), VisFocusCollator(processor, stage, max_length=512)
    arguments = Seq2SeqTrainingArguments(
        f"{output}/{stage}", max_steps=int(steps), learning_rate=1e-4, per_device_train_batch_size=2
    )
    examples = read_examples(data, stage)
    trainer = Seq2SeqTrainer(model, arguments, collator, examples, processing_class=processor, callbacks=[collator])
    trainer.train()
    trainer.save_model()
