"""
Tests TokenCorr's claims on SmolVLM-256M, with and without fine-tuning, and finds how few tokens a sheet needs.

DATA has the folders funsd-train and receipts to train on, and funsd, docvqa and sroie to score. It takes about four
hours on one core, and 35 GB in OUT. A stopped run goes on, and several processes can share OUT with other `--parts`.

The vision encoder has 8-bit products in every row, stock's included. TokenCorr's defaults are the mean of three draws,
and the other settings have one. Fine-tuning is the paper's LoRA on the decoder, at rank 16 and a rate of 2e-4, for two
epochs over 152 pages with up to eight questions each. The control is tuned in the same way without TokenCorr, and the
tuned rows of `question` use the model that was tuned with TokenCorr.

With --drawn, both models are tuned for one epoch on a folder from `inksift data documents` instead, and only the
claims about fine-tuning are reported.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import torch
from tokencorr_claims import CONTROL, PARTS, SHEET, TOKENCORR, TUNED, Results, report, tuning_report
from transformers import TrainerState, TrainingArguments, set_seed

from inksift.configuration.compression import resolve_compression
from inksift.evaluation.data import by_page, read_questions
from inksift.evaluation.prediction_file import PredictionFile
from inksift.evaluation.predictions import predict
from inksift.evaluation.variants import Variant, load_pipeline
from inksift.modeling.compression.crop_cache import CropStore
from inksift.modeling.compression.sequence import IGNORED_LABEL
from inksift.pipeline.document_qa import InksiftPipeline
from inksift.training import ChatCollator, add_lora, group_by_page, read_examples
from inksift.training.data import Example, Turn
from inksift.training.output_folder import checkpoint_to_resume
from inksift.training.trainer import ExampleTrainer

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TRAINING_SETS, TEST_SETS = ("funsd-train", "receipts"), ("funsd", "docvqa", "sroie")
QUESTIONS_IN_A_ROW, HELD_OUT_EVERY, EPOCHS = 8, 15, 2
# The compression under which each model is tuned.
TUNED_UNDER = {"control": SHEET.compression, "tuned": TOKENCORR.compression}


class SharedEncoder(CropStore):
    """The frozen vision encoder runs once on each crop, in 8 bits, for both trainings and for every setting."""

    def __init__(self, folder, model):
        super().__init__(folder, model.model.vision_model.parameters())
        with torch.no_grad():
            self.encoder = model.host.vision_encoder().in_int8()
        selecting = model.config.resolve_compression("tokencorr")
        self.layers = selecting.low_layer, selecting.deep_layer

    def encode_crops(self, encoder, pixels, stand_ins, observed_layers=()):
        return super().encode_crops(self.encoder, pixels, stand_ins, {*self.layers, *observed_layers})


def conversations(data, max_pages):
    """A row for each page, so that one pass over it teaches several questions."""
    pages = [page for name in TRAINING_SETS for page in by_page(read_questions(data / name, max_pages)).items()]
    return [
        Example(image, tuple(Turn(each.text, each.answers) for each in questions[:QUESTIONS_IN_A_ROW]))
        for image, questions in pages
    ]


def drawn_conversations(folder):
    """The same for drawn pages. The claims are about reading, so questions without an answer are left out."""
    answerable = [example for example in read_examples(folder) if example.turns[0].answers != ("",)]
    return [
        Example(page[0].image, tuple(each.turns[0] for each in page[:QUESTIONS_IN_A_ROW]))
        for page in group_by_page(answerable)
    ]


def with_answer_logits(batch):
    """For one row. It saves the logits at the page's positions. Compression keeps the row's end."""
    labels = batch["labels"][0]
    answers = (labels != IGNORED_LABEL).nonzero()[:, 0]
    return batch | {"logits_to_keep": answers - 1 - len(labels), "shift_labels": labels[None, answers]}


def tune(source, name, root, rows, epochs=EPOCHS):
    """The paper's recipe, LoRA on the decoder alone, with a rank and a batch that suit a small model and few pages."""
    if (root / name).exists():
        return
    set_seed(0)
    qa = load_pipeline(source, "cpu", "float32")
    model, run = qa.model, root / f"{name}-training"
    model.config.compression = TUNED_UNDER[name]
    model.host.crop_store = SharedEncoder(root / "crops", model)
    collator, held_out = ChatCollator(model.config, qa.processor), rows[::HELD_OUT_EVERY]
    schedule = {"learning_rate": 2e-4, "lr_scheduler_type": "cosine", "warmup_steps": 0.03, "num_train_epochs": epochs}
    records = {"eval_strategy": "steps", "eval_on_start": True, "eval_steps": 0.25, "logging_steps": 0.05}
    batches = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1, "use_cpu": True}
    trainer = ExampleTrainer(
        add_lora(model, dropout=0.0),
        TrainingArguments(run, **schedule, **records, **batches, save_steps=20, save_total_limit=1),
        lambda batch: with_answer_logits(collator(batch)),
        [row for row in rows if row not in held_out],
        held_out,
        callbacks=[collator],
    )
    with contextlib.redirect_stdout(sys.stderr):
        trainer.train(checkpoint_to_resume(run, resume=True))
    merged = run / "merged"
    trainer.model.merge_and_unload().save_pretrained(merged)
    qa.processor.save_pretrained(merged)
    trainer.state.save_to_json(merged / "trainer_state.json")
    merged.rename(root / name)


def answer(source, setting, root, questions):
    """For each draw, the prediction for each question."""
    loaded = load_pipeline(source if setting.model == "untuned" else str(root / setting.model), "cpu", "float32")
    qa = InksiftPipeline(loaded.model, processor=loaded.processor, device="cpu", cached_pages=0, rotate=0)
    names = [f"{setting.compression},int8=true,seed={seed}" for seed in range(setting.draws)]
    variants = [Variant(name, resolve_compression(qa.model.config, name), setting.longest_edge) for name in names]
    qa.model.host.crop_store = SharedEncoder(root / "crops", qa.model)
    saved = PredictionFile(root / "predictions.jsonl")
    return list(predict(qa, questions, variants, saved, max_new_tokens=32, batch_size=8).values())


def run(source, root, data, parts, max_pages=None):
    """The report, if `parts` are all there are."""
    sets = {name: read_questions(data / name, max_pages) for name in TEST_SETS}
    questions, predictions = [question for each in sets.values() for question in each], {}
    for part in parts:
        if part in TUNED_UNDER:
            tune(source, part, root, conversations(data, max_pages))
        predictions |= {setting: answer(source, setting, root, questions) for setting in PARTS[part]}
    if set(parts) < set(PARTS):
        return "Run it without --parts for the report."
    return report(Results(sets, predictions), training_logs(root), root)


def run_on_drawn_pages(source, root, data, drawn, max_pages=None):
    """The report on fine-tuning."""
    sets, rows = {name: read_questions(data / name, max_pages) for name in TEST_SETS}, drawn_conversations(drawn)
    questions = [question for each in sets.values() for question in each]
    if max_pages:
        # One page is held out, and the first step of the warm-up changes nothing.
        rows = rows[: max_pages + 2]
    for name in TUNED_UNDER:
        tune(source, name, root, rows, epochs=1)
    predictions = {each: answer(source, each, root, questions) for each in (SHEET, TOKENCORR, CONTROL, TUNED)}
    return tuning_report(Results(sets, predictions), training_logs(root))


def training_logs(root):
    return {name: TrainerState.load_from_json(root / name / "trainer_state.json").log_history for name in TUNED_UNDER}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", metavar="OUT", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--drawn", type=Path, help="tune on this folder of drawn pages, in OUT/drawn")
    parser.add_argument("--quick", action="store_true", help="every step, on one page of each set, in OUT/quick")
    options = parser.parse_args()
    output, max_pages = (options.output / "quick", 1) if options.quick else (options.output, None)
    if options.drawn:
        print(run_on_drawn_pages(options.model, output / "drawn", options.data, options.drawn, max_pages))
    else:
        print(run(options.model, output, options.data, options.parts, max_pages))
