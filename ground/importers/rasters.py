"""Georeferenced rasters in any CRS, resampled block by block onto a site's local frame."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import rasterio
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.transform import Affine, from_gcps
from rasterio.windows import Window

from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import read_text
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.utils.progress import Progress

_GDAL_CACHE_BYTES = 48 << 20
_BLOCK_PX = 1024
_MAX_BLOCK_M = 2000  # within which a projection is affine to 0.2 m
_MAX_OVERSAMPLING = 4  # source pixels averaged along each side of a target pixel
_MIN_COVERAGE = 120  # of 255; just under half, so that abutting files leave no seam
_MAX_PROJECTED_EXTENT_M = 2e6
_WEB_MERCATOR_PERIOD_M = 2 * math.pi * 6_378_137
_RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".img", ".hgt", ".asc", ".dt1", ".dt2")
_WORLD_FILE_SUFFIXES = (".jgw", ".jpgw", ".pgw", ".pngw", ".wld")

WindowReader = Callable[[Window, tuple[int, int]], tuple[Array, Array]]
"""Reads a window at a (rows, columns) size: values, 0 where invalid, and a 0 or 255 mask."""


@dataclass(frozen=True)
class RasterSource:
    path: Path
    dataset: DatasetReader
    crs: CRS
    transform: Affine

    def get_centre(self) -> LatLon:
        centre = self.transform * (self.dataset.width / 2, self.dataset.height / 2)
        lon, lat = Transformer.from_crs(self.crs, "EPSG:4326", always_xy=True).transform(*centre)
        if not (abs(lat) <= 90 and abs(lon) <= 360):
            raise PilotageError(f"{self.path}: its georeference is not on Earth (latitude {lat:g})")
        return LatLon(lat, lon - 360 * round(lon / 360))


class RasterWarp:
    """The mapping between a source's pixels and a local frame."""

    def __init__(self, source: RasterSource, frame: LocalFrame) -> None:
        self._source = source
        self._transformer = Transformer.from_crs(frame.crs, source.crs, always_xy=True)
        self._size = np.array([source.dataset.width, source.dataset.height])
        self._centre_x = (source.transform * tuple(self._size / 2))[0]
        is_web_mercator = "pseudo" in source.crs.name.lower().replace("_", " ")
        self._period = 360 if source.crs.is_geographic else _WEB_MERCATOR_PERIOD_M * is_web_mercator
        origin, east, north = self.to_pixels(np.array([[0.0, 0], [1, 0], [0, 1]]))
        with np.errstate(all="ignore"):
            self.step_m = float(abs(np.linalg.det([east - origin, north - origin])) ** -0.5)

    def to_pixels(self, east_north: Array) -> Array:
        """(n, 2) columns and rows, with pixel edges at integers."""
        x, y = self._transformer.transform(*east_north.T)
        with np.errstate(invalid="ignore"):
            if self._period:  # the side of the antimeridian that the source is on
                x = x - self._period * np.round((x - self._centre_x) / self._period)
            return np.column_stack(~self._source.transform * (x, y))

    def compute_bounds(self) -> Array:
        """West, south, east, north; a continental source is centred on the frame instead."""
        if (extent_m := self._size * self.step_m).max() > _MAX_PROJECTED_EXTENT_M:
            return np.concatenate([-extent_m / 2, extent_m / 2])
        columns, rows = np.meshgrid(*np.linspace(0, self._size, 23).T)
        x, y = self._source.transform * (columns.ravel(), rows.ravel())
        points = np.column_stack(self._transformer.transform(x, y, direction="INVERSE"))
        return np.concatenate([points.min(axis=0), points.max(axis=0)])

    def find_window(self, bounds: Array) -> Window | None:
        """The source pixels within local `bounds`."""
        pixels = self.to_pixels(bounds[[[0, 1], [0, 3], [2, 1], [2, 3]]])
        low, high = np.clip([np.floor(pixels.min(0)), np.ceil(pixels.max(0))], 0, self._size)
        return Window(*low, *(high - low)) if (high > low).all() else None

    def paste(
        self, read_window: WindowReader, target: Raster, progress: Progress, description: str
    ) -> bool:
        """Overwrite `target` where the source is valid; return whether it is anywhere."""
        scale = target.grid.step_m / self.step_m
        stride = math.ceil(scale / _MAX_OVERSAMPLING)
        factor = max(round(scale / stride), 1)
        side = min(_BLOCK_PX // factor, int(_MAX_BLOCK_M / target.grid.step_m))
        dataset = self._source.dataset
        if dataset.block_shapes[0][1] == dataset.width:
            # Strips are decoded whole, so those under one row of blocks must fit GDAL's cache.
            row_bytes = dataset.width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
            side = min(side, max(int(_GDAL_CACHE_BYTES / row_bytes / factor / 2), 32))
        shape = np.array(target.values.shape[1::-1])
        cells = target.grid.to_cells(self.compute_bounds().reshape(2, 2))
        (left, top), (right, bottom) = np.clip([cells.min(0), cells.max(0) + 2], 0, shape).astype(
            int
        )
        corners = list(product(range(top, bottom, side), range(left, right, side)))
        has_values = False
        for index, (row, column) in enumerate(progress(corners, description)):
            values = target.values[row:bottom, column:right][:side, :side]
            block = Raster(target.grid.offset_origin(column, row), values)
            has_values |= self._paste_block(read_window, block, stride, factor)
            if index % 16 == 15:
                target.release_pages()
        target.release_pages()
        return has_values

    def _paste_block(
        self, read_window: WindowReader, block: Raster, stride: int, factor: int
    ) -> bool:
        """Read every `stride`th pixel, average `factor` a side, then interpolate bilinearly."""
        size, reduction = block.values.shape[1::-1], stride * factor
        cells = np.dstack(np.meshgrid(*(np.linspace(-1, n, 3) for n in size))).reshape(-1, 2)
        pixels = self.to_pixels(block.grid.to_world(cells)) / reduction
        low, high = np.floor(pixels.min(axis=0)) - 1, np.ceil(pixels.max(axis=0)) + 1
        start, stop = np.clip([low * factor, high * factor], 0, self._size // stride)
        if not (stop > start).all():
            return False
        window = Window(*(start * stride), *((stop - start) * stride))
        columns, rows = map(int, stop - start)
        values, mask = read_window(window, (rows, columns))
        if not (valid_count := cv2.countNonZero(mask)):
            return False
        left, top, right, bottom = map(int, (*(start - low * factor), *(high * factor - stop)))
        is_padded = any((left, top, right, bottom))
        inputs = np.column_stack([cells, np.ones(len(cells))])
        matrix = np.linalg.lstsq(inputs, pixels - low - 0.5, rcond=None)[0].T

        def warp(image: Array) -> Array:
            if is_padded:
                image = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT)
            if factor > 1:
                shape = image.shape[1] // factor, image.shape[0] // factor
                image = cv2.resize(image, shape, interpolation=cv2.INTER_AREA)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(image, matrix, size, flags=flags)

        warped = warp(values)
        if valid_count == mask.size and not is_padded:
            block.values[:] = warped
            return True
        # Invalid pixels were interpolated as zeros: divide their weight out again.
        is_integer = values.dtype == np.uint8
        coverage = warp(mask if is_integer else mask.astype(np.float32))
        is_covered = coverage >= _MIN_COVERAGE
        is_edge = np.nonzero(is_covered & (coverage < 255))
        rescaled = (warped[is_edge].T * (255.0 / coverage[is_edge])).T
        warped[is_edge] = np.minimum(np.rint(rescaled), 255) if is_integer else rescaled
        cv2.copyTo(warped, is_covered.view(np.uint8), block.values)
        return bool(is_covered.any())


@contextmanager
def open_raster(path: Path, default_crs: str | None = None) -> Iterator[RasterSource]:
    """Open a raster that has a CRS of its own, a `.prj` beside it, or else `default_crs`."""
    if not path.exists():
        raise PilotageError(f"{path}: no such file")
    try:
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                dataset = rasterio.open(path)
            with dataset:
                yield RasterSource(path, dataset, *_read_georeference(path, dataset, default_crs))
    except RasterioError as error:
        is_srtm = path.suffix.lower() == ".hgt"
        cause = "it must be whole and keep its name, as N47E008.hgt" if is_srtm else error.__cause__
        raise PilotageError(f"{path} is not a readable raster: {cause or error}") from None
    except ProjError as error:
        raise PilotageError(f"{path} has no usable CRS: {error}") from None


def _read_georeference(
    path: Path, dataset: DatasetReader, default_crs: str | None
) -> tuple[CRS, Affine]:
    crs, transform = dataset.crs, dataset.transform
    if transform.is_identity and (points := dataset.gcps[0]):
        crs, transform = dataset.gcps[1], from_gcps(points)
        if transform.is_degenerate or any(
            math.dist(~transform * (point.x, point.y), (point.col, point.row)) > 2
            for point in points
        ):
            raise PilotageError(f"{path} has control points that need warping: run gdalwarp on it")
    if transform.is_identity or transform.is_degenerate:
        raise PilotageError(f"{path} has no georeference: export it as a GeoTIFF with a CRS")
    sidecars = (path.with_suffix(".prj"), path.with_suffix(".PRJ"), Path(f"{path}.prj"))
    if crs:
        return CRS(crs.to_wkt(version="WKT2_2019")), transform
    if text := next(map(read_text, filter(Path.exists, sidecars)), default_crs):
        return CRS(text.strip()), transform
    raise PilotageError(f"{path} has no CRS: keep its .prj beside it, or give --crs EPSG:CODE")


def list_rasters(directory: Path) -> list[Path]:
    """Raster files in `directory`; a JPEG or PNG counts only with a world file."""
    paths = sorted(directory.glob("[!.]*"))
    stems = {path.stem for path in paths if path.suffix.lower() in _WORLD_FILE_SUFFIXES}
    return [
        path
        for path in paths
        if path.suffix.lower() in _RASTER_SUFFIXES
        or (path.suffix.lower() in (".jpg", ".jpeg", ".png") and path.stem in stems)
    ]


def make_grid(bounds: Array, step_m: float) -> tuple[Grid, tuple[int, int]]:
    """The grid that covers `bounds`, and its rows and columns."""
    west, south, east, north = map(float, bounds)
    shape = math.ceil((north - south) / step_m), math.ceil((east - west) / step_m)
    return Grid(west, north, step_m), shape
