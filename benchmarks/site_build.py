"""CPU time and peak memory of `site build`, stage by stage, beside GDAL's own warper.

Usage: python -m benchmarks.site_build [SIDE_KM]
"""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.transform import from_origin
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from benchmarks.common import SCRATCH, read_resident_mb
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.formats.site import Site
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.utils.progress import Item

_BLOCK_PX = 1000


def write_source_map(side_km: int) -> Path:
    """Smooth noise at 1 m a pixel in UTM, so that the import has to reproject it."""
    path, side_px = SCRATCH / "source.tif", side_km * 1000
    noise = np.random.default_rng(0).integers(30, 220, (_BLOCK_PX // 8,) * 2 + (3,), np.uint8)
    block = cv2.resize(noise, (_BLOCK_PX, _BLOCK_PX)).transpose(2, 0, 1)
    profile = side_px, side_px, 3, "EPSG:32632", from_origin(400_000, 5_200_000, 1, 1), "uint8"
    with (
        rasterio.Env(GDAL_CACHEMAX=32 << 20),
        rasterio.open(path, "w", "GTiff", *profile, tiled=True) as file,
    ):
        for row, column in product(range(0, side_px, _BLOCK_PX), repeat=2):
            file.write(block, window=Window(column, row, _BLOCK_PX, _BLOCK_PX))
    return path


def measure_gdal_warp_s(path: Path, site: Site) -> float:
    assert site.map
    grid, (rows, columns) = site.map.grid, site.map.values.shape[:2]
    options = {
        "crs": site.frame.crs,
        "transform": from_origin(grid.west, grid.north, grid.step_m, grid.step_m),
        "resampling": Resampling.bilinear,
    }
    start_s = time.process_time()
    with rasterio.open(path) as file, WarpedVRT(file, width=columns, height=rows, **options) as vrt:
        for row, column in product(range(0, rows, 2048), range(0, columns, 2048)):
            vrt.read(window=Window(column, row, 2048, 2048).crop(rows, columns), masked=True)
    return time.process_time() - start_s


def main() -> None:
    side_km = int(sys.argv[1]) if sys.argv[1:] else 10
    path = write_source_map(side_km)
    stages_s: dict[str, float] = defaultdict(float)

    def time_stage(items: Sequence[Item], description: str, /) -> Iterator[Item]:
        stage_start_s = time.process_time()
        yield from items
        stages_s[description] += time.process_time() - stage_start_s

    start_s = time.process_time()
    site = build_site(SCRATCH / "site", SiteSources((path,)), Runtime(), time_stage)
    print(
        f"{side_km**2} km2 at 1 m a pixel: {time.process_time() - start_s:.1f} s of CPU, "
        f"peak {read_resident_mb(os.getpid(), 'VmHWM'):.0f} MB"
    )
    for description, duration_s in stages_s.items():
        print(f"  {description}: {duration_s:.2f} s")
    print(f"GDAL's warper, in place of the first stage: {measure_gdal_warp_s(path, site):.2f} s")


if __name__ == "__main__":
    main()
