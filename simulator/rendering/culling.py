"""View-frustum culling of a mesh, by square tiles."""

import numpy as np

from pilotage.onboard.arrays import Array

_TILE_M = 30.0


class FrustumCuller:
    def __init__(self, corners: Array) -> None:
        """`corners` is (n, 3, 3). A triangle belongs to the tile of its first corner."""
        column, row = np.floor(corners[:, 0, :2] / _TILE_M).astype(np.int64).T
        keys = (row << 32) + column
        order = np.argsort(keys, kind="stable")
        starts = np.unique(keys[order], return_index=True)[1]
        low = np.minimum.reduceat(corners.min(axis=1)[order], starts)
        high = np.maximum.reduceat(corners.max(axis=1)[order], starts)
        self._centres = np.column_stack([(low + high) / 2, np.ones(len(low))])
        self._half_sizes = (high - low) / 2
        self._tiles = np.split(order, starts[1:])

    def select_triangles(self, projection: Array, width: int, height: int) -> Array:
        """Indices of the triangles in tiles that intersect the image of `projection` (3, 4)."""
        x, y, depth = projection
        planes = np.array([x + depth, width * depth - x, y + depth, height * depth - y])
        distances = self._centres @ planes.T + self._half_sizes @ np.abs(planes[:, :3]).T
        tiles = [self._tiles[index] for index in np.flatnonzero((distances >= 0).all(axis=1))]
        return np.concatenate([np.empty(0, np.int64), *tiles])
