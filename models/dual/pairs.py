"""Batches of training pairs: a rectified view, a map crop, and their true correspondence."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pilotage.models.dual.rendered import MAP_PX, VIEW_PX, RenderedPairs
from pilotage.models.dual.sampler import ImagerySampler
from pilotage.models.dual.scene_changes import apply_parallax, change_season
from pilotage.models.dual.sensors import simulate_sensor
from pilotage.models.dual.tensor_ops import (
    make_grid,
    rotate_points,
    sample_bernoulli,
    sample_direction,
    sample_noise,
    sample_normal,
    sample_uniform,
)
from pilotage.onboard.localization.matching.constants import BLANK, CELL_PX

_MIN_ZOOM, _MAX_ZOOM = 0.72, 3.6  # source pixels of 0.55-0.6 m in one pixel of a pair
_SINGLE_BAND_PROBABILITY = 0.4
_MAX_CELL_SPREAD_PX = 5.0  # between two diagonal neighbours; more is an occlusion boundary


class PairBatch(NamedTuple):
    """The images are BGR in 0-1; the masks are true where an image has data."""

    views: Tensor
    view_masks: Tensor
    maps: Tensor
    map_masks: Tensor
    targets: Tensor  # (batch, 2, VIEW_PX, VIEW_PX) x, y from the map's centre, in pixels


def sample_overhead_pairs(sampler: ImagerySampler, count: int) -> PairBatch:
    """Use one date as the map, and distort another into a view with pose errors and parallax."""
    places = sampler.sample_places(count)
    size = places.size
    max_zoom = (size.amin(1, keepdim=True) / 130).clamp(_MIN_ZOOM, _MAX_ZOOM)
    zoom = _MIN_ZOOM * (max_zoom / _MIN_ZOOM) ** sample_uniform(count, 0, 1)
    angle = sample_uniform(count, 0, 2 * math.pi)
    mirror = torch.cat([sample_bernoulli(count, 0.5) * 2 - 1, torch.ones(count, 1, 1, 1)], 1)
    centre_range = (size - zoom * MAP_PX * 0.8).clamp(min=24) / 2
    centre = size / 2 + sample_uniform(count, -1, 1, 2) * centre_range

    def render_date(origin: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        source_px = rotate_points(points * mirror, angle) * zoom + centre
        # The tile is mirrored beyond its border. A blank border would be a cue to the position.
        span = size - 2
        source_px = size - 1 - ((source_px - 1) % (2 * span) - span).abs()
        return sampler.render_date(source_px + origin, places.change_strength)

    maps, heights = render_date(places.map_origin, make_grid(MAP_PX))
    map_parallax = sample_bernoulli(count, 0.4) * sample_uniform(count, 0, 0.35)
    maps = apply_parallax(maps, heights, heights, sample_direction(count) * map_parallax)[0]

    grid = make_grid(VIEW_PX)
    log_scale = sample_normal(count, 0.09) + sample_normal(count, 0.04, 2)
    points = rotate_points(grid, sample_normal(count, 0.09)) * log_scale.exp()
    points = points + sample_uniform(count, -40, 40, 2)
    points = points + sample_noise(count, 2, 4, VIEW_PX) * sample_uniform(count, 0, 2)
    # Unlabelled jitter stops the network from matching the grain of a single date.
    jitter = sample_noise(count, 2, 24, VIEW_PX) * sample_uniform(count, -0.5, 1.2).relu()
    views, heights = render_date(places.view_origin, points + jitter)
    parallax = sample_bernoulli(count, 0.65) * sample_uniform(count, 0.3, 1.5) ** 2
    radial_parallax = sample_bernoulli(count, 0.5) * sample_uniform(count, 0, 0.014)
    step_px = sample_direction(count) * parallax + grid * radial_parallax
    views, targets = apply_parallax(views, points, heights, step_px)
    map_masks = sample_footprints(count, MAP_PX) | (sample_bernoulli(count, 0.93) > 0)
    return PairBatch(views, targets[:, :1].isfinite(), maps, map_masks, targets)


class RenderedSampler:
    """Holds rendered pairs on the training device."""

    def __init__(self, pairs: RenderedPairs, device: torch.device) -> None:
        self._tensors = [torch.from_numpy(array).to(device) for array in pairs]

    def sample_pairs(self, count: int, rng: np.random.Generator) -> PairBatch:
        """Draw pairs in one of the eight symmetries of a square, in another season."""
        index = torch.randint(len(self._tensors[0]), (count,))
        views, maps, targets = (t[index].permute(0, 3, 1, 2).float() for t in self._tensors)
        for _ in range(rng.integers(4)):
            views, maps, targets = (t.rot90(1, (2, 3)) for t in (views, maps, targets))
            targets = torch.stack([targets[:, 1], -targets[:, 0]], 1)
        if rng.random() < 0.5:
            views, maps, targets = (t.transpose(2, 3) for t in (views, maps, targets.flip(1)))
        return PairBatch(
            change_season(views.contiguous() / 255),
            targets[:, :1].isfinite(),
            change_season(maps.contiguous() / 255),
            maps.amax(1, keepdim=True) > 0,
            targets,
        )


def sample_footprints(count: int, size: int) -> Tensor:
    """Return masks with the edge of a camera footprint, or the small footprint of a low flight."""
    offset = sample_uniform(count, -20, 20, 2)
    points = rotate_points(make_grid(size) - offset, sample_uniform(count, 0, 2 * math.pi))
    edge = sample_uniform(count, 10, 60) + size * sample_bernoulli(count, 0.5)
    half_sides = sample_uniform(count, 12, 56, 2) + size * sample_bernoulli(count, 0.65)
    return (points[:, :1] < edge) & (points.abs() < half_sides).all(1, keepdim=True)


def create_network_inputs(batch: PairBatch) -> tuple[Tensor, Tensor, Tensor]:
    """Apply sensors and footprints; return views, maps and `compute_matching_loss`'s targets."""
    view_masks = batch.view_masks & sample_footprints(len(batch.views), VIEW_PX)
    views = simulate_sensor(batch.views, _SINGLE_BAND_PROBABILITY)
    maps = simulate_sensor(batch.maps)
    targets = torch.where(view_masks, batch.targets + (MAP_PX - 1) / 2, torch.nan)
    first, second = targets[..., 1::CELL_PX, 1::CELL_PX], targets[..., 2::CELL_PX, 2::CELL_PX]
    is_continuous = (first - second).abs().amax(1, keepdim=True) < _MAX_CELL_SPREAD_PX
    return (
        torch.where(view_masks, views, BLANK),
        torch.where(batch.map_masks, maps, BLANK),
        torch.where(is_continuous, (first + second) / 2, torch.nan),
    )
