"""Correspondences: where each small patch of a view lies on the map."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.matching.constants import SHARPNESS
from pilotage.onboard.localization.matching.map_descriptors import MapDescriptorPyramid
from pilotage.onboard.localization.matching.view_encoder import VIEW_CELLS, DescriptorGrid

PATCH_CELLS = 3  # cells a side
SEARCH_RADIUS_CELLS = 6  # cells searched each way
_SMALL_VIEW_CELL_COUNT = 450
_PATCH_BATCH_SIZE = 24  # a batch's surroundings stay in the processor's cache
_SHIFT_COUNT = 2 * SEARCH_RADIUS_CELLS + 1


@dataclass(frozen=True)
class Correspondences:
    view_points: Array  # (n, 2) where the view put each patch
    map_points: Array  # (n, 2) where the map has it
    confidence: Array  # (n,) the softmax probability of the peak
    independence: float  # the share of a patch that no other patch covers

    def __len__(self) -> int:
        return len(self.confidence)


def find_correspondences(
    view: DescriptorGrid, map_descriptors: MapDescriptorPyramid
) -> Correspondences:
    side = VIEW_CELLS + 2 * SEARCH_RADIUS_CELLS
    column, row = view.corner
    map_window = map_descriptors.read_window(
        view.level, column - SEARCH_RADIUS_CELLS, row - SEARCH_RADIUS_CELLS, side, side
    )

    on_map = map_window[
        SEARCH_RADIUS_CELLS:-SEARCH_RADIUS_CELLS, SEARCH_RADIUS_CELLS:-SEARCH_RADIUS_CELLS
    ].any(axis=2)
    usable = sliding_window_view(view.mask & on_map, (PATCH_CELLS, PATCH_CELLS))
    # A small footprint holds few whole patches, so they overlap.
    stride = PATCH_CELLS if view.mask.sum() > _SMALL_VIEW_CELL_COUNT else PATCH_CELLS - 1
    rows, columns = np.nonzero(usable[1::stride, 1::stride].all(axis=(2, 3)))
    rows, columns = rows * stride + 1, columns * stride + 1

    shifts, confidence = _find_peaks(_correlate_patches(view, map_window, rows, columns))
    centres = np.column_stack([columns, rows]) + (PATCH_CELLS - 1) / 2
    return Correspondences(
        view.grid.to_world(centres),
        view.grid.to_world(centres + shifts),
        confidence,
        (stride / PATCH_CELLS) ** 2,
    )


def _correlate_patches(
    view: DescriptorGrid, map_window: Array, rows: Array, columns: Array
) -> Array:
    """The mean similarity (n, shifts, shifts) of the patches with these top-left cells."""
    side, channels = PATCH_CELLS + 2 * SEARCH_RADIUS_CELLS, map_window.shape[2]
    patches = sliding_window_view(view.descriptors, (PATCH_CELLS, PATCH_CELLS, channels))
    patches = patches[rows, columns].reshape(len(rows), PATCH_CELLS**2, channels)
    windows = sliding_window_view(map_window, (side, side, channels))
    # Each cell of a patch is compared with the patch's whole surroundings. `aligned` indexes
    # those similarities by the cell's row and column, and by the flattened shift of the patch.
    similarity = np.zeros((_PATCH_BATCH_SIZE, side * side, PATCH_CELLS**2), np.float32)
    by_patch, by_shift, by_cell = similarity.strides
    length = (_SHIFT_COUNT - 1) * side + _SHIFT_COUNT
    aligned = as_strided(
        similarity,
        (_PATCH_BATCH_SIZE, PATCH_CELLS, PATCH_CELLS, length),
        (by_patch, side * by_shift + PATCH_CELLS * by_cell, by_shift + by_cell, by_shift),
    )
    scores = np.zeros((len(rows), _SHIFT_COUNT * side), np.float32)
    for first in range(0, len(rows), _PATCH_BATCH_SIZE):
        batch = slice(first, first + _PATCH_BATCH_SIZE)
        surroundings = windows[rows[batch], columns[batch]].reshape(-1, side * side, channels)
        count = len(surroundings)
        np.matmul(surroundings, patches[batch].transpose(0, 2, 1), out=similarity[:count])
        scores[batch, :length] = np.einsum("nyxs->ns", aligned[:count])
    return scores.reshape(-1, _SHIFT_COUNT, side)[..., :_SHIFT_COUNT] / PATCH_CELLS**2


def _find_peaks(scores: Array) -> tuple[Array, Array]:
    """Each surface's sub-cell peak as a shift, and the share of the likelihood around it."""
    indices = np.arange(len(scores))
    y, x = np.divmod(scores.reshape(-1, _SHIFT_COUNT**2).argmax(axis=1), _SHIFT_COUNT)
    inner_y, inner_x = np.clip(y, 1, _SHIFT_COUNT - 2), np.clip(x, 1, _SHIFT_COUNT - 2)
    likelihood = np.exp(SHARPNESS * (scores - scores[indices, y, x, None, None]))
    near = sliding_window_view(likelihood, (3, 3), axis=(1, 2))[indices, inner_y - 1, inner_x - 1]
    mass = near.sum(axis=(1, 2))
    offset = np.column_stack([near.sum(axis=1) @ [-1, 0, 1], near.sum(axis=2) @ [-1, 0, 1]])
    shifts = np.column_stack([inner_x, inner_y]) + offset / mass[:, None] - SEARCH_RADIUS_CELLS
    # A maximum on the border belongs to a peak outside the search window.
    is_inner = (x == inner_x) & (y == inner_y)
    return shifts, is_inner * mass / likelihood.sum(axis=(1, 2))
