"""Choosing a page's cells by the attention that a question pays them."""

import torch
from torch import Tensor

from .grid import PageLayout, PatchGrid
from .selection import highest

# The distances down and across, as shares of the page's longer side, over which relevance falls by a factor of e.
REACH = (0.035, 0.2)


def pointed_attention(layers: list[Tensor]) -> Tensor:
    """
    Score each token by its squared attention weights, summed over layers, heads and queries.

    Each of `layers` is (heads, queries, tokens). The result is float32 (tokens,), on the CPU.
    """
    # Squaring favours the few heads that focus on one place over the many that attend everywhere.
    return torch.cat([layer.float().cpu() for layer in layers]).square().sum((0, 1))


def spread_over_page(weights: Tensor, layout: PageLayout, grid: PatchGrid) -> Tensor:
    """
    Spread each cell's weight to the cells around it, decaying with distance and crossing the borders between tiles.

    A question attends to its own words on the page, and the answer is most often on their line or the next.

    Args:
        weights: The weights of the tiles' cells, (tiles, cells).
        layout: How the tiles form the page.
        grid: The patches and cells of a crop.

    Returns:
        The spread weights, (tiles, cells).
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
    Choose the cells of one page that lie near the highest attention weights.

    Args:
        weights: The attention that each cell received, (crops, cells).
        candidates: The cells that may be chosen, bool (crops, cells).
        layout: How the crops form the page.
        grid: The patches and cells of a crop.
        share: The most cells to choose, as a share of all cells of the tiles.

    Returns:
        The cells to keep, bool (crops, cells). The global view keeps all its candidates.
    """
    keep, tiles = candidates.clone(), layout.tiles
    if tiles:
        relevance = spread_over_page(weights[tiles], layout, grid).where(candidates[tiles], -1)
        count = torch.tensor([max(round(share * relevance.numel()), 1)], device=weights.device)
        keep[tiles] &= highest(relevance.view(1, -1), count).view(relevance.shape)
    return keep


def _falloff(cells: int, rate: float) -> Tensor:
    """Return the exponentially decaying weight between each pair of `cells` in a line, (cells, cells)."""
    places = torch.arange(cells)
    return (-rate * (places[:, None] - places).abs()).exp()
