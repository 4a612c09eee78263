"""Random places of the training imagery, resampled on the training device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pilotage.models.dual.imagery import PackedImagery
from pilotage.models.dual.scene_changes import cast_shadows, change_land_cover, change_season

_MULTI_DATE_CHANGE_STRENGTH = 0.5  # two real dates need less synthetic change than one date


@dataclass(frozen=True)
class PlaceBatch:
    """Each tensor has the shape (batch, channels, 1, 1)."""

    size: Tensor  # width, height in source pixels
    view_origin: Tensor  # x, y in the texture
    map_origin: Tensor  # of another date, if the place has one
    change_strength: Tensor


class ImagerySampler:
    def __init__(self, imagery: PackedImagery, device: torch.device) -> None:
        layers = torch.from_numpy(imagery.texture).to(device).permute(2, 0, 1)[None]
        self._colours = layers[:, :3].float().div_(255)
        self._segments = layers[:, 3:].float()
        self._origins, self._sizes, self._date_counts, weights = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in (imagery.origins, imagery.sizes, imagery.date_counts, imagery.weights)
        )
        self._cumulative_probability = weights.cumsum(0)[:-1] / weights.sum()

    def sample_places(self, count: int) -> PlaceBatch:
        index = torch.searchsorted(self._cumulative_probability, torch.rand(count))
        date_count = self._date_counts[index]
        map_date = (torch.rand(count) * date_count).floor() % date_count
        view_date = (map_date + 1 + (torch.rand(count) * (date_count - 1)).floor()) % date_count
        return PlaceBatch(
            self._sizes[index, :, None, None],
            self._origins[index, view_date.long(), :, None, None],
            self._origins[index, map_date.long(), :, None, None],
            torch.where(date_count > 1, _MULTI_DATE_CHANGE_STRENGTH, 1.0).view(count, 1, 1, 1),
        )

    def render_date(self, texture_px: Tensor, change_strength: Tensor) -> tuple[Tensor, Tensor]:
        """Sample at `texture_px` and simulate another date; return BGR in 0-1 and heights."""
        supersampled = functional.interpolate(texture_px, scale_factor=2, mode="bilinear")
        image = _sample_texture(self._colours, supersampled, "bilinear")
        image = image[:, :, ::2] + image[:, :, 1::2]
        image = (image[..., ::2] + image[..., 1::2]) / 4
        segments = _sample_texture(self._segments, texture_px, "nearest")
        image, heights = change_land_cover(image.contiguous(), segments, change_strength)
        return cast_shadows(change_season(image), heights), heights


def _sample_texture(texture: Tensor, texture_px: Tensor, mode: str) -> Tensor:
    count, _, size, _ = texture_px.shape
    x = texture_px[:, 0] * (2 / texture.shape[3]) - 1
    y = texture_px[:, 1] * (2 / texture.shape[2]) - 1
    grid = torch.stack([x, y], 3).view(1, -1, size, 2)
    sampled = functional.grid_sample(texture, grid, mode, align_corners=False)
    return sampled.reshape(-1, count, size, size).transpose(0, 1)
