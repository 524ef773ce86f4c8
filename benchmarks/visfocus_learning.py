"""
Trains a small VisFocus from scratch through all three stages, on made-up forms, and scores it on unseen ones.

Each stage's model goes in a folder of OUTPUT, where a later run finds it, and the loss curves in `losses.png`.
"""

import argparse
import json
import math
import random
import re
import string
from pathlib import Path

import torch
from matplotlib.figure import Figure
from tabulate import tabulate
from transformers import T5Tokenizer, Trainer, TrainerCallback, TrainingArguments, ViTImageProcessorPil, set_seed

from inksift import VisFocusConfig, VisFocusForConditionalGeneration, VisFocusProcessor
from inksift.cli.main import main
from inksift.training import AnswerMetrics, VisFocusCollator, read_examples, start_stage

HEIGHT, WIDTH, FONT_SIZE = 96, 96, 11
LEARNING_RATE = 2e-3
# The second stage of each arm of the ablation. Without masked prompts, its steps go to questions too.
ARMS = {
    "baseline": {"stage": "qa"},
    "vilma": {"stage": "qa", "vilma_stages": [1, 2]},
    "masked-prompts": {"stage": "lmpm", "prompt_dropout": 0.0},
    "prompt-dropout": {"stage": "lmpm", "prompt_dropout": 0.5},
}


class MuonForMatrices(TrainerCallback):
    """
    Steps the hidden matrices beside AdamW, at its rate. AdamW alone stays blind to the page for far longer.

    This is `torch.optim.Muon` in float32. Its bfloat16 takes half of each step on a CPU that has to emulate it.
    """

    def __init__(self, model):
        self.momenta, others = {}, []
        for name, weight in model.named_parameters():
            if weight.ndim == 2 and min(weight.shape) >= 64 and "shared" not in name:
                self.momenta[weight] = torch.zeros_like(weight)
            else:
                others.append(weight)
        self.adamw = torch.optim.AdamW(others, LEARNING_RATE, (0.9, 0.98), weight_decay=0.0, fused=True)

    @torch.no_grad()
    def on_optimizer_step(self, args, state, control, **kwargs):
        for weight, momentum in self.momenta.items():
            if weight.grad is not None:
                update = orthogonalize(weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95))
                weight.sub_(update, alpha=self.adamw.param_groups[0]["lr"] * 0.2 * math.sqrt(max(weight.shape)))


def orthogonalize(matrix):
    """Brings the singular values of a (rows, columns) matrix near 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def make_data(folder, pages, seed):
    flags = f"--pages {pages} --seed {seed} --image-size {HEIGHT} {WIDTH} --font-size {FONT_SIZE} --layouts form"
    if not folder.exists() and main(["data", "synthetic", *flags.split(), "--no-jitter", "--output-dir", str(folder)]):
        raise SystemExit(1)


def save_new_model(folder, data):
    """Random weights, and a vocabulary of the data's words and of single characters."""
    texts = [row["question"] for row in read_rows(data / "questions.jsonl")]
    texts += [" ".join(row["words"]) for row in read_rows(data / "ocr.jsonl")]
    words = sorted(set(re.findall(r"\b[A-Za-z]{2,}\b", " ".join(texts))))
    space = "\N{LOWER ONE EIGHTH BLOCK}"
    pieces = ["<pad>", "</s>", "<unk>", space, *string.digits, *string.ascii_letters, *"$./:?"]
    pieces += [*(space + word for word in words), "<extra_id_1>", "<extra_id_0>"]
    tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=2)

    swin = {"image_size": [HEIGHT, WIDTH], "patch_size": 8, "embed_dim": 64, "depths": [2, 2], "num_heads": [2, 4]}
    swin |= {"window_size": 6, "mlp_ratio": 2.0, "drop_path_rate": 0.0}
    t5 = {"d_model": 128, "d_kv": 32, "d_ff": 256, "num_heads": 4, "num_layers": 1, "num_decoder_layers": 2}
    t5 |= {"dropout_rate": 0.0, "vocab_size": len(tokenizer)}
    config = VisFocusConfig(
        vision_config=swin, text_config=t5, vilma_stages=[], projector_dropout=0.0, task_token_ids=[1]
    )
    torch.manual_seed(0)
    model = VisFocusForConditionalGeneration(config)
    # From scratch, the page would be lost under the output of random blocks, in the Swin and again in T5.
    for name, weight in model.named_parameters():
        if re.fullmatch(r"projector\.\d\.weight", name):
            torch.nn.init.kaiming_normal_(weight)
        elif re.search(r"layernorm_(before|after)\.weight", name):
            torch.nn.init.constant_(weight, 0.1)
    model.save_pretrained(folder)
    images = ViTImageProcessorPil(size={"height": HEIGHT, "width": WIDTH}, image_mean=[1.0] * 3, image_std=[0.25] * 3)
    VisFocusProcessor(images, tokenizer).save_pretrained(folder)


def train(source, output, data, steps, seed, stage, **changes):
    """The logged steps and losses."""
    if not (output / "trainer_state.json").exists():
        set_seed(seed)
        model = start_stage(VisFocusForConditionalGeneration.from_pretrained(source), stage, **changes)
        processor = VisFocusProcessor.from_pretrained(source)
        schedule = {"max_steps": steps, "warmup_steps": 0.05, "logging_steps": 25, "save_strategy": "no"}
        arguments = TrainingArguments(output, per_device_train_batch_size=16, seed=seed, **schedule)
        collator, muon = VisFocusCollator(processor, stage), MuonForMatrices(model)
        parts = {"processing_class": processor, "callbacks": [collator, muon], "optimizers": (muon.adamw, None)}
        trainer = Trainer(model, arguments, collator, read_examples(data, stage), **parts)
        trainer.train()
        trainer.save_model()
        trainer.save_state()
    history = json.loads((output / "trainer_state.json").read_text())["log_history"]
    return {entry["step"]: entry["loss"] for entry in history if "loss" in entry}


def exact_match(folder, examples):
    """In percent, with its standard error."""
    model, processor = (each.from_pretrained(folder) for each in (VisFocusForConditionalGeneration, VisFocusProcessor))
    right = AnswerMetrics(model, processor, examples)()["exact_match"]
    return f"{100 * right:.1f} ± {100 * math.sqrt(right * (1 - right) / len(examples)):.1f}"


def draw_curves(stages, path):
    figure = Figure((10, 3), layout="constrained")
    for axes, (stage, curves) in zip(figure.subplots(1, len(stages), sharey=True), stages.items(), strict=True):
        for name, losses in curves.items():
            color = f"C{list(ARMS).index(name)}" if name in ARMS else "black"
            axes.semilogy(list(losses), list(losses.values()), color, label=name)
        axes.set(title=stage, xlabel="Step", ylabel="Training loss")
        axes.label_outer()
    axes.legend()
    figure.savefig(path)


def run(root, arms, steps, pages):
    data, test = root / "train", root / "test"
    make_data(data, pages[0], seed=0)
    make_data(test, pages[1], seed=1)
    save_new_model(root / "new", data)
    reading = train(root / "new", root / "ltr", data, steps[0], seed=1, stage="ltr")
    # One question for each page, so that the samples are independent.
    questions = read_examples(test)
    random.Random(0).shuffle(questions)
    questions = list({example.image: example for example in questions}.values())

    second, third, lines = {}, {}, []
    for arm in arms:
        second[arm] = train(root / "ltr", root / f"{arm}-2", data, steps[1], seed=2, **ARMS[arm])
        third[arm] = train(root / f"{arm}-2", root / arm, data, steps[2], seed=3, stage="qa")
        lines.append([arm, exact_match(root / arm, questions)])
    stages = {"1. Reading": {"all": reading}, "2. Masked prompts or questions": second, "3. Questions": third}
    draw_curves(stages, root / "losses.png")
    return tabulate(lines, ["Model", "Exact match"], "github")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", metavar="OUTPUT", type=Path)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--steps", nargs=3, type=int, default=(1500, 600, 1200), help="of each stage")
    parser.add_argument("--pages", nargs=2, type=int, default=(30_000, 1000), help="to train, to test")
    options = parser.parse_args()
    print(run(options.output, options.arms, options.steps, options.pages))
