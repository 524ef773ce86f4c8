"""Which blank patches are computed, and which others they stand in for."""

import torch
from torch import Tensor

BLOCK_SIDE = 4
SINK_SHARE = 1 / 16
# A CPU compiles and keeps 16-bit kernels for each number of tokens, 5 MB at a time, and runs round numbers faster.
DISTINCT_COUNTS = 32


def choose_stand_ins(ink: Tensor, blank_attention: Tensor, shape: tuple[int, int]) -> Tensor:
    """
    For each patch, the index of the one that is computed in its place: bool (crops, patches) to (crops, patches).

    Ink stands for itself. So do the attention sinks, in which a ViT gathers what it knows of the whole crop: they are
    the patches with the most `blank_attention`, (patches,), the attention received in a crop of bare paper. In each
    block of the grid, the least attended of the remaining patches stands for all of them. Further sinks round up
    the number of computed patches to one of `DISTINCT_COUNTS`.
    """
    patches = ink.shape[1]
    index = torch.arange(patches, device=ink.device)
    by_attention = blank_attention.argsort(stable=True)
    rank = by_attention.argsort()
    itself = ink | (rank >= patches - int(patches * SINK_SHARE))

    rows, columns = index // shape[1], index % shape[1]
    block = (rows // BLOCK_SIDE * shape[1] + columns // BLOCK_SIDE).expand_as(ink)
    candidates = rank.where(~itself, patches - 1)
    lowest = torch.full_like(candidates, patches - 1).scatter_reduce(1, block, candidates, "amin")
    stand_ins = index.where(itself, by_attention[lowest.gather(1, block)])

    skipped = (stand_ins != index)[:, by_attention]
    spare = skipped.sum(-1, keepdim=True) % max(patches // DISTINCT_COUNTS, 1)
    from_the_top = skipped.flip(-1).cumsum(-1).flip(-1)
    return index.where((skipped & (from_the_top <= spare))[:, rank], stand_ins)
