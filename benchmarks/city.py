"""A 100 km2 site with 50,000 buildings: one simulated town, repeated mirrored and rotated."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin
from rasterio.windows import Window

from pilotage.simulator.scene.town import Town

TOWNS_PER_SIDE, BUILDING_COUNT = 10, 50_000
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])


def write_city(town: Town, directory: Path) -> None:
    """The town stays at the centre. The copies are mirrored, so they do not match it."""
    town.write_sources(directory)
    with rasterio.open(directory / "map.tif") as source:
        bands, profile, bounds, step_m = source.read(), source.profile, source.bounds, source.res[0]
    side, middle = bands.shape[1], TOWNS_PER_SIDE // 2
    transform = from_origin(
        bounds.left - middle * side * step_m, bounds.top + middle * side * step_m, step_m, step_m
    )
    profile |= {
        "width": side * TOWNS_PER_SIDE,
        "height": side * TOWNS_PER_SIDE,
        "transform": transform,
    }
    profile |= {"tiled": True, "blockxsize": 512, "blockysize": 512}
    with rasterio.open(directory / "map.tif", "w", **profile) as city:
        for row, column in product(range(TOWNS_PER_SIDE), repeat=2):
            copy = np.rot90(bands[..., ::-1], row + column, (1, 2))
            city.write(
                bands if row == column == middle else copy,
                window=Window(column * side, row * side, side, side),
            )

    content = json.loads((directory / "buildings.geojson").read_text())
    centres = np.random.default_rng(0).uniform(
        -middle - 0.5, middle - 0.5, (2 * BUILDING_COUNT, 2)
    ) + np.array([0, 1])
    centres = (
        centres[np.abs(centres).max(axis=1) > 0.5][: BUILDING_COUNT - len(content["features"])]
        * town.size_m
    )
    for number, centre in enumerate(centres):
        ring = [town.frame.to_lat_lon(corner)[::-1] for corner in centre + 9 * _SQUARE]
        properties = {"id": f"x{number}", "name": f"House {number}"}
        geometry = {"type": "Polygon", "coordinates": [ring]}
        content["features"].append(
            {"type": "Feature", "properties": properties, "geometry": geometry}
        )
    (directory / "buildings.geojson").write_text(json.dumps(content))
