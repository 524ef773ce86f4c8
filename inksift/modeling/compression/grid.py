"""Where patches lie in a crop, and crops on a page."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class PatchGrid:
    """
    The arrangement of a crop's patches, and their grouping into cells.

    Args:
        shape: The (rows, columns) of patches in a crop.
        cell_shape: The (rows, columns) of patches in a cell, which the host turns into one decoder token.
    """

    shape: tuple[int, int]
    cell_shape: tuple[int, int]

    @property
    def cell_size(self) -> int:
        """The number of patches in a cell."""
        return self.cell_shape[0] * self.cell_shape[1]

    @property
    def cell_grid(self) -> tuple[int, int]:
        """The (rows, columns) of cells in a crop."""
        return self.shape[0] // self.cell_shape[0], self.shape[1] // self.cell_shape[1]

    def cell_index(self, device: torch.device) -> Tensor:
        """Return the indices of each cell's patches, (cells, cell_size). Cells and patches are in raster order."""
        (rows, columns), (height, width) = self.cell_grid, self.cell_shape
        index = torch.arange(self.shape[0] * self.shape[1], device=device)
        return index.view(rows, height, columns, width).transpose(1, 2).reshape(rows * columns, self.cell_size)

    def by_cell(self, values: Tensor) -> Tensor:
        """Group the patches' `values` by cell: (crops, patches) to (crops, cells, cell_size)."""
        return values[:, self.cell_index(values.device)]

    def by_patch(self, values: Tensor) -> Tensor:
        """Give each patch the value of its cell: (crops, cells) to (crops, patches)."""
        return values[:, self.cell_index(values.device).flatten().argsort() // self.cell_size]


@dataclass(frozen=True)
class PageLayout:
    """
    How the consecutive crops of one image fit together: tiles in raster order, and optionally a global view.

    Args:
        rows: The number of rows of tiles.
        columns: The number of columns of tiles.
        global_index: The index of the global view among the image's crops, or `None` if it has none.
    """

    rows: int
    columns: int
    global_index: int | None

    @property
    def crops(self) -> int:
        """The number of crops, including the global view."""
        return self.rows * self.columns + (self.global_index is not None)

    @property
    def tiles(self) -> list[int]:
        """The indices of all crops except the global view."""
        return [index for index in range(self.crops) if index != self.global_index]

    def join(self, values: Tensor, grid: PatchGrid) -> Tensor:
        """
        Arrange the patches' `values`, (crops, patches), as one map of the page, (patch rows, patch columns).

        The tiles are placed side by side, each in the shape of `grid`. A page without tiles gives its global view.
        """
        if not self.tiles:
            return values[0].view(grid.shape)
        tiles = values[self.tiles].view(self.rows, self.columns, *grid.shape)
        return tiles.transpose(1, 2).flatten(2).flatten(0, 1)
