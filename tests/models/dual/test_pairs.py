import numpy as np
import pytest
import torch
from torch.nn import functional

from pilotage.models.dual.pairs import RenderedSampler, create_network_inputs, sample_overhead_pairs
from pilotage.models.dual.rendered import MAP_PX, RenderedPairs, render_pair
from pilotage.models.dual.sensors import simulate_sensor
from pilotage.models.scenes import Scene
from pilotage.onboard.localization.matching.constants import BLANK
from pilotage.simulator.rendering.renderer import Renderer


def correlate_with_map(batch, offset_px):
    """The median correlation of the views with the maps, sampled at the targets plus an offset."""
    grid = (batch.targets.permute(0, 2, 3, 1) + torch.tensor(offset_px)) / (MAP_PX / 2)
    grid = grid.nan_to_num(9)
    warped = functional.grid_sample(batch.maps, grid, align_corners=False)
    is_valid = batch.view_masks[:, 0] & (grid.abs() < 0.95).all(3)
    return np.median(
        [
            np.corrcoef(view.mean(0)[mask], expected.mean(0)[mask])[0, 1]
            for view, expected, mask in zip(batch.views, warped, is_valid, strict=True)
        ]
    )


def assert_targets_are_true(batch):
    correlation = correlate_with_map(batch, (0, 0))
    assert correlation > 0.25
    for offset_px in (2, 0), (-2, 0), (0, 2), (0, -2):
        assert correlate_with_map(batch, offset_px) < correlation


def test_overhead_targets_locate_the_view_on_the_map(sampler):
    assert_targets_are_true(sample_overhead_pairs(sampler, 12))


def test_rendered_targets_hold_in_every_symmetry(town):
    scene, rng = Scene(Renderer(town.world), town.world.top), np.random.default_rng(0)
    pairs = RenderedPairs(
        *map(np.stack, zip(*(render_pair(scene, rng) for _ in range(6)), strict=True))
    )
    sampler = RenderedSampler(pairs, torch.device("cpu"))
    for _ in range(10):
        assert_targets_are_true(sampler.sample_pairs(4, rng))


def test_network_inputs_are_in_range_and_blank_cells_have_no_target(sampler):
    views, maps, targets = create_network_inputs(sample_overhead_pairs(sampler, 8))
    for images in views, maps:
        assert 0 <= images.min() < images.max() <= 255
    is_blank = (views[:, :, 1::4, 1::4] == BLANK).all(1)
    assert is_blank.any()
    assert targets[:, 0][is_blank].isnan().all()
    assert targets.isfinite().any()


@pytest.mark.parametrize(("single_band_probability", "limits"), [(0, (0, 0.05)), (1, (0.05, 0.3))])
def test_only_palettes_and_other_bands_invert_the_polarity(single_band_probability, limits):
    ramp = torch.linspace(0.1, 0.9, 16).expand(100, 3, 16, 16)
    images = simulate_sensor(ramp, single_band_probability)
    is_inverted = images[..., 0].mean((1, 2)) > images[..., -1].mean((1, 2))
    assert limits[0] <= is_inverted.float().mean() <= limits[1]
