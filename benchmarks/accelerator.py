"""
Times the papers' two models on a GPU, at their released sizes and on random weights, and prints a table for each.

Random weights would keep arbitrary tokens, so TokenCorr gets the fixed share that the paper reports as its mean.
"""

import functools
import statistics
import sys
import time
from pathlib import Path

import torch
from tabulate import tabulate

from inksift.training import add_lora

sys.path.append(str(Path(__file__).parents[1]))
from tests import real_sizes

DEVICE = torch.device("cuda")
COMPRESSIONS = ("none", "tokencorr,keep_ratio=0.66", "tokencorr,keep_ratio=0.33")
EIGHT_TOKENS = {"max_new_tokens": 8, "min_new_tokens": 8}
REPEATS = 5


def measure(work):
    """Return the mean and standard deviation of the time of `work` after a warm-up, and its peak memory."""
    times = []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    spread = f"{statistics.mean(times[1:]):.0f} ± {statistics.stdev(times[1:]):.0f} ms"
    return f"{spread}, {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"


def step(model, inputs, **kwargs):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(**inputs, use_cache=False, **kwargs).loss
    loss.backward()
    model.zero_grad()


def docowl():
    model, processor = real_sizes.build("docowl", DEVICE)
    one, eight = (real_sizes.invoices(model, processor, count) for count in (1, 8))
    lines = []
    for compression in COMPRESSIONS:
        generate = functools.partial(model.generate, compression=compression, **EIGHT_TOKENS)
        kept = generate(**one, return_dict_in_generate=True).compression.tokens_kept.sum()
        lines.append(
            [compression, int(kept), *(measure(functools.partial(generate, **each)) for each in (one, eight))]
        )
    # No adapter is saved here, so its base model needs no files.
    model.name_or_path = "random"
    model = add_lora(model).train()
    model.activation_checkpointing_enable()
    one["labels"] = one["input_ids"].masked_fill(one["input_ids"] == processor.image_token_id, -100)
    for line in lines:
        line.append(measure(functools.partial(step, model, one, compression=line[0])))
    return tabulate(lines, ["DocOwl", "Image tokens", "One page", "Eight pages", "A LoRA step"], "github")


def visfocus():
    model, processor = real_sizes.build("visfocus", DEVICE)
    one, eight = (real_sizes.invoices(model, processor, count) for count in (1, 8))
    line = [measure(functools.partial(model.generate, **each, **EIGHT_TOKENS)) for each in (one, eight)]
    line.append(measure(functools.partial(step, model.float().train(), {**one, "labels": one["input_ids"]})))
    return tabulate([["none", *line]], ["VisFocus", "One page", "Eight pages", "A full step"], "github")


if __name__ == "__main__":
    print(docowl(), visfocus(), sep="\n\n")
