"""Ground heights from elevation rasters."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.windows import Window
from scipy.ndimage import distance_transform_edt

from pilotage.ground.importers.rasters import RasterSource, RasterWarp, make_grid, open_raster
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import SiteDraft
from pilotage.onboard.geometry.geodesy import LocalFrame
from pilotage.onboard.utils.progress import Progress

_STEP_M = 10.0
_FOOT_M = 0.3048
_UNITS_M = {
    "m|met(er|re)s?": 1.0,
    "ftus|ft|f[oe]{2}t": _FOOT_M,
    "dm|decimet(er|re)s?": 0.1,
    "cm|centimet(er|re)s?": 0.01,
    "mm|millimet(er|re)s?": 0.001,
}
_HEIGHT_RANGE_M = (-500, 9000)
# Values that files use for voids without declaring them. Each counts as a void only if no
# other height is within `_SENTINEL_GAP_M` of it, so that a coast keeps its sea level.
_SENTINELS = (0, -1, -99, -100, -999, -9999, 9999, -32767, -32768, 32767, 65535)
_SENTINEL_GAP_M = 50
_SAMPLE_PX = 1024
_MIN_COVERAGE = 0.5


def import_elevation(
    paths: Sequence[Path],
    frame: LocalFrame,
    bounds: Array,
    draft: SiteDraft,
    progress: Progress,
    default_crs: str | None = None,
    unit: str | None = None,
) -> None:
    """Resample heights within `bounds`; later files win, and voids take the nearest height."""
    elevation = draft.add_raster("elevation", *make_grid(bounds, _STEP_M), np.float32)
    elevation.values[:] = np.nan
    for path in paths:
        with open_raster(path, default_crs) as source:
            warp = RasterWarp(source, frame)
            if window := warp.find_window(bounds):
                reader = _HeightReader(source, window, unit)
                warp.paste(reader.read_window, elevation, progress, "Elevation")
    is_void = np.isnan(elevation.values)
    if (coverage := 1 - is_void.mean()) < _MIN_COVERAGE:
        raise PilotageError(f"{paths[0]} has heights for only {coverage:.0%} of the site")
    nearest = distance_transform_edt(is_void, return_distances=False, return_indices=True)
    elevation.values[:] = elevation.values[tuple(np.asarray(nearest))]


class _HeightReader:
    def __init__(self, source: RasterSource, site_window: Window, unit: str | None) -> None:
        self._dataset = dataset = source.dataset
        if dataset.count - (dataset.colorinterp[-1] == ColorInterp.alpha) != 1:
            raise PilotageError(
                f"{source.path} has {dataset.count} bands; an elevation model has one"
            )
        unit_m = _get_unit_m(source, unit)
        self._scale, self._offset_m = dataset.scales[0] * unit_m, dataset.offsets[0] * unit_m
        shape = min(int(site_window.height), _SAMPLE_PX), min(int(site_window.width), _SAMPLE_PX)
        self._void_values: Sequence[int] = _SENTINELS
        heights_m, mask = self.read_window(site_window, shape)
        others_m = heights_m[mask > 0]
        self._void_values = [
            value
            for value in _SENTINELS
            if (others_m.size or value)
            and not (abs(others_m - value * self._scale - self._offset_m) < _SENTINEL_GAP_M).any()
        ]

    def read_window(self, window: Window, shape: tuple[int, int]) -> tuple[Array, Array]:
        raw = self._dataset.read(1, window=window, out_shape=shape, masked=True)
        heights_m = raw.data.astype(float) * self._scale + self._offset_m
        is_valid = (_HEIGHT_RANGE_M[0] < heights_m) & (heights_m < _HEIGHT_RANGE_M[1])
        is_valid &= ~np.ma.getmaskarray(raw) & ~np.isin(raw.data, self._void_values)
        if self._dataset.count == 2:
            is_valid &= self._dataset.read(2, window=window, out_shape=shape) > 0
        values = np.where(is_valid, heights_m, 0).astype(np.float32)
        return values, is_valid.view(np.uint8) * np.uint8(255)


def _get_unit_m(source: RasterSource, unit: str | None) -> float:
    """Metres per unit of height: from `unit`, the band, the file's tags or its vertical CRS."""
    tags = source.dataset.tags() | source.dataset.tags(1)
    axes = source.crs.axis_info
    statements = [
        unit,
        source.dataset.units[0],
        *(text for key, text in tags.items() if re.fullmatch(r"(?i)(z_?|vertical_)?units?", key)),
        *(axis.unit_name for axis in axes if axis.direction == "up"),
    ]
    for statement in filter(None, statements):
        for pattern, unit_m in _UNITS_M.items():
            if re.search(rf"(?<![a-z])({pattern})(?![a-z])", statement.lower()):
                return unit_m
    if "foot" in axes[0].unit_name.lower():
        raise PilotageError(
            f"{source.path} has coordinates in feet and states no unit for its heights: "
            "give --elevation-unit ft or m"
        )
    return 1.0
