"""
`inksift bench`, with bfloat16 weights widened to float32 for each large matrix product.

It is for a model that fits in memory only in 16 bits, on a CPU without bfloat16 instructions, whose emulation is
several times slower than float32.
"""

import sys

import torch

from inksift.cli.main import main

FEW_TOKENS = 16
linear = torch.nn.functional.linear


def widened_linear(hidden, weight, bias=None):
    if hidden.shape[:-1].numel() <= FEW_TOKENS:
        return linear(hidden, weight, bias)
    return linear(hidden.float(), weight.float(), None if bias is None else bias.float()).to(hidden.dtype)


# Outside the guard below, so that it also takes effect in the contestants' processes.
torch.nn.functional.linear = widened_linear

if __name__ == "__main__":
    sys.exit(main(["bench", "--dtype", "bfloat16", *sys.argv[1:]]))
