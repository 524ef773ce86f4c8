"""Telling ink from blank paper. A doubtful patch counts as ink, so that a mistake costs speed rather than text."""

import torch
from torch import Tensor
from torch.nn import functional

# On a scale from 0 to 1: the contrast above which a patch of a noiseless page is ink, and how far a blank patch's
# colour may be from the paper's.
FAINTEST_PRINT = 1 / 32
PAPER_TINT = 1 / 16


def paper_color(tiles: Tensor) -> Tensor:
    """Estimate a page's background colour, (channels,), as the median of `tiles`, (tiles, channels, height, width)."""
    return tiles[..., ::4, ::4].transpose(0, 1).flatten(1).median(dim=1).values


def find_ink(tiles: Tensor, paper: Tensor, patch_size: int, threshold: float) -> Tensor:
    """
    Mark the patches of one page that have more contrast than its noise, or another colour than its paper.

    Args:
        tiles: The page's tiles, (tiles, channels, height, width), with values from 0 to 1.
        paper: The background colour, (channels,).
        patch_size: The side of a patch in pixels.
        threshold: The contrast above which a patch is ink however noisy the page is.

    Returns:
        A bool mask over each tile's patches, (tiles, rows, columns).
    """
    # Averaging 2x2 pixels halves scanner noise, while a stroke survives it.
    step = 2 if patch_size % 2 == 0 and patch_size > 2 else 1
    size = patch_size // step
    patches = functional.avg_pool2d(tiles, step).unfold(2, size, size).unfold(3, size, size).flatten(-2)
    contrast = (patches.amax(-1) - patches.amin(-1)).amax(1)
    tint = (patches.mean(-1) - paper[:, None, None]).abs().amax(1)

    # The tenth of the patches with the least contrast gives the noise level. On a page that is faint all over, those
    # may be print, so the allowance is capped at half of the highest contrast.
    noise = contrast.quantile(0.1)
    allowance = torch.minimum(FAINTEST_PRINT + 2 * noise, contrast.max() / 2).clamp(max=threshold)
    return (contrast > allowance) | (tint > PAPER_TINT)


def add_margin(ink: Tensor, rows: int, columns: int, margin: tuple[int, int]) -> Tensor:
    """
    Dilate a page's ink mask, also across the borders between tiles.

    Args:
        ink: A bool mask over each tile's patches, (tiles, height, width).
        rows: The number of rows of tiles on the page.
        columns: The number of columns of tiles.
        margin: How many patches to add above and below, and how many to the left and right.

    Returns:
        The dilated mask, in the shape of `ink`.
    """
    _, height, width = ink.shape
    page = ink.view(rows, columns, height, width).transpose(1, 2).reshape(1, rows * height, columns * width)
    reach = [min(side, max(page.shape)) for side in margin]
    page = functional.max_pool2d(page.float(), [2 * side + 1 for side in reach], stride=1, padding=reach).bool()
    return page.view(rows, height, columns, width).transpose(1, 2).reshape(ink.shape)
