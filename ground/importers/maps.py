"""A site's map: a mosaic of rasters on its local frame."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pilotage.ground.importers.area import Area, check_size
from pilotage.ground.importers.bands import ImageryReader
from pilotage.ground.importers.rasters import RasterWarp, make_grid, open_raster
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import SiteDraft
from pilotage.onboard.geometry.geodesy import LocalFrame
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.localization.matching.map_descriptors import LEVELS_M_PER_PX
from pilotage.onboard.utils.progress import Progress

COARSEST_M_PER_PX = 3.0
_STRETCH_PERCENTILES = (0.5, 99.5)
_MAX_SAMPLE_COUNT = 3_000_000


def import_map(
    paths: Sequence[Path],
    frame: LocalFrame,
    draft: SiteDraft,
    progress: Progress,
    area: Area | None = None,
    default_crs: str | None = None,
    rgb_bands: Sequence[int] | None = None,
) -> Raster:
    """Where files overlap, the finest wins, and of equals the last."""
    steps_m, extents = {}, []
    crop = area.to_bounds(frame) if area else np.array([-np.inf, -np.inf, np.inf, np.inf])
    for path in paths:
        with open_raster(path, default_crs) as source:
            warp = RasterWarp(source, frame)
            extent = warp.compute_bounds()
        low, high = np.maximum(extent[:2], crop[:2]), np.minimum(extent[2:], crop[2:])
        if (high > low).all():
            steps_m[path] = warp.step_m
            extents.append([low, high])
    if not extents:
        raise PilotageError(f"{paths[0]} lies outside --area, which takes latitude first")
    bounds = np.concatenate([np.min(extents, axis=(0, 1)), np.max(extents, axis=(0, 1))])
    check_size(str(paths[0]) if len(paths) == 1 else "the set of maps", bounds)
    ordered = sorted(steps_m, key=lambda path: -round(steps_m[path], 3))
    if (coarsest_m := steps_m[ordered[0]]) > COARSEST_M_PER_PX * 1.01:
        raise PilotageError(
            f"{ordered[0]} has {coarsest_m:.1f} m pixels; "
            f"matching needs {COARSEST_M_PER_PX:g} m or finer"
        )
    step_m = min(LEVELS_M_PER_PX, key=lambda step: abs(np.log(step / steps_m[ordered[-1]])))
    grid, shape = make_grid(bounds, step_m)
    imagery = draft.add_raster("map", grid, (*shape, 3), np.uint8)
    intensity_ranges = _estimate_intensity_ranges(ordered, default_crs, rgb_bands)
    has_imagery = False
    for number, path in enumerate(ordered, 1):
        with open_raster(path, default_crs) as source:
            intensity_range = intensity_ranges.get(source.dataset.dtypes[0], (0.0, 255.0))
            read_window = partial(ImageryReader(source, rgb_bands).read_window, intensity_range)
            description = f"Map {number} of {len(ordered)}"
            has_imagery |= RasterWarp(source, frame).paste(
                read_window, imagery, progress, description
            )
    if not has_imagery:
        raise PilotageError(f"{paths[0]} holds no imagery: every pixel is black or transparent")
    return imagery


def _estimate_intensity_ranges(
    paths: Sequence[Path], default_crs: str | None, rgb_bands: Sequence[int] | None
) -> dict[str, tuple[float, float]]:
    """Black and white by data type, shared between files so that a mosaic shows no seams."""
    samples: dict[str, list[Array]] = {}
    for path in paths:
        with open_raster(path, default_crs) as source:
            reader = ImageryReader(source, rgb_bands)
            if reader.needs_stretch and (sample := reader.sample_intensities()).size:
                stride = 3 * (sample.size * len(paths) // _MAX_SAMPLE_COUNT // 3) + 1
                samples.setdefault(source.dataset.dtypes[0], []).append(sample[::stride].copy())
    ranges = {}
    for dtype, parts in samples.items():
        low, high = map(float, np.percentile(np.concatenate(parts), _STRETCH_PERCENTILES))
        ranges[dtype] = low, max(high, low + 1e-6)
    return ranges
