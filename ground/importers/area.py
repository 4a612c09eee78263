"""The bounding box that a site's sources are cropped to."""

from typing import NamedTuple

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame

MAX_MAP_KM2 = 400
MAX_SIDE_KM = 60
_MAX_LATITUDE_DEG = 85


def unwrap_longitude(lon: Array | float, reference_deg: float) -> Array:
    """`lon` shifted by whole turns to within 180 degrees of `reference_deg`."""
    return np.asarray(lon - 360 * np.round((lon - np.float64(reference_deg)) / 360))


class Area(NamedTuple):
    """Edges in degrees; `west` > `east` across the antimeridian."""

    south: float
    west: float
    north: float
    east: float

    @classmethod
    def from_bounds(cls, frame: LocalFrame, bounds: Array) -> "Area":
        """The area that contains local `bounds`: west, south, east, north in metres."""
        corners = bounds[[[0, 1], [0, 3], [2, 1], [2, 3]]]
        lat, lon = np.array([frame.to_lat_lon(corner) for corner in corners]).T
        order = unwrap_longitude(lon, frame.origin.lon).argsort()
        return cls(*map(float, (lat.min(), lon[order[0]], lat.max(), lon[order[-1]])))

    @classmethod
    def from_points(cls, lat_lon: Array, margin_m: float, source: str) -> "Area":
        frame = LocalFrame(LatLon(*lat_lon[0].tolist()))
        points = frame.to_local(lat_lon)
        bounds = np.concatenate([points.min(axis=0) - margin_m, points.max(axis=0) + margin_m])
        check_size(source, bounds)
        return cls.from_bounds(frame, bounds)

    @classmethod
    def parse(cls, text: str) -> "Area":
        try:
            area = cls(*map(float, text.split(",")))
        except (TypeError, ValueError):
            raise PilotageError(
                f"--area takes SOUTH,WEST,NORTH,EAST, a .plan or a .waypoints file, not {text!r}"
            ) from None
        if not (
            -_MAX_LATITUDE_DEG <= area.south < area.north <= _MAX_LATITUDE_DEG
            and max(abs(area.west), abs(area.east)) <= 180
            and 0 < area.width_deg < 180
        ):
            raise PilotageError(
                f"--area {text} must run from south-west to north-east, latitude first"
            )
        check_size(f"--area {text}", area.to_bounds(LocalFrame(area.centre)))
        return area

    @property
    def width_deg(self) -> float:
        return (self.east - self.west) % 360

    @property
    def centre(self) -> LatLon:
        lon = unwrap_longitude(self.west + self.width_deg / 2, 0)
        return LatLon((self.south + self.north) / 2, float(lon))

    def to_bounds(self, frame: LocalFrame) -> Array:
        corners = frame.to_local(np.array(self)[[[0, 1], [0, 3], [2, 1], [2, 3]]])
        return np.concatenate([corners.min(axis=0), corners.max(axis=0)])

    def contains_any(self, lat_lon: Array) -> bool:
        lat, lon = lat_lon.T
        is_within_longitudes = (lon - self.west) % 360 <= self.width_deg
        return bool((is_within_longitudes & (self.south <= lat) & (lat <= self.north)).any())

    def intersect(self, other: "Area") -> "Area | None":
        """The overlap with `other`, which does not cross the antimeridian."""
        for part in self.split_at_antimeridian():
            overlap = Area(*map(max, part[:2], other[:2]), *map(min, part[2:], other[2:]))
            if overlap.south < overlap.north and overlap.west < overlap.east:
                return overlap
        return None

    def split_at_antimeridian(self) -> list["Area"]:
        if self.west < self.east:
            return [self]
        parts = (self._replace(east=180.0), self._replace(west=-180.0))
        return [part for part in parts if part.west < part.east]


def check_size(source: str, bounds: Array) -> None:
    extent_km = (bounds[2:] - bounds[:2]) / 1000
    if not (extent_km.prod() <= MAX_MAP_KM2 and extent_km.max() <= MAX_SIDE_KM):
        raise PilotageError(
            f"{source} covers {extent_km[0]:.0f} x {extent_km[1]:.0f} km; the limit is "
            f"{MAX_MAP_KM2} km2 and {MAX_SIDE_KM} km a side: give a smaller --area"
        )
