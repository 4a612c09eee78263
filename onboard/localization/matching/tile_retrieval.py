"""Which parts of a large map to search first, by the place-level embedding."""

from itertools import product

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid, downscale_image
from pilotage.onboard.formats.site import ArrayStore, Site
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.inference.runtime import Runtime, make_test_input, to_network_input
from pilotage.onboard.localization.rectification import rectify
from pilotage.onboard.utils.parallel import run_in_parallel
from pilotage.onboard.utils.progress import Progress, report_no_progress

PLACE_PX = 96
PLACE_STRIDE_PX = 32
_M_PER_PX = 1.5
_BLOCK = 24  # places a side that one pass embeds


class TileRetriever:
    def __init__(
        self, site: Site, imagery: Raster, runtime: Runtime, progress: Progress = report_no_progress
    ) -> None:
        trial = make_test_input(PLACE_PX, PLACE_PX)
        self._network = runtime.open("place_view", trial)
        factor = _M_PER_PX / imagery.grid.step_m
        stride = round(PLACE_STRIDE_PX * factor)

        def encode_map(arrays: ArrayStore) -> None:
            network = runtime.open("place_map", trial, is_fixed=False)
            rows, columns = (-(-n // stride) for n in imagery.values.shape[:2])
            places = arrays.create("places", (rows, columns, network(trial)[0].shape[1]), np.int8)

            def encode_block(corner: tuple[int, int]) -> None:
                row, column = corner
                target = places[row : row + _BLOCK, column : column + _BLOCK]
                # A place reaches one stride each way.
                height, width = (n + 2 for n in target.shape[:2])
                block = imagery.read_large_window(
                    *(n * stride for n in (column - 1, row - 1, width, height))
                )
                image = downscale_image(block, width * PLACE_STRIDE_PX, height * PLACE_STRIDE_PX)
                target[:] = np.rint(network(to_network_input(image))[0][0].transpose(1, 2, 0))

            corners = product(range(0, rows, _BLOCK), range(0, columns, _BLOCK))
            run_in_parallel(encode_block, corners, progress, "Place features")

        arrays = site.load_cached_arrays("places", runtime.compute_digest("place_map"), encode_map)
        self._places = Raster(imagery.grid.scale_step(stride), arrays.read("places"))

    def rank_tiles(
        self, pyramid: ImagePyramid, pose: Pose, centre: Array, tiles: list[Array]
    ) -> list[Array]:
        """Sort `tiles` by their highest similarity to the level ground around `centre`."""
        grid = Grid.from_centre(centre, PLACE_PX, _M_PER_PX)
        ortho = rectify(pyramid, pose, TerrainModel.from_prior(), grid, PLACE_PX)
        # All embeddings are equally long, so the largest product is the smallest distance.
        similarity = self._places.values @ self._network(to_network_input(ortho.image))[0].ravel()

        def score_tile(tile: Array) -> float:
            (left, bottom), (right, top) = np.maximum(
                np.rint(self._places.grid.to_cells(tile.reshape(2, 2))), 0
            ).astype(int)
            return float(similarity[top : bottom + 1, left : right + 1].max(initial=-np.inf))

        return sorted(tiles, key=score_tile, reverse=True)
