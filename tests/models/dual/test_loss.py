import math

import pytest
import torch
from torch.nn import functional

from pilotage.models.dual.loss import compute_matching_loss
from pilotage.models.dual.tensor_ops import make_grid


@pytest.fixture
def pair():
    """A view of 16x16 cells, cut from the map at column 5 and row 2."""
    map_descriptors = functional.normalize(torch.randn(4, 32, 24, 24))
    targets = (make_grid(16) + 7.5 + torch.tensor([5, 2]).view(1, 2, 1, 1)) * 4 + 1.5
    return map_descriptors[:, :, 2:18, 5:21], map_descriptors, targets.expand(4, -1, -1, -1)


def test_loss_is_zero_only_at_the_true_targets(pair):
    view, map_descriptors, targets = pair
    assert compute_matching_loss(view, map_descriptors, targets) < 0.01
    assert compute_matching_loss(view, map_descriptors, targets + 1) > 5


def test_target_deviation_tolerates_only_small_errors(pair):
    view, map_descriptors, targets = pair
    assert compute_matching_loss(view, map_descriptors, targets + 4, target_sd_px=4) < 1.1
    assert compute_matching_loss(view, map_descriptors, targets + 16, target_sd_px=4) > 5


def test_loss_without_a_valid_target_is_zero(pair):
    view, map_descriptors, targets = pair
    assert compute_matching_loss(view, map_descriptors, targets * torch.nan) == 0


def test_a_copy_of_the_match_competes_only_within_the_window():
    """The copy lies 8 or 28 cells to the right of a view of one block."""
    targets = (make_grid(8) + 31.5) * 4 + 1.5
    losses = []
    for column in 36, 56:
        map_descriptors = functional.normalize(torch.randn(2, 32, 64, 64))
        view = map_descriptors[:, :, 28:36, 28:36].clone()
        map_descriptors[:, :, 28:36, column : column + 8] = view
        losses.append(compute_matching_loss(view, map_descriptors, targets.expand(2, -1, -1, -1)))
    assert losses == pytest.approx([math.log(2), 0], abs=0.02)


def test_the_next_map_of_the_batch_competes(pair):
    view, map_descriptors, targets = (tensor[:1].expand(2, -1, -1, -1) for tensor in pair)
    loss = compute_matching_loss(view, map_descriptors, targets)
    assert loss == pytest.approx(math.log(2), abs=0.02)
