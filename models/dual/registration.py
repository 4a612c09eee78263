"""Real frames registered to the map from a logged pose, and how well their windows match it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.signal import fftconvolve
from torch.nn import functional

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid, downscale_image
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.inference.runtime import Runtime, make_test_input, to_network_input
from pilotage.onboard.localization.matching.constants import BLANK, CELL_PX
from pilotage.onboard.localization.rectification import Ortho, rectify

VIEW_PX = 224
MAP_PX = 448
_TOLERANCE_PX = 16


@dataclass(frozen=True)
class RegisteredView:
    """A north-up view, and a larger crop of the map with the same centre and scale."""

    image: Image
    mask: Array  # uint8, 255 where the frame covers the ground
    map_image: Image  # black where the map has no data


class Encoder:
    """The dual network of one weights directory, as the CPU runs it in flight."""

    def __init__(self, weights_directory: Path | None = None) -> None:
        runtime, example = Runtime(weights_directory, ["cpu"]), make_test_input(64, 64)
        self._view = runtime.open("dual_view", example, is_fixed=False)
        self._map = runtime.open("dual_map", example, is_fixed=False)

    def encode_view(self, image: Image, mask: Array) -> Array:
        """Return (channels, rows, columns) descriptors times confidence, zero outside `mask`."""
        descriptors, confidence = self._view(to_network_input(fill_blank(image, mask)))
        return np.asarray(descriptors[0] * confidence[0] * reduce_mask(mask))

    def encode_map(self, image: Image) -> Array:
        mask = image.any(axis=2).astype(np.uint8) * 255
        descriptors = self._map(to_network_input(fill_blank(image, mask)))[0]
        return np.asarray(descriptors[0] * reduce_mask(mask))


def fill_blank(image: Image, mask: Array) -> Image:
    return cv2.copyTo(image, mask, np.full_like(image, BLANK))


def reduce_mask(mask: Array) -> Array:
    """Return whether each cell lies inside a uint8 pixel mask."""
    rows, columns = mask.shape
    return np.asarray(downscale_image(mask, columns // CELL_PX, rows // CELL_PX) > 200)


def crop_map(imagery: Raster, centre: Array, step_m: float, size_px: int) -> Image:
    """Resample a square of `imagery`, to within half a source pixel of `centre`."""
    side = round(size_px * step_m / imagery.grid.step_m)
    column, row = (round(n - (side - 1) / 2) for n in imagery.grid.to_cells(centre))
    window = imagery.read_window(column, row, side, side)
    interpolation = cv2.INTER_AREA if side > size_px else cv2.INTER_LINEAR
    return cv2.resize(window, (size_px, size_px), interpolation=interpolation)


def correlate_descriptors(view: Array, map_descriptors: Array) -> Array:
    """Return the weighted mean similarity for each placement of `view` inside the map.

    The view's mean descriptor is removed, so that similar land cover alone scores zero.
    """
    weights = np.linalg.norm(view, axis=0)
    total = max(float(weights.sum()), 1e-6)
    template = (view - weights * (view.sum(axis=(1, 2), keepdims=True) / total)) / total
    return np.asarray(fftconvolve(map_descriptors, template[:, ::-1, ::-1], "valid", (1, 2)).sum(0))


@dataclass(frozen=True)
class PoseScores:
    """One frame, rectified at several poses and correlated with the map at several offsets."""

    orthos: list[Ortho]
    scores: Array  # (poses, rows, columns); the central cell is no offset
    centre: Array
    step_m: float

    def find_peak(self) -> tuple[int, Array]:
        """Return the best pose's index, and the east, north offset from it to the map."""
        index, row, column = map(int, np.unravel_index(self.scores.argmax(), self.scores.shape))
        radius = self.scores.shape[1] // 2
        return index, np.array([column - radius, radius - row]) * CELL_PX * self.step_m

    def register_view(self, imagery: Raster) -> RegisteredView:
        index, offset_m = self.find_peak()
        map_image = crop_map(imagery, self.centre + offset_m, self.step_m, MAP_PX)
        return RegisteredView(self.orthos[index].image, self.orthos[index].mask, map_image)


def score_poses(
    encoders: Sequence[Encoder],
    pyramid: ImagePyramid,
    poses: Iterable[Pose],
    imagery: Raster,
    grid: Grid,
    search_radius_m: float,
) -> PoseScores:
    """Score by the mean of `encoders`. `poses` are relative to level ground at height 0.

    `grid` holds the VIEW_PX pixels to rectify.
    """
    centre = grid.to_world(np.full(2, (VIEW_PX - 1) / 2))
    radius_cells = 2 * int(np.ceil(search_radius_m / grid.step_m / CELL_PX / 2))  # 16 px in all
    search_image = crop_map(imagery, centre, grid.step_m, VIEW_PX + 2 * radius_cells * CELL_PX)
    maps = [encoder.encode_map(search_image) for encoder in encoders]

    def correlate_view(ortho: Ortho) -> Array:
        views = (encoder.encode_view(ortho.image, ortho.mask) for encoder in encoders)
        return np.asarray(np.mean(list(map(correlate_descriptors, views, maps)), axis=0))

    orthos = [rectify(pyramid, pose, TerrainModel.from_prior(), grid, VIEW_PX) for pose in poses]
    return PoseScores(orthos, np.stack(list(map(correlate_view, orthos))), centre, grid.step_m)


def check_windows(
    view_descriptors: Array, map_descriptors: Array, window_px: int, origin_px: Array
) -> Array:
    """Return, for each complete window, whether its best match is within 16 px of the truth.

    Windows are 32 px apart. `origin_px` is the true x, y of the view's corner on the map.
    """
    size, stride = window_px // CELL_PX, 32 // CELL_PX
    windows = torch.from_numpy(view_descriptors).unfold(1, size, stride).unfold(2, size, stride)
    on_map = map_descriptors.any(axis=0)
    corners = [
        (row, column)
        for row, column in np.ndindex(windows.shape[1:3])
        if windows[:, row, column].any(0).all()
        and on_map[
            origin_px[1] // CELL_PX + row * stride + size // 2,
            origin_px[0] // CELL_PX + column * stride + size // 2,
        ]
    ]
    if not corners:
        return np.zeros(0, bool)
    kernels = torch.stack([windows[:, row, column] for row, column in corners])
    scores = functional.conv2d(torch.from_numpy(map_descriptors)[None], kernels)[0].numpy()
    best = np.unravel_index(scores.reshape(len(corners), -1).argmax(1), scores.shape[1:])
    errors_px = (np.column_stack(best) - np.array(corners) * stride) * CELL_PX - origin_px[::-1]
    return np.asarray(np.linalg.norm(errors_px, axis=1) <= _TOLERANCE_PX)
