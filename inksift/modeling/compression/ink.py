"""Telling ink from paper. When in doubt a patch is ink: a mistake may cost speed, never text."""

import torch
from torch import Tensor
from torch.nn import functional

# Shares of full scale.
FAINTEST_PRINT = 1 / 32
PAPER_TINT = 1 / 16


def paper_color(tiles: Tensor) -> Tensor:
    """A page's background, (channels,), from its tiles, (tiles, channels, height, width)."""
    return tiles[..., ::4, ::4].transpose(0, 1).flatten(1).median(dim=1).values


def find_ink(tiles: Tensor, paper: Tensor, patch_size: int, threshold: float) -> Tensor:
    """
    The patches of one page that are not bare `paper`, a colour of shape (channels,).

    `tiles` is (tiles, channels, height, width), from 0 to 1. The result is bool (tiles, rows, columns).
    """
    # Averaging 2x2 pixels halves scanner noise, while a stroke survives it.
    step = 2 if patch_size % 2 == 0 and patch_size > 2 else 1
    size = patch_size // step
    patches = functional.avg_pool2d(tiles, step).unfold(2, size, size).unfold(3, size, size).flatten(-2)
    contrast = (patches.amax(-1) - patches.amin(-1)).amax(1)
    tint = (patches.mean(-1) - paper[:, None, None]).abs().amax(1)

    # The quietest tenth of the page shows its noise. On a page that is faint all over, that tenth may be print.
    noise = contrast.quantile(0.1)
    allowance = torch.minimum(FAINTEST_PRINT + 2 * noise, contrast.max() / 2).clamp(max=threshold)
    return (contrast > allowance) | (tint > PAPER_TINT)


def add_margin(ink: Tensor, rows: int, columns: int, margin: tuple[int, int]) -> Tensor:
    """
    Grows the `ink` of a page of `rows` x `columns` tiles, bool (tiles, height, width), across tile borders too.

    `margin` is the number of patches above and below, and to the left and right.
    """
    _, height, width = ink.shape
    page = ink.view(rows, columns, height, width).transpose(1, 2).reshape(1, rows * height, columns * width)
    reach = [min(side, max(page.shape)) for side in margin]
    page = functional.max_pool2d(page.float(), [2 * side + 1 for side in reach], stride=1, padding=reach).bool()
    return page.view(rows, height, columns, width).transpose(1, 2).reshape(ink.shape)
