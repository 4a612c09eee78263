"""The view branch's descriptors of a frame, rectified for an assumed pose."""

from dataclasses import dataclass

import cv2
import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.inference.runtime import Runtime, make_test_input, to_network_input
from pilotage.onboard.localization.matching.constants import CELL_PX
from pilotage.onboard.localization.matching.map_descriptors import MapDescriptorPyramid
from pilotage.onboard.localization.rectification import Ortho, rectify
from pilotage.onboard.localization.view_parameters import MatchQuery, ViewGeometry

VIEW_PX = 224
VIEW_CELLS = VIEW_PX // CELL_PX
_FOOTPRINT_PX = 230  # the scale is chosen so that the footprint is about this wide


@dataclass(frozen=True)
class DescriptorGrid:
    """A north-up image's descriptors, aligned with the map's cells."""

    level: float
    corner: tuple[int, int]  # the map's column and row of the first cell
    grid: Grid  # of the cells
    descriptors: Array  # (cells, cells, channels), scaled by confidence, zero where unseen
    mask: Array  # (cells, cells) bool

    @property
    def centre(self) -> Array:
        return self.grid.to_world(np.full(2, (VIEW_CELLS - 1) / 2))


@dataclass(frozen=True)
class View(DescriptorGrid):
    geometry: ViewGeometry
    terrain: TerrainModel


class ViewEncoder:
    def __init__(self, map_descriptors: MapDescriptorPyramid, runtime: Runtime) -> None:
        self._map_descriptors = map_descriptors
        self._network = runtime.open("dual_view", make_test_input(VIEW_PX, VIEW_PX))

    def select_level(self, footprint_size_m: float) -> float:
        return self._map_descriptors.get_nearest_level(footprint_size_m / _FOOTPRINT_PX)

    def encode_view(
        self,
        query: MatchQuery,
        geometry: ViewGeometry,
        terrain: TerrainModel,
        centre: Array,
        level: float,
    ) -> View:
        cells = self._map_descriptors.levels[level].grid
        column, row = (round(n) - VIEW_CELLS // 2 for n in cells.to_cells(centre))
        grid = cells.offset_origin(column, row).scale_step(1 / CELL_PX)
        ortho = rectify(
            query.pyramid, geometry.pose, terrain, grid, VIEW_PX, geometry.camera, query.fixed_mask
        )
        if query.is_inverted:
            cv2.bitwise_not(ortho.image, ortho.image, ortho.mask)
        encoded = self.encode_image(ortho, level, column, row)
        return View(**vars(encoded), geometry=geometry, terrain=terrain)

    def encode_image(self, ortho: Ortho, level: float, column: int, row: int) -> DescriptorGrid:
        descriptors, confidence = (
            output[0] for output in self._network(to_network_input(ortho.image))
        )
        mask = downscale_image(ortho.mask, VIEW_CELLS, VIEW_CELLS) > 200
        weighted = np.ascontiguousarray((descriptors * (confidence * mask)).transpose(1, 2, 0))
        return DescriptorGrid(level, (column, row), ortho.grid.scale_step(CELL_PX), weighted, mask)
