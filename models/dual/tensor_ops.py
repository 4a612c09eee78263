"""Random variables and image operations on batches of shape (batch, channels, size, size).

New tensors are created on PyTorch's default device, which `training.fit` sets.
"""

import math
from functools import cache, reduce

import torch
from torch import Tensor
from torch.nn import functional


def sample_uniform(batch_size: int, low: float, high: float, channels: int = 1) -> Tensor:
    return torch.empty(batch_size, channels, 1, 1).uniform_(low, high)


def sample_normal(batch_size: int, std: float, channels: int = 1) -> Tensor:
    return torch.empty(batch_size, channels, 1, 1).normal_(0, std)


def sample_bernoulli(batch_size: int, probability: float) -> Tensor:
    """Return 1.0 with `probability`, else 0.0."""
    return torch.empty(batch_size, 1, 1, 1).bernoulli_(probability)


def sample_direction(batch_size: int) -> Tensor:
    angle = sample_uniform(batch_size, 0, 2 * math.pi)
    return torch.cat([angle.cos(), angle.sin()], 1)


def sample_noise(batch_size: int, channels: int, knot_count: int, size: int) -> Tensor:
    """Return Gaussian noise, interpolated between `knot_count` knots a side."""
    knots = torch.randn(batch_size, channels, knot_count, knot_count)
    return functional.interpolate(knots, size, mode="bilinear", align_corners=True)


@cache
def get_channel_constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Cached, because each copy to a GPU waits for all of its queued work."""
    return torch.tensor(values, device=device).view(1, -1, 1, 1)


def make_grid(size: int) -> Tensor:
    """Return (1, 2, size, size): x and y of the pixel centres, zero at the image centre."""
    axis = torch.arange(size) - (size - 1) / 2
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"))[None]


def rotate_points(points: Tensor, angle_rad: Tensor) -> Tensor:
    x, y, cos, sin = points[:, :1], points[:, 1:], angle_rad.cos(), angle_rad.sin()
    return torch.cat([cos * x - sin * y, sin * x + cos * y], 1)


@cache
def _get_sampling_grid(size: int, device: torch.device) -> Tensor:
    return make_grid(size).to(device) * (2 / size)


def shift_image(image: Tensor, offset_px: Tensor, mode: str = "bilinear") -> Tensor:
    """Return output(p) = image(p + offset_px)."""
    size = image.shape[-1]
    grid = _get_sampling_grid(size, image.device).add(offset_px, alpha=2 / size)
    return functional.grid_sample(image, grid.permute(0, 2, 3, 1), mode, "border", False)


def box_blur(image: Tensor, size: int) -> Tensor:
    """Separable sums, which on a CPU are several times as fast as `avg_pool2d`."""
    side = image.shape[-1]
    summed = functional.pad(image, [size // 2] * 4, "replicate")
    for axis in 2, 3:
        summed = reduce(torch.add, (summed.narrow(axis, start, side) for start in range(size)))
    return summed / size**2


def standardize_image(image: Tensor) -> Tensor:
    std, mean = torch.std_mean(image, (1, 2, 3), keepdim=True)
    return (image - mean) / (std + 1e-3)
