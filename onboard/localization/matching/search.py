"""FFT correlation of a view with regions of the map, over offsets of yaw and scale."""

from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
from numpy import fft

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.localization.matching.map_descriptors import MapDescriptorPyramid
from pilotage.onboard.localization.matching.view_encoder import VIEW_CELLS, View

_POOL = 2  # cells are pooled, which tolerates the steps of yaw and scale and quarters the work
_TEMPLATE_CELLS = 36  # pooled cells a side, with a margin to rotate and enlarge the view
_CHANNEL_COUNT = 16  # the view's principal components
_FFT_SIZE = 96
_TILE_BATCH_SIZE = 8
_TILE_CELLS = _FFT_SIZE - _TEMPLATE_CELLS + 1  # positions that one transform covers, a side
# The conjugate DFT of a zero-padded template, which is faster as a matrix product.
_TEMPLATE_DFT = np.exp(
    2j * np.pi / _FFT_SIZE * np.outer(range(_FFT_SIZE), range(_TEMPLATE_CELLS))
).astype(np.complex64)


@dataclass(frozen=True)
class CorrelationPeak:
    score: float
    yaw_offset_deg: float
    scale: float
    centre: Array  # where the centre of the view falls on the map

    def compute_camera_position(self, view: View) -> Array:
        to_camera = view.geometry.pose.position[:2] - view.centre
        rotated = make_yaw_rotation(self.yaw_offset_deg) @ to_camera
        return np.asarray(self.centre + self.scale * rotated)


def list_tiles(map_descriptors: MapDescriptorPyramid, level: float, bounds: Array) -> list[Array]:
    """Bounds (west, south, east, north) of pieces that each take one transform to search."""
    span_m = (_TILE_CELLS - 1) * _POOL * map_descriptors.levels[level].grid.step_m
    low = np.maximum(bounds[:2], map_descriptors.bounds[:2])
    high = np.minimum(bounds[2:], map_descriptors.bounds[2:])
    corners = product(*(np.arange(low[axis], high[axis], span_m) for axis in (0, 1)))
    return [
        np.concatenate([corner, np.minimum(np.add(corner, span_m), high)]) for corner in corners
    ]


def correlate_tiles(
    map_descriptors: MapDescriptorPyramid,
    view: View,
    variants: list[tuple[float, float]],
    tiles: list[Array],
) -> list[CorrelationPeak]:
    """Each tile's two best distinct peaks. `variants` are yaw offsets with scales.

    Scores are over the RMS of all the correlations, so that those of different views compare.
    """
    peaks, squared_sum, score_count = [], 1e-6, 0
    pooled, projection = _pool_view(view)
    stack = np.stack([_warp_template(pooled, *variant) for variant in variants], axis=3)
    # (frequency, frequency, channel, variant), so that summing over channels is a matrix product.
    by_column = _TEMPLATE_DFT[: _FFT_SIZE // 2 + 1] @ stack.reshape(*stack.shape[:2], -1)
    spectra = _TEMPLATE_DFT @ by_column.reshape(_TEMPLATE_CELLS, -1)
    spectra = spectra.reshape(_FFT_SIZE, -1, *stack.shape[2:])
    level = map_descriptors.levels[view.level]
    for first in range(0, len(tiles), _TILE_BATCH_SIZE):
        batch = tiles[first : first + _TILE_BATCH_SIZE]
        windows = [_read_pooled_window(level, tile, projection) for tile in batch]
        values = np.stack([window.values for window in windows], axis=2)
        products = fft.rfft2(values, axes=(0, 1)) @ spectra
        for index, (tile, window) in enumerate(zip(batch, windows, strict=True)):
            columns, rows = ((tile[2:] - tile[:2]) / window.grid.step_m).astype(int) + 1
            scores = fft.irfft(fft.ifft(products[:, :, index], axis=0)[:rows], axis=1)[:, :columns]
            best = scores.max(axis=2)
            squared_sum += float(np.square(scores).sum())
            score_count += scores.size
            for _ in range(2):
                _, score, _, (x, y) = cv2.minMaxLoc(best)
                centre = window.grid.to_world(np.array([x, y]) + (_TEMPLATE_CELLS - 1) / 2)
                yaw_offset_deg, scale = variants[scores[y, x].argmax()]
                peaks.append(CorrelationPeak(score, yaw_offset_deg, scale, centre))
                cv2.circle(best, (x, y), 5, [-1.0], -1)
    if len(tiles) > _TILE_BATCH_SIZE:
        level.release_pages()
    rms = np.sqrt(squared_sum / score_count)
    return [replace(peak, score=peak.score / rms) for peak in peaks]


def _pool_view(view: View) -> tuple[Array, Array]:
    """The pooled descriptors in their principal components, and the projection onto those."""
    weight = np.linalg.norm(view.descriptors, axis=2, keepdims=True)
    total = max(float(weight.sum()), 1e-6)
    # The mean is removed, so that a similar land cover alone gives no score.
    centred = view.descriptors - weight * (view.descriptors.sum(axis=(0, 1)) / total)
    side = VIEW_CELLS // _POOL
    pooled = centred.reshape(side, _POOL, side, _POOL, -1).sum(axis=(1, 3)) / total
    rows = pooled.reshape(side * side, -1)
    projection = np.linalg.eigh(rows.T @ rows)[1][:, -_CHANNEL_COUNT:]
    return pooled @ projection, projection


def _warp_template(pooled: Array, yaw_offset_deg: float, scale: float) -> Array:
    linear = scale * make_yaw_rotation(-yaw_offset_deg)  # rows run south, which mirrors it
    shift = (_TEMPLATE_CELLS - 1) / 2 - linear @ np.full(2, (len(pooled) - 1) / 2)
    warped = cv2.warpAffine(pooled, np.column_stack([linear, shift]), (_TEMPLATE_CELLS,) * 2)
    return np.asarray(warped / scale**2, np.float32)


def _read_pooled_window(level: Raster, tile: Array, projection: Array) -> Raster:
    corner = level.grid.to_cells(tile[[0, 3]])
    column, row = (round(n) - _TEMPLATE_CELLS // 2 * _POOL for n in corner)
    cells = level.read_window(column, row, _FFT_SIZE * _POOL, _FFT_SIZE * _POOL)
    row_sums = np.add(cells[::2], cells[1::2], dtype=np.int16)
    pooled = np.add(row_sums[:, ::2], row_sums[:, 1::2], dtype=np.float32)
    return Raster(level.grid.offset_origin(column, row).scale_step(_POOL), pooled @ projection)
