"""Random camera models: colour, grey, near-infrared, and thermal in any palette."""

from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pilotage.models.dual.scene_changes import estimate_vegetation
from pilotage.models.dual.tensor_ops import (
    get_channel_constant,
    make_grid,
    rotate_points,
    sample_bernoulli,
    sample_noise,
    sample_normal,
    sample_uniform,
    standardize_image,
)

_LUMA_BGR = (0.114, 0.587, 0.299)
_KERNEL_PX = 7
_PALETTE_COUNT = 2048
_STANDARD_PALETTES = (
    cv2.COLORMAP_HOT,
    cv2.COLORMAP_INFERNO,
    cv2.COLORMAP_JET,
    cv2.COLORMAP_PLASMA,
    cv2.COLORMAP_RAINBOW,
    cv2.COLORMAP_VIRIDIS,
)


@cache
def _get_palettes(device: torch.device) -> Tensor:
    """Return (palettes, 3, 256) in 0-1. One in four is standard; the others are random."""
    rng = np.random.default_rng(0)
    ramp = np.arange(256, dtype=np.uint8)[:, None]
    palettes = []
    for index in range(_PALETTE_COUNT):
        if index % 4 == 0:
            palette = cv2.applyColorMap(ramp, int(rng.choice(_STANDARD_PALETTES)))[:, 0].T / 255
        else:
            knots = rng.beta(0.6, 0.6, (3, rng.integers(3, 9)))
            positions = np.linspace(0, 255, knots.shape[1])
            palette = np.array([np.interp(ramp[:, 0], positions, row) for row in knots])
        palettes.append(palette)
    return torch.tensor(np.array(palettes), dtype=torch.float32, device=device)


def _apply_palette(intensity: Tensor) -> Tensor:
    count, _, size, _ = intensity.shape
    palettes = _get_palettes(intensity.device)[torch.randint(_PALETTE_COUNT, (count,))]
    index = (intensity * 255).round().long().view(count, 1, -1).expand(-1, 3, -1)
    return palettes.gather(2, index).view(count, 3, size, size)


def _sample_response(image: Tensor) -> Tensor:
    """Return a random non-linear function of colour, standardized: an unknown spectral band."""
    count = len(image)
    colours = standardize_image(image).flatten(2)
    hidden = torch.baddbmm(torch.randn(count, 4, 1) * 0.5, torch.randn(count, 4, 3), colours)
    response = torch.randn(count, 1, 4) @ functional.leaky_relu(hidden, 0.2)
    return standardize_image(response.view_as(image[:, :1]))


def _simulate_single_band(image: Tensor) -> Tensor:
    """Return one channel in 0-1: luma, near-infrared or thermal. The search finds polarity."""
    count = len(image)
    luma = (image * get_channel_constant(_LUMA_BGR, image.device)).sum(1, keepdim=True)
    std, mean = torch.std_mean(luma, (2, 3), keepdim=True)
    # Vegetation is bright in near-infrared, and cold by day.
    vegetation_gain = sample_bernoulli(count, 0.4) * sample_uniform(count, -1.5, 3)
    response_gain = sample_bernoulli(count, 0.35) * sample_uniform(count, 0, 1.5)
    band = standardize_image(luma) + vegetation_gain * estimate_vegetation(image)
    band = standardize_image(band + response_gain * _sample_response(image))
    has_gain_control = sample_bernoulli(count, 0.4)
    std = torch.lerp(std, sample_uniform(count, 0.12, 0.3), has_gain_control)
    mean = torch.lerp(mean, sample_uniform(count, 0.35, 0.6), has_gain_control)
    return (band * std + mean).clamp(0, 1)


def _change_exposure(image: Tensor) -> Tensor:
    count, _, size, _ = image.shape
    intensity = image.mean(1, keepdim=True)
    saturation = sample_uniform(count, 0.3, 1.8) * sample_bernoulli(count, 0.95)
    image = torch.lerp(intensity, image, saturation).clamp(1e-3, 1)
    log_gain = sample_normal(count, 0.2) + sample_normal(count, 0.06, 3) * (saturation > 0)
    log_gain = log_gain + sample_noise(count, 1, 4, size) * sample_uniform(count, 0, 0.22)
    image = (image.log() * sample_normal(count, 0.3).exp() + log_gain).exp()
    haze = sample_bernoulli(count, 0.3) * sample_uniform(count, 0, 0.65)
    image = torch.lerp(image, sample_uniform(count, 0.3, 0.85), haze)
    contrast = 1 + sample_bernoulli(count, 0.4) * sample_uniform(count, 0, 0.9)
    return torch.lerp(image.mean((1, 2, 3), keepdim=True), image, contrast).clamp(0, 1)


def _apply_optics(image: Tensor) -> Tensor:
    """Apply anisotropic blur and sharpening, as one kernel for each image, and add noise."""
    count, channels, size, _ = image.shape
    grid = make_grid(_KERNEL_PX)
    sigma = 0.2 + sample_bernoulli(count, 0.5) * sample_uniform(count, 0, 1.15) ** 2
    sigma = sigma + sample_bernoulli(count, 0.4) * sample_uniform(count, 0, 1.1, 2) ** 2
    distance = rotate_points(grid, sample_uniform(count, 0, torch.pi)).square()
    narrow, wide = (
        (-0.5 * distance / variance).sum(1).flatten(1).softmax(1)
        for variance in (sigma**2, sigma**2 + 0.8)
    )
    sharpening = sample_bernoulli(count, 0.45) * sample_uniform(count, 0, 2)
    kernels = narrow + sharpening.view(count, 1) * (narrow - wide)
    kernels = kernels.repeat_interleave(channels, 0).view(-1, 1, _KERNEL_PX, _KERNEL_PX)
    padded = functional.pad(image, [_KERNEL_PX // 2] * 4, "replicate").flatten(0, 1)[None]
    image = functional.conv2d(padded, kernels, groups=len(kernels)).view(count, -1, size, size)
    noise = torch.randn(count, 1, size, size) * sample_uniform(count, 0, 0.17) ** 2
    return (image + noise).clamp(0, 1)


def simulate_sensor(image: Tensor, single_band_probability: float = 0.0) -> Tensor:
    """Convert BGR in 0-1 to what a random camera records, as BGR in 0-255."""
    count = len(image)
    image = _apply_optics(_change_exposure(image))
    if not single_band_probability:
        return image * 255
    band = _simulate_single_band(image)
    band = torch.where(sample_bernoulli(count, 0.3) > 0, _apply_palette(band), band)
    return torch.where(sample_bernoulli(count, single_band_probability) > 0, band, image) * 255
