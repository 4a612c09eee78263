"""The matching loss: each cell of a view must find its position among the cells of the map."""

import torch
from torch import Tensor
from torch.nn import functional

from pilotage.models.dual.tensor_ops import make_grid
from pilotage.onboard.localization.matching.constants import CELL_PX, SHARPNESS

# The candidates of a block of view cells are a window around the same position on the map. Among
# all cells of the map, a network would gain by encoding its distance from the image's border.
_BLOCK_CELLS, _WINDOW_CELLS = 8, 24


def _compute_log_partition(queries: Tensor, map_descriptors: Tensor) -> Tensor:
    """Sum over each cell's window on its own map, and on the next map of the batch."""
    batch_size, channels, side, _ = queries.shape
    block_count = side // _BLOCK_CELLS
    padding = (side + _WINDOW_CELLS - _BLOCK_CELLS - map_descriptors.shape[2]) // 2
    padded = functional.pad(map_descriptors, [padding] * 4).permute(0, 2, 3, 1)
    starts = range(0, side, _BLOCK_CELLS)
    bands = torch.stack([padded[:, y : y + _WINDOW_CELLS] for y in starts], 1)
    windows = torch.stack([bands[:, :, :, x : x + _WINDOW_CELLS] for x in starts], 2)
    blocks = queries.reshape(batch_size, channels, *(block_count, _BLOCK_CELLS) * 2)
    blocks = blocks.permute(0, 2, 4, 3, 5, 1).flatten(3, 4)
    logits = torch.cat([blocks, blocks.roll(1, 0)], 3) @ windows.flatten(3, 4).mT
    # No logit exceeds SHARPNESS, so the sum cannot overflow without a shift by the maximum.
    own, other = logits.exp_().sum(4).chunk(2, 3)
    partition = torch.unflatten(own + other.roll(-1, 0), 3, (_BLOCK_CELLS, _BLOCK_CELLS))
    return partition.transpose(2, 3).reshape(batch_size, -1).log()


def compute_matching_loss(
    weighted: Tensor, map_descriptors: Tensor, targets: Tensor, target_sd_px: float = 0.0
) -> Tensor:
    """Return the cross-entropy over map cells, against a bilinear target.

    `weighted` is the view's descriptors times its confidence. `targets` (batch, 2, cells, cells)
    is the map pixel x, y of each view cell, or NaN. The bilinear target gives the similarity peak
    its sub-cell position. With `target_sd_px`, the likelihood is marginal over the target's error.
    """
    side, map_side = weighted.shape[2], map_descriptors.shape[2]
    cells = (targets + 0.5) / CELL_PX - 0.5
    block_centres = (make_grid(side // _BLOCK_CELLS) * _BLOCK_CELLS + (map_side - 1) / 2).float()
    in_window = (cells - functional.interpolate(block_centres, side)).abs() < _WINDOW_CELLS / 2 - 1
    is_valid = (in_window & (cells >= 0) & (cells < map_side - 1)).all(1).flatten(1)
    positions = cells.flatten(2).nan_to_num().clamp(0, map_side - 1)

    queries = SHARPNESS * weighted
    offsets = make_grid(2 * round(2 * target_sd_px / CELL_PX) + 1).flatten(2)[..., None]
    log_prior = -0.5 * (offsets * CELL_PX / max(target_sd_px, 1e-3)).square().sum(1)
    grid = ((positions[:, :, None] + offsets) / (map_side - 1) * 2 - 1).permute(0, 2, 3, 1)
    positives = functional.grid_sample(map_descriptors, grid, align_corners=True)
    logits = (queries.flatten(2)[:, :, None] * positives).sum(1) + log_prior
    losses = _compute_log_partition(queries, map_descriptors) - logits.logsumexp(1)
    # Neighbouring cells are correlated, and small footprints must not be outweighed.
    weights = is_valid / (is_valid.sum(1, keepdim=True) + _BLOCK_CELLS**2).sqrt()
    return (losses * weights).sum() / weights.sum().clamp(min=1e-6)
