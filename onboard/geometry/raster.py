"""North-up grids of values laid on the local frame."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.ndimage import map_coordinates

from pilotage.onboard.arrays import Array, release_pages

_STRIP_ROW_COUNT = 256


@dataclass(frozen=True)
class Grid:
    """Square cells whose outer top-left corner is at (`west`, `north`)."""

    west: float
    north: float
    step_m: float

    @classmethod
    def from_centre(cls, centre: Array, cells: int, step_m: float) -> "Grid":
        half_m = cells * step_m / 2
        return cls(float(centre[0]) - half_m, float(centre[1]) + half_m, step_m)

    def to_world(self, cells: Array) -> Array:
        """(..., 2) column, row as east, north."""
        return np.asarray((cells + 0.5) * [self.step_m, -self.step_m] + [self.west, self.north])

    def to_cells(self, east_north: Array) -> Array:
        return np.asarray(
            (east_north - [self.west, self.north]) / [self.step_m, -self.step_m] - 0.5
        )

    def offset_origin(self, column: float, row: float) -> "Grid":
        return Grid(self.west + column * self.step_m, self.north - row * self.step_m, self.step_m)

    def scale_step(self, factor: float) -> "Grid":
        return Grid(self.west, self.north, self.step_m * factor)


@lru_cache(maxsize=16)
def get_cell_indices(columns: int, rows: int) -> Array:
    """(rows, columns, 2) holding each cell's own column and row; read-only."""
    indices = np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float32)
    indices.flags.writeable = False
    return indices


@dataclass(frozen=True)
class Raster:
    grid: Grid
    values: Array  # (rows, columns, ...), possibly memory-mapped

    @property
    def bounds(self) -> Array:
        """West, south, east, north."""
        height_m, width_m = np.array(self.values.shape[:2]) * self.grid.step_m
        west, north = self.grid.west, self.grid.north
        return np.array([west, north - height_m, west + width_m, north])

    def read_window(self, column: int, row: int, columns: int, rows: int) -> Array:
        """A copy of a block, zero where it reaches beyond the raster."""
        block = np.zeros((rows, columns, *self.values.shape[2:]), self.values.dtype)
        top, left = max(row, 0), max(column, 0)
        inside = self.values[top : max(row + rows, 0), left : max(column + columns, 0)]
        block[top - row :, left - column :][: inside.shape[0], : inside.shape[1]] = inside
        return block

    def read_large_window(self, column: int, row: int, columns: int, rows: int) -> Array:
        """`read_window` in strips, since the kernel maps far more of a file than is read."""
        block = np.empty((rows, columns, *self.values.shape[2:]), self.values.dtype)
        for top in range(0, rows, _STRIP_ROW_COUNT):
            strip = block[top : top + _STRIP_ROW_COUNT]
            strip[:] = self.read_window(column, row + top, columns, len(strip))
            self.release_pages()
        return block

    def release_pages(self) -> None:
        """Release the pages of a memory-mapped raster; they are read again when needed."""
        release_pages(self.values)

    def covers(self, east_north: Array) -> bool:
        """Whether there is anything but zero at a point."""
        column, row = (round(n) for n in self.grid.to_cells(east_north))
        return bool(self.read_window(column - 1, row - 1, 3, 3).any())

    def interpolate(self, east_north: Array) -> Array:
        """A one-band raster interpolated at (..., 2) points; its edge extends outwards."""
        cells = self.grid.to_cells(east_north).reshape(-1, 2)
        values = map_coordinates(self.values, cells.T[::-1], order=1, mode="nearest")
        return np.asarray(values.reshape(east_north.shape[:-1]))
