"""Intersection of rays with the site's buildings, each a prism on its outline."""

import numpy as np
import shapely

from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Building
from pilotage.onboard.geolocation.surface import Surface

_DEFAULT_HEIGHT_M, _DEFAULT_HEIGHT_SD_M = 8.0, 4.0
_STATED_HEIGHT_SD_M = 1.0
_MIN_HORIZONTAL_SHARE = 1e-6


class BuildingPrisms:
    def __init__(self, buildings: list[Building]) -> None:
        self._buildings = [building for building in buildings if len(building.outline) >= 3]
        self._bounds = np.empty((0, 4))
        if self._buildings:
            corners = np.vstack([building.outline for building in self._buildings])
            starts = np.cumsum([0, *(len(building.outline) for building in self._buildings[:-1])])
            self._bounds = np.hstack(
                [np.minimum.reduceat(corners, starts), np.maximum.reduceat(corners, starts)]
            )

    def _find_overlapping(self, low: Array, high: Array) -> Array:
        """The indices of the buildings whose bounds overlap the box with these corners."""
        west, south, east, north = self._bounds.T
        return np.flatnonzero(
            (west <= high[0]) & (south <= high[1]) & (east >= low[0]) & (north >= low[1])
        )

    def compute_mean_height(self, centre: Array, radius_m: float) -> float:
        """The buildings' height averaged over a disc, in which open ground counts as zero."""
        indices = self._find_overlapping(centre - radius_m, centre + radius_m)
        middles = (self._bounds[indices, :2] + self._bounds[indices, 2:]) / 2
        buildings = [
            self._buildings[index] for index in indices[np.hypot(*(middles - centre).T) < radius_m]
        ]
        areas_m2 = np.array([shapely.Polygon(building.outline).area for building in buildings])
        heights_m = [building.height_m or _DEFAULT_HEIGHT_M for building in buildings]
        return float(areas_m2 @ heights_m / max(np.pi * radius_m**2, areas_m2.sum()))

    def intersect(
        self,
        origin: Array,
        direction: Array,
        max_range_m: float,
        surface: Surface,
        height_sigmas: float = 0.0,
    ) -> float:
        """The range to the first wall or roof, else `max_range_m`.

        Every building is taller than its estimate by `height_sigmas` standard deviations.
        """
        horizontal = direction[:2] if direction[:2].any() else np.array([_MIN_HORIZONTAL_SHARE, 0])
        ends = np.array([origin[:2], origin[:2] + max_range_m * horizontal])
        indices = self._find_overlapping(ends.min(axis=0), ends.max(axis=0))
        path, nearest_m = shapely.LineString(ends), max_range_m
        for index in indices[shapely.intersects(shapely.box(*self._bounds[indices].T), path)]:
            building = self._buildings[index]
            height_m = (
                building.height_m + height_sigmas * _STATED_HEIGHT_SD_M
                if building.height_m
                else _DEFAULT_HEIGHT_M + height_sigmas * _DEFAULT_HEIGHT_SD_M
            )
            roof_m = float(surface.compute_heights(building.outline).mean()) + height_m
            polygon = shapely.make_valid(shapely.Polygon(building.outline))
            for segment in shapely.get_parts(shapely.intersection(polygon, path)):
                if segment.is_empty:
                    continue
                offsets = shapely.get_coordinates(segment) - origin[:2]
                ranges_m = offsets @ horizontal / (horizontal @ horizontal)
                entry_m, exit_m = ranges_m.min(), ranges_m.max()
                if origin[2] + entry_m * direction[2] <= roof_m:
                    nearest_m = min(nearest_m, entry_m)
                elif origin[2] + exit_m * direction[2] <= roof_m:
                    nearest_m = min(nearest_m, (roof_m - origin[2]) / direction[2])
        return float(nearest_m)
