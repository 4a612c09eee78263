"""The RPN's anchors and its box encoding, shared by training and flight."""

from functools import cache

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.raster import get_cell_indices

STRIDE_PX = 16
FEATURE_CHANNELS = 40 + 112  # of the backbone, at strides 8 and 16
_SIDES_PX = (20, 40, 80, 160)
_ASPECTS = (0.6, 1.2, 2.4)  # width over height; oblique views flatten buildings
ANCHORS_PER_CELL = len(_SIDES_PX) * len(_ASPECTS)


@cache
def make_anchors(width: int, height: int) -> Array:
    """Return (n, 4) boxes for an input of this size, by row, then column, then shape."""
    half_sizes = np.array([(s * a**0.5 / 2, s / a**0.5 / 2) for s in _SIDES_PX for a in _ASPECTS])
    centres = (
        get_cell_indices(width // STRIDE_PX, height // STRIDE_PX)[:, :, None] + 0.5
    ) * STRIDE_PX
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=3).reshape(-1, 4)


def encode_boxes(targets: Array, references: Array) -> Array:
    """Faster R-CNN's offsets: the centre's shift in reference sizes, and the log of the growth."""
    size = boxes.compute_sizes(references)
    shift = (boxes.compute_centres(targets) - boxes.compute_centres(references)) / size
    return np.hstack([shift, np.log(boxes.compute_sizes(targets) / size)])


def decode_boxes(offsets: Array, references: Array) -> Array:
    size = boxes.compute_sizes(references)
    centre = boxes.compute_centres(references) + offsets[:, :2] * size
    half = size * np.exp(np.minimum(offsets[:, 2:], 3.0)) / 2
    return np.hstack([centre - half, centre + half])
