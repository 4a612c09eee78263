"""Changes of the ground between two dates, and the parallax of an oblique view.

Images are BGR in 0-1. A segment map holds 2 * segment id + 1 if the segment may be elevated.
"""

import torch
from torch import Tensor

from pilotage.models.dual.imagery import SEGMENT_ID_COUNT
from pilotage.models.dual.tensor_ops import (
    box_blur,
    get_channel_constant,
    sample_bernoulli,
    sample_direction,
    sample_noise,
    sample_normal,
    sample_uniform,
    shift_image,
)

_RAY_STEP_COUNT = 12
_SHADOW_STEP_COUNT = 6
_SHADOW_ATTENUATION_BGR = (0.88, 1.0, 1.05)  # skylight is blue
_SNOW_PROBABILITY = 0.07


def estimate_vegetation(image: Tensor) -> Tensor:
    """Return the excess-green index, scaled to 0-1."""
    return box_blur((2 * image[:, 1:2] - image[:, :1] - image[:, 2:]) * 12, 3).clamp(0, 1)


def _sample_per_segment(segments: Tensor, channels: int) -> Tensor:
    batch_size, _, size, _ = segments.shape
    index = (segments.long() // 2).view(batch_size, 1, -1).expand(-1, channels, -1)
    values = torch.rand(batch_size, channels, SEGMENT_ID_COUNT).gather(2, index)
    return values.view(batch_size, channels, size, size)


def change_season(image: Tensor) -> Tensor:
    """Recolour the vegetation, change the illumination, and add snow."""
    count, _, size, _ = image.shape
    log_gain = sample_normal(count, 0.28) + sample_normal(count, 0.15, 3)
    image = image * (estimate_vegetation(image) * (log_gain * sample_bernoulli(count, 0.6))).exp()

    intensity = image.mean(1, keepdim=True)
    relative = intensity / (intensity.mean((2, 3), keepdim=True) + 1e-3)
    is_sunlit = ((relative - 0.55) * 4).clamp(0, 1)
    overcast = sample_bernoulli(count, 0.25) * sample_uniform(count, 0.2, 1)
    relief = box_blur(relative, 3)
    shading = shift_image(relief, sample_direction(count) * 1.5) - relief
    shading = shading.clamp(-1, 1) * (sample_bernoulli(count, 0.35) * sample_uniform(count, 0, 1))
    image = image * (shading + overcast * (1 - is_sunlit) * 0.7).exp()

    coverage = sample_noise(count, 1, 9, size) + sample_uniform(count, 0, 2.5)
    # Snow settles on open ground and roofs; grey pavement is cleared in half of the images.
    saturation = (image.amax(1, keepdim=True) - image.amin(1, keepdim=True)) / (intensity + 0.05)
    is_cleared = (saturation < sample_uniform(count, -0.15, 0.15)).float()
    snow = is_sunlit * coverage.clamp(0, 1) * (1 - box_blur(is_cleared, 3))
    snow = snow * sample_bernoulli(count, _SNOW_PROBABILITY)
    return torch.lerp(image, sample_uniform(count, 0.6, 0.85) + 0.15 * intensity, snow)


def change_land_cover(image: Tensor, segments: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
    """Change crops, textures and buildings; return the image and plausible heights in 0-1."""
    count, _, size, _ = image.shape
    draws = _sample_per_segment(segments, 7)
    is_elevated = segments % 2
    heights = is_elevated * (draws[:, :1] < 0.7) * (0.25 + 0.75 * draws[:, 1:2])

    smooth = box_blur(image, 5)
    detail = image - smooth
    # Local maxima of intensity in vegetation are tree crowns.
    intensity = box_blur(image.mean(1, keepdim=True), 3)
    crowns = (intensity / (box_blur(intensity, 9) + 0.01) - 1) * sample_uniform(count, -2, 5).relu()
    heights = torch.maximum(heights, crowns.clamp(0, 1) * estimate_vegetation(smooth))

    other_detail = detail.roll(1, 0) * sample_uniform(count, 0, 1)
    is_retextured = draws[:, 2:3] < strength * sample_uniform(count, 0, 0.8)
    weight = torch.maximum(
        is_retextured * (1 - 0.7 * is_elevated), strength * sample_uniform(count, -0.5, 0.6).relu()
    )
    image = smooth + torch.lerp(detail, other_detail, weight.clamp(max=1))
    log_gain = (draws[:, 3:4] - 0.5) * sample_uniform(count, 0, 1.1)
    log_gain = log_gain + (draws[:, 4:] - 0.5) * sample_uniform(count, 0, 0.3)
    image = image * box_blur(log_gain * (strength * (1 - 0.5 * is_elevated)), 3).exp()

    is_rebuilt = sample_noise(count, 1, 7, size) > sample_uniform(count, 0.8, 1.6)
    is_rebuilt &= sample_bernoulli(count, 0.3) > 0
    return torch.where(is_rebuilt, image.roll(2, 0), image), heights


def cast_shadows(image: Tensor, heights: Tensor) -> Tensor:
    count = len(image)
    sun_step = sample_direction(count) * sample_uniform(count, 0.4, 2.6)
    horizon = torch.zeros_like(heights)
    for index in range(1, _SHADOW_STEP_COUNT + 1):
        occluder = shift_image(heights, index * sun_step) - index / (_SHADOW_STEP_COUNT + 0.5)
        horizon = torch.maximum(horizon, occluder)
    darkness = sample_bernoulli(count, 0.55) * sample_uniform(count, 0.25, 0.7)
    attenuation = darkness * get_channel_constant(_SHADOW_ATTENUATION_BGR, image.device)
    return image * (1 - ((horizon - heights) * 8).clamp(0, 1) * attenuation)


def apply_parallax(
    image: Tensor, attributes: Tensor, heights: Tensor, step_px: Tensor
) -> tuple[Tensor, Tensor]:
    """Ray-march an oblique view; `attributes` are per-pixel values that move with the surface.

    A height of 1 is displaced by `_RAY_STEP_COUNT` times `step_px`.
    """
    count = len(image)
    heights = heights * _RAY_STEP_COUNT
    level = torch.zeros_like(heights)
    for index in range(1, _RAY_STEP_COUNT + 1):
        is_hit = shift_image(heights, -index * step_px, "nearest") >= index
        level = level.masked_fill_(is_hit, index)
    displaced = shift_image(torch.cat([image, heights, attributes], 1), -level * step_px)
    is_wall = (level > 0) & (displaced[:, 3:4] >= level + 1)
    storeys = 1 - sample_uniform(count, 0, 0.5) * (level % 3 == 0)
    tops = displaced[:, :3]
    facade = (tops * sample_uniform(count, 0.3, 0.9) + sample_uniform(count, 0, 0.35)) * storeys
    side = torch.lerp(facade, tops * sample_uniform(count, 0.6, 1.1), estimate_vegetation(tops))
    return torch.where(is_wall, side, tops), displaced[:, 4:]
