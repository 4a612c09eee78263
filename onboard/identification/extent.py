"""The size of a bare point's building, as the RPN detects it on the map."""

import numpy as np
from scipy.special import log_expit, softmax

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.identification.anchors import decode_boxes, make_anchors
from pilotage.onboard.inference.providers import Network
from pilotage.onboard.inference.runtime import to_network_input

_WINDOW_PX = 224
_WINDOW_M = 128.0
_CANDIDATE_COUNT = 400
_OFF_CENTRE_SD, _POINT_SD_M = 0.12, 3.0  # the first in the box's own size
_RADIUS_RANGE_M = (4.0, 60.0)


def estimate_radius_on_map(rpn: Network, imagery: Raster, point: Array) -> float:
    """Return metres, or NaN where the map has no imagery at `point`."""
    side = round(_WINDOW_M / imagery.grid.step_m)
    column, row = (round(n) - side // 2 for n in imagery.grid.to_cells(point))
    block = imagery.read_large_window(column, row, side, side)
    if not block[side // 2, side // 2].any():
        return np.nan
    (predictions,) = rpn(to_network_input(downscale_image(block, _WINDOW_PX, _WINDOW_PX)))[1]
    best = np.argpartition(-predictions[:, 0], _CANDIDATE_COUNT)[:_CANDIDATE_COUNT]
    decoded = decode_boxes(predictions[best, 1:], make_anchors(_WINDOW_PX, _WINDOW_PX)[best])
    decoded = (decoded / _WINDOW_PX - 0.5) * _WINDOW_M
    sizes = boxes.compute_sizes(decoded)
    residuals = boxes.compute_centres(decoded) / np.hypot(_OFF_CENTRE_SD * sizes, _POINT_SD_M)
    weights = softmax(log_expit(predictions[best, 0]) - (residuals**2).sum(axis=1) / 2)
    return float(np.clip(np.exp(weights @ np.log(sizes).mean(axis=1)) / 2, *_RADIUS_RANGE_M))


def make_disc_outline(point: Array, radius_m: float, corner_count: int = 8) -> Array:
    """Return a regular polygon around `point`."""
    angles = np.arange(corner_count) * 2 * np.pi / corner_count
    return np.asarray(point + radius_m * np.column_stack([np.cos(angles), np.sin(angles)]))
