"""Times VisFocus-S's vision encoder, ViLMA and prompt encoder included, against stock `Swinv2Model`, on a CPU."""

import argparse
import contextlib
import functools
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from transformers import Swinv2Model, T5EncoderModel

from inksift import VisFocusConfig
from inksift.modeling.visfocus.backbones import BACKBONES
from inksift.modeling.visfocus.vilma import PromptEmbeddings

PROMPT_TOKENS = 16


@functools.cache
def build(name, dtype):
    config = VisFocusConfig()
    torch.set_default_dtype(getattr(torch, dtype))
    pixels = torch.randn(1, 3, *config.image_size)
    if name == "stock":
        return functools.partial(Swinv2Model(config.vision_config, add_pooling_layer=False).eval(), pixels)
    swin = BACKBONES["swinv2"](config).vision_model(config).eval()
    prompt_encoder, ids = T5EncoderModel(config.prompt_config).eval(), torch.arange(PROMPT_TOKENS)[None]
    return lambda: swin(swin.encode_page(pixels), PromptEmbeddings(prompt_encoder(ids).last_hidden_state, ids >= 0))


@torch.no_grad()
def run(name, dtype):
    """The seconds of one call, and the process's peak resident memory in GB, on Linux."""
    encode, start = build(name, dtype), time.perf_counter()
    encode()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in ("stock", "visfocus")}
        _warm_up, *rounds = (
            {name: worker.submit(run, name, options.dtype).result() for name, worker in workers.items()}
            for _ in range(1 + options.repeats)
        )
    for name in workers:
        seconds = [results[name][0] for results in rounds]
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{name}: {statistics.median(seconds):.2f} s ({spread}), peak memory {rounds[-1][name][1]:.2f} GB")
