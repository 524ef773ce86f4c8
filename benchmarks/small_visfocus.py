"""Trains a small VisFocus from scratch on made-up forms, in minutes, and asks it about a new one."""

import argparse
import contextlib
import math
import random
import re
import string
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from boxed_forms import CAPTIONS, DENSITIES, SIZE, Form
from PIL import Image
from transformers import T5Tokenizer, Trainer, TrainerCallback, TrainingArguments, ViTImageProcessorPil, set_seed

import inksift
from inksift import VisFocusConfig, VisFocusForConditionalGeneration, VisFocusProcessor
from inksift.training import start_stage
from inksift.training.visfocus_collator import mask_span

BATCH, LEARNING_RATE, WEIGHT_DECAY = 32, 2.5e-3, 0.1
ALL_STAGES = (1, 2, 3)
# The densities to draw from. Sparse forms are what gets the model started.
READING_DENSITIES, ASKING_DENSITIES = (1, 1, 2, 3), (2, 2, 5, *DENSITIES)
# A masked prompt quotes this many neighbouring fields: a small part of a dense page, as in the paper.
QUOTED_FIELDS = 2
PAPER_LEVEL, INK_SCALE = 1.0, 0.25


class MuonForMatrices(TrainerCallback):
    """
    Steps the hidden matrices beside AdamW, at its rate. AdamW alone stays blind to the page for far longer.

    This is `torch.optim.Muon` in float32. Its bfloat16 takes half of each step on a CPU that has to emulate it.
    """

    def __init__(self, model):
        self.momenta, others = {}, []
        for name, weight in model.named_parameters():
            if weight.ndim in (2, 4) and min(weight.flatten(1).shape) >= 32 and "shared" not in name:
                self.momenta[weight] = torch.zeros_like(weight)
            else:
                others.append(weight)
        self.adamw = torch.optim.AdamW(others, LEARNING_RATE, (0.9, 0.98), weight_decay=0.0, fused=True)

    @torch.no_grad()
    def on_optimizer_step(self, args, state, control, **kwargs):
        for weight, momentum in self.momenta.items():
            if weight.grad is not None:
                update = orthogonalize(weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95).flatten(1))
                rate = self.adamw.param_groups[0]["lr"]
                weight.mul_(1 - rate * WEIGHT_DECAY)
                weight.sub_(update.view_as(weight), alpha=rate * 0.2 * math.sqrt(max(update.shape)))


def orthogonalize(matrix):
    """Brings the singular values of a (rows, columns) matrix near 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def new_processor():
    word_starts = [
        f"\N{LOWER ONE EIGHTH BLOCK}{word}" for word in ("", "What", "is", "the", *CAPTIONS, *string.digits)
    ]
    pieces = ["<pad>", "</s>", "<unk>", *string.digits, *string.ascii_lowercase, *"W?", *word_starts]
    tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in [*pieces, "<extra_id_1>", "<extra_id_0>"]], extra_ids=2)
    size = dict(zip(("height", "width"), SIZE, strict=True))
    images = ViTImageProcessorPil(size=size, image_mean=[PAPER_LEVEL] * 3, image_std=[INK_SCALE] * 3)
    return VisFocusProcessor(images, tokenizer)


def new_model(vocabulary, depths):
    """With three stages, the vision encoder gives one token for every four boxes. With two, it gives one for each."""
    swin = {"image_size": list(SIZE), "patch_size": 16, "embed_dim": 32, "window_size": 2, "mlp_ratio": 2.0}
    swin |= {"depths": list(depths), "num_heads": [1, 2, 4][: len(depths)], "drop_path_rate": 0.0}
    t5 = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_heads": 4, "num_layers": 1, "num_decoder_layers": 2}
    t5 |= {"dropout_rate": 0.0, "vocab_size": vocabulary}
    config = VisFocusConfig(
        vision_config=swin, text_config=t5, vilma_stages=[], projector_dropout=0.0, task_token_ids=[1]
    )
    model = VisFocusForConditionalGeneration(config)
    # From scratch, the page would be lost under the output of random blocks, in the Swin and again in T5.
    for name, weight in model.named_parameters():
        if re.fullmatch(r"projector\.\d\.weight", name):
            torch.nn.init.kaiming_normal_(weight)
        elif re.search(r"layernorm_(before|after)\.weight", name):
            torch.nn.init.constant_(weight, 0.1)
    return model


@dataclass(frozen=True)
class Stage:
    """`task` is `ltr`, `lmpm` or `qa`. `vilma_stages` is as in `start_stage`, and `depths` shapes a new Swin."""

    task: str
    steps: int
    vilma_stages: tuple[int, ...] | None = None
    draws_question: bool = False
    depths: tuple[int, ...] = (1, 2, 1)


def make_batch(processor, forms, stage, draws):
    """As `VisFocusCollator`, but with short masked prompts, and without its slow steps for real pages."""
    levels = torch.from_numpy(np.stack([form.pixels(stage.draws_question) for form in forms]))
    pixels = levels.float().div_(255).sub_(PAPER_LEVEL).div_(INK_SCALE)[:, None].expand(-1, 3, -1, -1)
    if stage.task == "lmpm":
        texts = masked_prompts(processor.tokenizer, forms, draws)
    elif stage.task == "ltr":
        # A random order teaches the decoder to find a number by its caption, which the baseline depends on.
        texts = processor(
            text_target=[" ".join(draws.sample(form.texts, len(form.texts))) for form in forms], return_tensors="pt"
        )
    else:
        questions, answers = [form.question for form in forms], [form.answer for form in forms]
        texts = processor(text=questions, text_target=answers, return_tensors="pt")
    return {"pixel_values": pixels, **texts}


def masked_prompts(tokenizer, forms, draws):
    starts = [draws.randint(0, len(form.fields) - QUOTED_FIELDS) for form in forms]
    spans = [" ".join(form.texts[start : start + QUOTED_FIELDS]) for form, start in zip(forms, starts, strict=True)]
    sentinels = tokenizer.convert_tokens_to_ids(["<extra_id_0>", "<extra_id_1>"])
    pairs = [mask_span(ids, sentinels, draws) for ids in tokenizer(spans, add_special_tokens=False).input_ids]
    prompts, targets = (
        torch.tensor([[*ids, tokenizer.eos_token_id] for ids in side]) for side in zip(*pairs, strict=True)
    )
    return {"input_ids": prompts, "labels": targets}


def train(source, output, stage, seed):
    """Trains the model in the folder `source`, or a new one, on forms that it sees only once. Skips what is done."""
    if output.exists():
        return output
    set_seed(seed)
    processor, densities = new_processor(), READING_DENSITIES if stage.task == "ltr" else ASKING_DENSITIES
    given = (
        VisFocusForConditionalGeneration.from_pretrained(source)
        if source
        else new_model(len(processor.tokenizer), stage.depths)
    )
    model = start_stage(given, stage.task, vilma_stages=stage.vilma_stages)
    if model is not given:
        # At full strength, new ViLMA layers would drown what the encoder has learnt to read.
        for layer in model.vision_model.vilma.values():
            torch.nn.init.constant_(layer.norm.weight, 0.2)

    def collate(numbers):
        draws = random.Random(f"{seed}/{stage.task}/{numbers}")
        return make_batch(processor, [Form.draw(draws, draws.choice(densities)) for _ in numbers], stage, draws)

    partial, muon = output.with_suffix(".partial"), MuonForMatrices(model)
    schedule = {"max_steps": stage.steps, "warmup_steps": 0.05, "lr_scheduler_type": "warmup_stable_decay"}
    schedule["lr_scheduler_kwargs"] = {"num_decay_steps": stage.steps // 3}
    records = {"logging_steps": min(stage.steps, 50), "save_strategy": "no", "use_cpu": True}
    arguments = TrainingArguments(partial, per_device_train_batch_size=BATCH, seed=seed, **schedule, **records)
    parts = {"processing_class": processor, "callbacks": [muon], "optimizers": (muon.adamw, None)}
    trainer = Trainer(model, arguments, collate, range(stage.steps * BATCH), **parts)
    with contextlib.redirect_stdout(sys.stderr):
        trainer.train()
    trainer.save_model()
    trainer.save_state()
    return partial.rename(output)


def demonstrate(root, steps=(1200, 1000)):
    """Three questions about the densest form, each with the pipeline's answer and the right one."""
    reading = train(None, root / "reading", Stage("ltr", steps[0]), seed=0)
    qa = inksift.pipeline(train(reading, root / "model", Stage("qa", steps[1], ALL_STAGES), seed=0))
    form = Form.draw(random.Random("demonstration"), max(DENSITIES))
    Image.fromarray(form.pixels()).save(root / "form.png")
    asked = form.three_questions()
    return [(each.question, qa(root / "form.png", each.question)[0]["answer"], each.answer) for each in asked]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", metavar="OUT", type=Path, help="gets the model, and the form as form.png")
    for question, answer, printed in demonstrate(parser.parse_args().output):
        print(f"{question} {answer} (the form says {printed})")
