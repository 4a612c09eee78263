"""Arithmetic on (n, 4) arrays of boxes."""

import numpy as np

from pilotage.onboard.arrays import Array


def compute_sizes(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[..., 2:] - boxes[..., :2], 0))


def compute_centres(boxes: Array) -> Array:
    return np.asarray((boxes[..., :2] + boxes[..., 2:]) / 2)


def compute_areas(boxes: Array) -> Array:
    extent = compute_sizes(boxes)
    return extent[..., 0] * extent[..., 1]


def clip(boxes: Array, width: float, height: float) -> Array:
    return np.asarray(np.minimum(np.maximum(boxes, 0), np.array([width, height, width, height])))


def compute_overlaps(first: Array, second: Array) -> Array:
    """The area that every pair shares, (n, m)."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    across = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    down = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    return np.asarray(across * down)


def compute_iou(first: Array, second: Array) -> Array:
    """Intersection over union of every pair, (n, m)."""
    shared = compute_overlaps(first, second)
    return np.asarray(
        shared / np.maximum(compute_areas(first)[:, None] + compute_areas(second) - shared, 1e-9)
    )
