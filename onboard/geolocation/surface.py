"""Intersection of rays with the terrain."""

from functools import cache

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geolocation.camera_state import TerrainSample
from pilotage.onboard.geometry.raster import Grid, Raster, get_cell_indices
from pilotage.onboard.geometry.terrain import TerrainModel

_NODES_PER_SIDE = 7
_MIN_SPAN_M = 20.0
_MIN_RANGE_M = 0.1
# Relief beyond the sampled lattice, per metre of distance from it.
_UNKNOWN_SLOPE_SD, _UNKNOWN_SLOPE_WITH_ELEVATION_SD = 0.05, 0.005


def _get_nodes(grid: Grid) -> Array:
    return grid.to_world(get_cell_indices(_NODES_PER_SIDE, _NODES_PER_SIDE).reshape(-1, 2))


@cache
def _make_ranges_m(max_range_m: float, step_count: int) -> Array:
    return np.append(0, np.geomspace(_MIN_RANGE_M, max_range_m, step_count))


def sample_terrain(terrain: TerrainModel, camera_position: Array, offsets: Array) -> TerrainSample:
    """Sample `terrain` on a lattice that spans (n, 2) `offsets` from `camera_position`."""
    low, high = offsets.min(axis=0), offsets.max(axis=0)
    step_m = round(max(float((high - low).max()), _MIN_SPAN_M) / (_NODES_PER_SIDE - 1), 1)
    grid = Grid.from_centre(((low + high) / 2).round(), _NODES_PER_SIDE, step_m)
    nodes = _get_nodes(grid) + camera_position[:2]
    sd_m = np.sqrt(np.maximum(terrain.compute_variances(nodes), 0))
    return TerrainSample(
        round(grid.west, 2),
        round(grid.north, 2),
        step_m,
        tuple(terrain.compute_heights(nodes).round(1).tolist()),
        tuple(sd_m.round(1).tolist()),
    )


class Surface:
    """A `TerrainSample`, with the elevation model's detail between and beyond its nodes."""

    def __init__(self, sample: TerrainSample, origin: Array, elevation: Raster | None) -> None:
        grid = Grid(origin[0] + sample.west_m, origin[1] + sample.north_m, sample.step_m)
        relief_m = np.array(sample.heights_m) - (
            elevation.interpolate(_get_nodes(grid)) if elevation else 0
        )
        self._elevation = elevation
        self._relief = Raster(grid, relief_m.reshape(_NODES_PER_SIDE, -1))
        self._sd = Raster(grid, np.reshape(sample.sd_m, (_NODES_PER_SIDE, -1)))

    def shift_level(self, height_m: float) -> None:
        self._relief = Raster(self._relief.grid, self._relief.values + height_m)

    def compute_heights(self, points: Array) -> Array:
        """Heights above take-off at (..., 2) points."""
        relief_m = self._relief.interpolate(points)
        return relief_m + self._elevation.interpolate(points) if self._elevation else relief_m

    def compute_height_sd(self, points: Array) -> Array:
        bounds = self._sd.bounds
        outside_m = np.linalg.norm(points - np.clip(points, bounds[:2], bounds[2:]), axis=-1)
        slope_sd = _UNKNOWN_SLOPE_WITH_ELEVATION_SD if self._elevation else _UNKNOWN_SLOPE_SD
        return np.asarray(np.hypot(self._sd.interpolate(points), slope_sd * outside_m))

    def intersect(
        self, origins: Array, directions: Array, max_range_m: float, step_count: int
    ) -> Array:
        """The range to the first intersection along (n, 3) unit `directions`, or inf."""
        ranges_m = _make_ranges_m(max_range_m, step_count)
        points = origins[..., None, :] + directions[:, None] * ranges_m[:, None]
        clearance_m = points[..., 2] - self.compute_heights(points[..., :2])
        rows, first_below = np.arange(len(points)), (clearance_m <= 0).argmax(axis=1)
        before_m, after_m = clearance_m[rows, first_below - 1], clearance_m[rows, first_below]
        fraction = before_m / np.maximum(before_m - after_m, 1e-9)
        hit_m = ranges_m[first_below - 1] + fraction * np.diff(ranges_m)[first_below - 1]
        return np.where(first_below > 0, hit_m, np.inf)
