"""Latitude and longitude (WGS 84) to a site's flat metres and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pyproj import Proj

from pilotage.onboard.arrays import Array


class LatLon(NamedTuple):
    lat: float
    lon: float


@dataclass(frozen=True)
class LocalFrame:
    """A transverse Mercator plane through `origin`; its scale errs by 8 ppm at 25 km."""

    origin: LatLon

    @property
    def crs(self) -> str:
        return f"+proj=tmerc +lat_0={self.origin.lat} +lon_0={self.origin.lon} +datum=WGS84"

    @cached_property
    def _projection(self) -> Proj:
        return Proj(self.crs)

    def to_local(self, lat_lon: Array | LatLon) -> Array:
        """(..., 2) latitude, longitude as (..., 2) east, north."""
        points = np.asarray(lat_lon, np.float64)
        return np.stack(self._projection(points[..., 1], points[..., 0]), axis=-1)

    def to_lat_lon(self, east_north: Array) -> LatLon:
        lon, lat = self._projection(float(east_north[0]), float(east_north[1]), inverse=True)
        return LatLon(lat, lon)
