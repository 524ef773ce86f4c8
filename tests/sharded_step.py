"""One of two processes that take a step under FSDP2 on gloo. `Trainer` would fall back to DDP on a CPU."""

import copy
import os
import sys

import pytest
import torch
from accelerate import FullyShardedDataParallelPlugin
from accelerate.utils.fsdp_utils import fsdp2_prepare_auto_wrap_policy
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForImageTextToText, AutoProcessor

import inksift  # noqa: F401

from .shared_cases import PAGES, assert_close
from .tiny_models import encode


def shard(model, mesh):
    plugin = FullyShardedDataParallelPlugin(fsdp_version=2, auto_wrap_policy="transformer_based_wrap")
    plugin.set_auto_wrap_policy(model)
    is_wrapped = fsdp2_prepare_auto_wrap_policy(plugin, model)
    for module in reversed(list(model.modules())[1:]):
        if is_wrapped(module):
            fully_shard(module, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def backward(model, processor, rank, **kwargs):
    """The ranks' pages have different numbers of crops."""
    torch.manual_seed(rank)
    inputs = dict(encode(processor, [PAGES[rank]], ["Total?"]))
    inputs["labels"] = inputs.get("decoder_input_ids", inputs["input_ids"])
    model(**inputs, use_cache=False, **kwargs).loss.backward()


def main(port, rank, *cases):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", world_size=2, rank=int(rank))
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    for folder, compression in (each.split("|") for each in cases):
        whole = AutoModelForImageTextToText.from_pretrained(folder, dtype="float32", compression=compression).train()
        processor, sharded = AutoProcessor.from_pretrained(folder), shard(copy.deepcopy(whole), mesh)
        backward(sharded, processor, int(rank))
        for each in range(2):
            backward(whole, processor, each)
        for found, expected in zip(sharded.parameters(), whole.parameters(), strict=True):
            if expected.grad is not None:
                assert_close(found.grad.full_tensor(), expected.grad / 2)
    with pytest.raises(ValueError, match="FSDP"):
        backward(sharded, processor, int(rank), compression="skip-blank")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
