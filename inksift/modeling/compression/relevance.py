"""Choosing a page's cells by the attention that a question pays them."""

import torch
from torch import Tensor

from .grid import PageLayout, PatchGrid
from .selection import highest

# The distances down and across, as shares of the page's longer side, over which relevance falls by a factor of e.
REACH = (0.035, 0.2)


def pointed_attention(layers: list[Tensor]) -> Tensor:
    """Sums the attention of `layers`, each (heads, queries, tokens), to (tokens,)."""
    # Squaring lets the few heads that point at one place outvote the many that look everywhere.
    return torch.cat([layer.float().cpu() for layer in layers]).square().sum((0, 1))


def spread_over_page(weights: Tensor, layout: PageLayout, grid: PatchGrid) -> Tensor:
    """
    Lends the `weights` of the tiles' cells, (tiles, cells), to the cells around them, across the tiles' borders.

    A question finds its own words, and the answer most often stands on their line or the next.
    """
    page = weights.view(layout.rows, layout.columns, *grid.cell_grid)
    longer_side = max(layout.rows * grid.shape[0], layout.columns * grid.shape[1])
    down, across = (
        _falloff(tiles * cells, step / (reach * longer_side)).view(tiles, cells, tiles, cells).to(weights)
        for tiles, cells, step, reach in zip(page.shape[:2], grid.cell_grid, grid.cell_shape, REACH, strict=True)
    )
    return torch.einsum("rcyx,ryRY,cxCX->RCYX", page, down, across).reshape(weights.shape)


def relevant_cells(weights: Tensor, candidates: Tensor, layout: PageLayout, grid: PatchGrid, share: float) -> Tensor:
    """
    Of one page's `candidates`, those near the highest `weights`, up to a `share` of all cells of its tiles.

    Both tensors and the result are (crops, cells). The global view stays as it is.
    """
    keep, tiles = candidates.clone(), layout.tiles
    if tiles:
        relevance = spread_over_page(weights[tiles], layout, grid).where(candidates[tiles], -1)
        count = torch.tensor([max(round(share * relevance.numel()), 1)], device=weights.device)
        keep[tiles] &= highest(relevance.view(1, -1), count).view(relevance.shape)
    return keep


def _falloff(cells: int, rate: float) -> Tensor:
    """The weight between each two of a line of `cells`: (cells, cells)."""
    places = torch.arange(cells)
    return (-rate * (places[:, None] - places).abs()).exp()
