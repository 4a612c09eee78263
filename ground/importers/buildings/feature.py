"""What every building format is converted to."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from pilotage.ground.importers.area import unwrap_longitude
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import Row, normalize_heading

MAX_BUILDING_COUNT = 200_000
MAX_CROPPED_FEATURE_COUNT = 1_000_000


class Feature(NamedTuple):
    row: Row  # the attributes, under normalised names
    lat_lon: Array  # (n, 2) outline, not closed; one row for a point
    default_id: str  # used without an `id` attribute; empty to use the name


def check_feature_count(path: Path, count: int, limit: int) -> None:
    if count > limit:
        remedy = "give --area" if limit < MAX_CROPPED_FEATURE_COUNT else "export a smaller region"
        raise PilotageError(f"{path} is over the limit of {limit:,} buildings: {remedy}")


@lru_cache(maxsize=4096)
def _normalize_key(key: str) -> str:
    return normalize_heading(key, {})


def normalize_attributes(attributes: Mapping[str, str]) -> dict[str, str]:
    """Non-empty values by normalised key. Of keys that collide, the already normal one wins."""
    cells: dict[str, str] = {}
    for key, value in attributes.items():
        name = _normalize_key(key)
        if (text := value.strip()) and (name == key or name not in cells):
            cells[name] = text
    return cells


def make_outline(parts: Sequence[Array], location: str) -> Array:
    """One open latitude, longitude ring from `parts` of (n, 2) longitude, latitude.

    A part is a ring or a point. Several rings give their hull, several points their mean.
    """
    points = np.concatenate(parts)
    if not (np.abs(points) <= [360, 90]).all():
        raise PilotageError(f"{location}: coordinates must be longitude, latitude in degrees")
    if len(parts) > 1:
        points[:, 0] = unwrap_longitude(points[:, 0], points[0, 0])
        if len(points) == len(parts):
            points = points.mean(axis=0, keepdims=True)
        else:
            points = shapely.get_coordinates(shapely.multipoints(points).convex_hull)
    if len(points) > 1 and (points[0] == points[-1]).all():
        points = points[:-1]
    points[:, 0] = unwrap_longitude(points[:, 0], 0)
    return points[:, ::-1]
