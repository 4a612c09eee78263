"""The site's buildings as arrays, with a spatial index."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Building
from pilotage.onboard.identification.extent import make_disc_outline

MAX_RANGE_M = 1200.0
# The nearest large buildings are candidates beyond that range.
_LANDMARK_RADIUS_M, _LANDMARK_RANGE_M, _LANDMARK_COUNT = 20.0, 3000.0, 150
_TYPICAL_HEIGHT_M = 10.0
_HEIGHT_PER_RADIUS = 0.7
# Without a map, a bare point's radius is guessed from the distance to its nearest neighbour.
_RADIUS_PER_SPACING, _RADIUS_RANGE_M = 0.4, (6.0, 28.0)
_SCALE_SDS = np.array([0.18, 0.35, 0.55])  # by `SizeSource`
_HULL_DIRECTIONS = make_disc_outline(np.zeros(2), 1.0, corner_count=12)


class SizeSource(IntEnum):
    """Where a building's size comes from. It indexes tables of standard deviations."""

    OUTLINE = 0
    MAP = 1
    GUESS = 2


class Catalogue:
    def __init__(self, buildings: Sequence[Building], map_radii_m: Array | None = None) -> None:
        """`map_radii_m` holds the radius of each bare point as the map shows it, or NaN."""
        self._buildings = buildings
        corners = np.vstack([b.outline for b in buildings])
        starts = np.cumsum([0, *(len(b.outline) for b in buildings[:-1])])
        low, high = np.minimum.reduceat(corners, starts), np.maximum.reduceat(corners, starts)
        self.centres = (low + high) / 2
        self._tree = KDTree(self.centres)

        spacing_m = self._tree.query(self.centres, k=[2])[0][:, 0]
        guessed_m = np.clip(_RADIUS_PER_SPACING * spacing_m, *_RADIUS_RANGE_M)
        mapped_m = np.full(len(buildings), np.nan) if map_radii_m is None else map_radii_m
        outlined_m = (high - low).mean(axis=1) / 2
        conditions = [outlined_m > 0, mapped_m > 0]
        self.radii_m = np.select(conditions, [outlined_m, mapped_m], guessed_m)
        self.size_sources = np.select(
            conditions, [SizeSource.OUTLINE, SizeSource.MAP], SizeSource.GUESS
        )
        self.scale_sds = _SCALE_SDS[self.size_sources]
        """Of the logarithm of a box's size. `SizeModel` refines these and `radii_m` in flight."""
        self.max_radius_m = min(1.5 * float(self.radii_m.max()), MAX_RANGE_M)

        stated_m = np.array([b.height_m or np.nan for b in buildings])
        from_radius_m = _HEIGHT_PER_RADIUS * np.minimum(self.radii_m, _RADIUS_RANGE_M[1])
        typical_m = np.where(outlined_m > 0, _TYPICAL_HEIGHT_M, from_radius_m)
        self.heights_m = np.where(np.isnan(stated_m), typical_m, stated_m)
        self.has_height = ~np.isnan(stated_m)
        self._landmarks = np.flatnonzero(self.radii_m >= _LANDMARK_RADIUS_M)
        self._landmark_tree = KDTree(self.centres[self._landmarks])
        self._get_unit_hull = lru_cache(maxsize=4096)(self._compute_unit_hull)

    def find_within(self, centre: Array, radius_m: float) -> Array:
        return np.array(self._tree.query_ball_point(centre, radius_m, return_sorted=True), int)

    def find_nearest(self, centre: Array, max_count: int, radius_m: float) -> Array:
        distances_m, indices = self._tree.query(centre, max_count, distance_upper_bound=radius_m)
        return np.asarray(indices[np.isfinite(distances_m)])

    def find_distant_landmarks(self, centre: Array) -> Array:
        distances_m, rows = self._landmark_tree.query(
            centre, _LANDMARK_COUNT, distance_upper_bound=_LANDMARK_RANGE_M
        )
        return np.asarray(
            self._landmarks[rows[np.isfinite(distances_m) & (distances_m >= MAX_RANGE_M)]]
        )

    def compute_wall_shares(self, indices: Array, offsets: Array) -> Array:
        """The share of each building's apparent height that is wall, seen along `offsets`."""
        walls = self.heights_m[indices] * np.hypot(offsets[:, 0], offsets[:, 1])
        roofs = 2 * self.radii_m[indices] * np.abs(offsets[:, 2])
        return np.asarray(walls / (walls + roofs + 1e-9))

    def compute_hulls(self, indices: Array) -> Array:
        """Return (n, corners, 2) convex polygons around the buildings."""
        unit_hulls = np.array([self._get_unit_hull(index) for index in indices.tolist()])
        return np.asarray(
            self.centres[indices, None] + self.radii_m[indices, None, None] * unit_hulls
        )

    def _compute_unit_hull(self, index: int) -> Array:
        if self.size_sources[index] != SizeSource.OUTLINE:
            return _HULL_DIRECTIONS
        outline = (self._buildings[index].outline - self.centres[index]) / self.radii_m[index]
        return np.asarray(outline[(outline @ _HULL_DIRECTIONS.T).argmax(axis=0)])
