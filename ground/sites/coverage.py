"""How well each part of a site's map can be matched, judged from the map alone."""

from itertools import product

import cv2
import numpy as np
from scipy.ndimage import uniform_filter

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.localization.matching.constants import CELL_PX
from pilotage.onboard.localization.matching.correspondences import find_correspondences
from pilotage.onboard.localization.matching.map_descriptors import MapDescriptorPyramid
from pilotage.onboard.localization.matching.view_encoder import VIEW_PX, ViewEncoder
from pilotage.onboard.localization.rectification import Footprint, Ortho
from pilotage.onboard.utils.parallel import run_in_parallel
from pilotage.onboard.utils.progress import Progress, report_no_progress

PATCH_PX = 3 * CELL_PX
_TILE_PATCH_COUNT = VIEW_PX // PATCH_PX
_NOISE_SD = 8
_DETAIL_SD_PX = 5
_WEAK_CONFIDENCE = 0.4
_SMOOTHING_M = 120  # about what a camera sees from 80 m


def _invert_detail(image: Image) -> Image:
    """Negate the high spatial frequencies, as light from the opposite side does.

    Outlines of roads and roofs survive it. A canopy's texture, unique in any one image, does not.
    """
    return cv2.addWeighted(cv2.GaussianBlur(image, (0, 0), _DETAIL_SD_PX), 2, image, -1, 0)


class MatchConfidenceMap:
    """The confidence with which each patch of a perturbed copy of the map matches the map.

    What is ambiguous even then is weak in flight. Tiles are computed when first needed.
    """

    def __init__(self, site: Site, imagery: Raster, runtime: Runtime, progress: Progress) -> None:
        self._imagery = imagery
        self._descriptors = MapDescriptorPyramid(site, imagery, runtime, progress)
        self._encoder = ViewEncoder(self._descriptors, runtime)
        self._noise = np.random.default_rng(0).normal(0, _NOISE_SD, (VIEW_PX, VIEW_PX, 3))
        self._tiles: dict[tuple[float, int, int], Array] = {}

    @classmethod
    def from_site(
        cls, site: Site, runtime: Runtime, progress: Progress = report_no_progress
    ) -> "MatchConfidenceMap | None":
        return cls(site, site.map, runtime, progress) if site.map else None

    def select_level(self, footprint: Footprint, height_m: float) -> float:
        """The metres per pixel at which the matcher would compare this view."""
        return self._encoder.select_level(footprint.size * height_m)

    def get_patch_grid(self, level: float) -> Grid:
        return self._imagery.grid.scale_step(PATCH_PX * level / self._imagery.grid.step_m)

    def sample_confidence(self, level: float, points: Array) -> Array:
        """Confidence at (n, 2) `points`; NaN where there is no imagery."""
        cells = np.rint(self.get_patch_grid(level).to_cells(points)).astype(int)
        tiles, offsets = np.divmod(cells, _TILE_PATCH_COUNT)
        confidence = np.empty(len(points), np.float32)
        for column, row in set(map(tuple, tiles.tolist())):
            is_inside = (tiles[:, 0] == column) & (tiles[:, 1] == row)
            x, y = offsets[is_inside].T
            confidence[is_inside] = self._get_tile(level, column, row)[y, x]
        return confidence

    def find_weak_areas(self, progress: Progress) -> Raster:
        """1 where matching is weak, 0 where it is not, NaN off the map."""
        level = self._descriptors.get_nearest_level(1.0)
        grid = self.get_patch_grid(level)
        shape = np.array(self._imagery.values.shape[:2]) * self._imagery.grid.step_m / grid.step_m
        rows, columns = (range(n) for n in np.ceil(shape / _TILE_PATCH_COUNT).astype(int))
        tiles = product(columns, rows)
        run_in_parallel(lambda tile: self._get_tile(level, *tile), tiles, progress, "Matching")
        confidence = np.block([[self._get_tile(level, x, y) for x in columns] for y in rows])
        is_mapped, size = np.isfinite(confidence), round(_SMOOTHING_M / grid.step_m)
        margin = uniform_filter(np.nan_to_num(confidence - _WEAK_CONFIDENCE), size)
        return Raster(grid, np.where(is_mapped, margin < 0, np.nan))

    def _get_tile(self, level: float, column: int, row: int) -> Array:
        if (key := (level, column, row)) not in self._tiles:
            self._tiles[key] = self._compute_tile(*key)
        return self._tiles[key]

    def _compute_tile(self, level: float, column: int, row: int) -> Array:
        tile = np.full((_TILE_PATCH_COUNT, _TILE_PATCH_COUNT), np.nan, np.float32)
        factor, tile_px = round(level / self._imagery.grid.step_m), _TILE_PATCH_COUNT * PATCH_PX
        left, top = (index * tile_px - (VIEW_PX - tile_px) // 2 for index in (column, row))
        block = self._imagery.read_large_window(
            *(n * factor for n in (left, top, VIEW_PX, VIEW_PX))
        )
        if not block.any():
            return tile
        image = _invert_detail(downscale_image(block, VIEW_PX, VIEW_PX))
        image = (image + self._noise).clip(0, 255)
        grid = self._imagery.grid.scale_step(factor).offset_origin(left, top)
        ortho = Ortho(image.astype(np.uint8), np.full(image.shape[:2], 255, np.uint8), grid)
        view = self._encoder.encode_image(ortho, level, left // CELL_PX, top // CELL_PX)
        patches = find_correspondences(view, self._descriptors)
        self._descriptors.levels[level].release_pages()
        cells = np.rint(self.get_patch_grid(level).to_cells(patches.view_points)).astype(int)
        x, y = (cells % _TILE_PATCH_COUNT).T
        tile[y, x] = patches.confidence
        return tile
