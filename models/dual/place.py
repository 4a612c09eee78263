"""The same-place network of A. Tripathi's blog post: one embedding for a whole image."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pilotage.models.dual.layers import ResidualBlock, Trunk, create_convolution
from pilotage.models.dual.sampler import ImagerySampler
from pilotage.models.dual.sensors import simulate_sensor
from pilotage.models.dual.tensor_ops import (
    make_grid,
    rotate_points,
    sample_bernoulli,
    sample_uniform,
)
from pilotage.models.dual.two_branch import TwoBranchNetwork
from pilotage.models.training import mixed_precision
from pilotage.onboard.localization.matching.constants import BLANK
from pilotage.onboard.localization.matching.tile_retrieval import PLACE_PX, PLACE_STRIDE_PX

MARGIN = 100.0
"""Pairs closer than half of it are classified as the same place."""

_EMBEDDING_NORM = 0.75 * MARGIN
_FEATURE_STRIDE_PX = 16
_SINGLE_BAND_PROBABILITY = 0.15
_CHANGE_STRENGTH = 0.5  # relative to the dense matcher's
_RANKING_WEIGHT = 0.1
_RANKING_TEMPERATURE = 0.1


class PlaceBranch(Trunk):
    """An embedding of every PLACE_PX window of an image, PLACE_STRIDE_PX apart."""

    def __init__(self) -> None:
        super().__init__()
        self.widen = nn.Sequential(ResidualBlock(128), create_convolution(128, 512, 1))
        self.embed = nn.Sequential(nn.BatchNorm2d(512), nn.Conv2d(512, 64, 1))

    def forward(self, image: Tensor) -> Tensor:
        window, stride = PLACE_PX // _FEATURE_STRIDE_PX, PLACE_STRIDE_PX // _FEATURE_STRIDE_PX
        pooled = functional.avg_pool2d(self.widen(self.extract_features(image)[2]), window, stride)
        return _EMBEDDING_NORM * functional.normalize(self.embed(pooled).float())


class PlaceNetwork(TwoBranchNetwork):
    view: PlaceBranch
    name = "place"
    outputs = ("embeddings",)

    def __init__(self, siamese: bool = False) -> None:
        super().__init__(PlaceBranch(), siamese)

    def compute_distances(self, views: Tensor, maps: Tensor) -> Tensor:
        """Return the (views, maps) matrix of distances between embeddings."""
        with mixed_precision():
            view_embeddings, map_embeddings = self.view(views), self.map(maps)
        return torch.cdist(view_embeddings.flatten(1), map_embeddings.flatten(1))


def compute_contrastive_loss(distance: Tensor, is_same: Tensor) -> Tensor:
    return torch.where(is_same, distance, torch.clamp(MARGIN - distance, min=0)) ** 2


def sample_place_pairs(sampler: ImagerySampler, count: int) -> tuple[Tensor, Tensor]:
    """Return views from any heading and up to 45 degrees of tilt, and nadir map crops."""
    places = sampler.sample_places(count)
    shorter_side = places.size.amin(1, keepdim=True)
    side = torch.minimum(sample_uniform(count, 170, 320), shorter_side - 2)
    angle = sample_uniform(count, 0, 2 * math.pi)
    right_angle = (angle / (math.pi / 2)).floor() * (math.pi / 2)
    angle = torch.where(side * math.sqrt(2) < shorter_side, angle, right_angle)
    extent = side * (angle.cos().abs() + angle.sin().abs())
    centre = places.size / 2 + sample_uniform(count, -0.5, 0.5, 2) * (places.size - extent)
    mirror = torch.cat([sample_bernoulli(count, 0.5) * 2 - 1, torch.ones(count, 1, 1, 1)], 1)

    def render_date(origin: Tensor, points: Tensor) -> Tensor:
        """`points` are in units of the crop's side, zero at its centre."""
        texture_px = rotate_points(points * mirror, angle) * side + centre + origin
        return sampler.render_date(texture_px, _CHANGE_STRENGTH * places.change_strength)[0]

    grid = make_grid(PLACE_PX) / PLACE_PX
    x, y = torch.split(grid * (2 * math.tan(math.radians(45 / 2))), 1, 1)
    tilt = sample_uniform(count, 0, math.radians(45))
    scale = sample_uniform(count, 0.7, 1.25) / (tilt.cos() + y * tilt.sin())
    points = torch.cat([x * tilt.cos() * scale, y * scale], 1)
    points = rotate_points(points, sample_uniform(count, 0, 2 * math.pi))
    points = points + sample_uniform(count, -0.08, 0.08, 2)
    views = render_date(places.view_origin, points.clamp(-0.5, 0.5))
    views = simulate_sensor(views, _SINGLE_BAND_PROBABILITY)
    views = torch.where((points.abs() < 0.5).all(1, keepdim=True), views, BLANK)
    return views, simulate_sensor(render_date(places.map_origin, grid))


def compute_place_loss(distance: Tensor) -> Tensor:
    """The contrastive loss with both classes weighted equally, plus a ranking term.

    The diagonal of `distance` holds the matching pairs. The ranking term (InfoNCE) keeps a
    gradient for the hardest negatives, which a mean over all negatives dilutes.
    """
    count = len(distance)
    is_same = torch.eye(count, dtype=torch.bool)
    weights = torch.where(is_same, 1 / count, 1 / (count * (count - 1)))
    contrastive = (compute_contrastive_loss(distance, is_same) * weights).sum() / MARGIN**2
    logits = (distance / _EMBEDDING_NORM).square() / (-2 * _RANKING_TEMPERATURE)
    return contrastive + _RANKING_WEIGHT * functional.cross_entropy(logits, torch.arange(count))
