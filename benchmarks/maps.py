"""Maps made to be hard: mirrored, of another place, or very large."""

import tempfile
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.transform import from_origin

from benchmarks.common import SCRATCH, get_data_directory
from pilotage.onboard.arrays import Image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.raster import Grid

_TILE_M = 154


def write_map(name: str, like: Site, grid: Grid, imagery: Image) -> Path:
    path = Path(tempfile.mkdtemp(dir=SCRATCH), f"{name}.tif")
    placed = from_origin(grid.west, grid.north, grid.step_m, grid.step_m)
    rows, columns = imagery.shape[:2]
    with rasterio.open(
        path, "w", "GTiff", columns, rows, 3, like.frame.crs, placed, "uint8", tiled=True
    ) as file:
        file.write(imagery.transpose(2, 0, 1)[::-1])
    return path


def make_patchwork(side_m: int) -> Image:
    """Californian aerial tiles at 1 m a pixel, none repeated the same way up."""
    tiles = []
    for path in sorted((get_data_directory() / "train" / "naip").glob("*.tif")):
        with rasterio.open(path) as file:
            bgr = file.read([3, 2, 1]).transpose(1, 2, 0)
        tile = cv2.resize(bgr, (_TILE_M, _TILE_M), interpolation=cv2.INTER_AREA)
        tiles += [np.rot90(tile, turns) for turns in range(4)]
    starts = range(0, side_m, _TILE_M)
    imagery = np.empty((len(starts) * _TILE_M,) * 2 + (3,), np.uint8)
    order = np.random.default_rng(0).permutation(len(tiles))
    for (top, left), index in zip(product(starts, starts), order, strict=False):
        imagery[top : top + _TILE_M, left : left + _TILE_M] = tiles[index]
    return imagery[:side_m, :side_m]


def write_wrong_maps(site: Site) -> dict[str, Path]:
    assert site.map
    grid, imagery = site.map.grid, site.map.values
    return {
        "mirrored": write_map("mirrored", site, grid, imagery[:, ::-1]),
        "rotated": write_map("rotated", site, grid, imagery[::-1, ::-1]),
        "another place": write_map(
            "elsewhere", site, Grid.from_centre(np.zeros(2), 1500, 1), make_patchwork(1500)
        ),
    }


def write_large_map(site: Site, side_m: int) -> Path:
    """The site's own map, off-centre in a patchwork of other places."""
    assert site.map
    imagery, grid = make_patchwork(side_m), site.map.grid
    own = cv2.resize(
        site.map.values, None, fx=grid.step_m, fy=grid.step_m, interpolation=cv2.INTER_AREA
    )
    top, left = side_m * 2 // 3, side_m * 3 // 5
    imagery[top : top + len(own), left : left + own.shape[1]] = own
    return write_map("large", site, Grid(grid.west - left, grid.north + top, 1), imagery)
