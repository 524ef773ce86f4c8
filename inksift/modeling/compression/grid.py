"""Where patches lie in a crop, and crops on a page."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class PatchGrid:
    """A crop's patches as (rows, columns), and the block of them that the host turns into one decoder token."""

    shape: tuple[int, int]
    cell_shape: tuple[int, int]

    @property
    def cell_size(self) -> int:
        return self.cell_shape[0] * self.cell_shape[1]

    @property
    def cell_grid(self) -> tuple[int, int]:
        return self.shape[0] // self.cell_shape[0], self.shape[1] // self.cell_shape[1]

    def cell_index(self, device: torch.device) -> Tensor:
        """The patches of each cell, both in raster order: (cells, cell_size)."""
        (rows, columns), (height, width) = self.cell_grid, self.cell_shape
        index = torch.arange(self.shape[0] * self.shape[1], device=device)
        return index.view(rows, height, columns, width).transpose(1, 2).reshape(rows * columns, self.cell_size)

    def by_cell(self, values: Tensor) -> Tensor:
        """(crops, patches) to (crops, cells, cell_size)."""
        return values[:, self.cell_index(values.device)]

    def by_patch(self, values: Tensor) -> Tensor:
        """Gives each patch its cell's value: (crops, cells) to (crops, patches)."""
        return values[:, self.cell_index(values.device).flatten().argsort() // self.cell_size]


@dataclass(frozen=True)
class PageLayout:
    """One image as a run of crops: `rows` x `columns` tiles in raster order, and perhaps a global view."""

    rows: int
    columns: int
    global_index: int | None

    @property
    def crops(self) -> int:
        return self.rows * self.columns + (self.global_index is not None)

    @property
    def tiles(self) -> list[int]:
        return [index for index in range(self.crops) if index != self.global_index]

    def join(self, values: Tensor, grid: PatchGrid) -> Tensor:
        """(crops, patches) to the whole page, (rows, columns): the tiles side by side, or else the global view."""
        if not self.tiles:
            return values[0].view(grid.shape)
        tiles = values[self.tiles].view(self.rows, self.columns, *grid.shape)
        return tiles.transpose(1, 2).flatten(2).flatten(0, 1)
