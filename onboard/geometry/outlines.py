"""Geometry of building outlines."""

import numpy as np
import shapely

from pilotage.onboard.arrays import Array


def find_interior_point(outline: Array) -> Array:
    """A point inside an (n, 2) `outline`: its bounding box's centre, if that is inside."""
    centre: Array = (outline.min(axis=0) + outline.max(axis=0)) / 2
    if len(outline) < 3 or shapely.contains_xy(polygon := shapely.Polygon(outline), *centre):
        return centre
    return np.asarray(shapely.get_coordinates(shapely.point_on_surface(polygon))[0])
