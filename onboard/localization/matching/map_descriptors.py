"""The map branch's descriptors of a site, at several scales."""

from itertools import product

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, release_pages
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.site import ArrayStore, Site
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.inference.providers import Network
from pilotage.onboard.inference.runtime import Runtime, make_test_input, to_network_input
from pilotage.onboard.localization.matching.constants import BLANK, CELL_PX
from pilotage.onboard.utils.parallel import run_in_parallel
from pilotage.onboard.utils.progress import Progress, report_no_progress

LEVELS_M_PER_PX = (0.5, 1.0, 2.0)
_TILE_PX = 704
_MARGIN_PX = 32
_COARSEST_CELLS = 4  # the sides of the network's input are multiples of its coarsest stride
_INT8_SCALE = 127


class MapDescriptorPyramid:
    """`levels` maps metres per pixel to int8 descriptors, which are zero off the map."""

    def __init__(
        self, site: Site, imagery: Raster, runtime: Runtime, progress: Progress = report_no_progress
    ) -> None:
        steps = [step for step in LEVELS_M_PER_PX if step >= imagery.grid.step_m]

        def encode_map(arrays: ArrayStore) -> None:
            network = runtime.open("dual_map", make_test_input(64, 64), is_fixed=False)
            for step in steps:
                _encode_level(imagery, step, network, arrays, progress)

        arrays = site.load_cached_arrays("map", runtime.compute_digest("dual_map"), encode_map)
        self.bounds = imagery.bounds
        self.levels = {
            step: Raster(
                imagery.grid.scale_step(CELL_PX * step / imagery.grid.step_m),
                arrays.read(f"{step:g}m"),
            )
            for step in steps
        }

    def get_nearest_level(self, m_per_px: float) -> float:
        return min(self.levels, key=lambda step: abs(np.log(step / m_per_px)))

    def read_window(self, level: float, column: int, row: int, columns: int, rows: int) -> Array:
        block = self.levels[level].read_window(column, row, columns, rows)
        return np.multiply(block, np.float32(1 / _INT8_SCALE))


def _encode_level(
    imagery: Raster, step: float, network: Network, arrays: ArrayStore, progress: Progress
) -> None:
    factor = round(step / imagery.grid.step_m)
    rows, columns = (-(-n // (factor * CELL_PX)) for n in imagery.values.shape[:2])
    tile, margin = _TILE_PX // CELL_PX, _MARGIN_PX // CELL_PX
    level = arrays.create(f"{step:g}m", (rows, columns, 32), np.int8)

    def encode_tile(corner: tuple[int, int]) -> None:
        row, column = corner
        target = level[row : row + tile, column : column + tile]
        height, width = (n + -n % _COARSEST_CELLS + 2 * margin for n in target.shape[:2])
        block = (
            np.array([column - margin, row - margin, width, height]) * CELL_PX * factor
        ).tolist()
        image = downscale_image(
            imagery.read_large_window(*block), width * CELL_PX, height * CELL_PX
        )
        nodata_mask = cv2.inRange(image, np.zeros(3), np.zeros(3))
        if nodata_mask.all():
            return
        image[nodata_mask > 0] = BLANK
        descriptors = network(to_network_input(image))[0][0].transpose(1, 2, 0)
        descriptors[downscale_image(nodata_mask, width, height) > 127] = 0
        inner = descriptors[margin:, margin:][: target.shape[0], : target.shape[1]]
        target[:] = np.rint(inner * _INT8_SCALE)
        release_pages(level)

    corners = product(range(0, rows, tile), range(0, columns, tile))
    run_in_parallel(encode_tile, corners, progress, f"Map features at {step:g} m")
