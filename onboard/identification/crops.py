"""Crops of confidently named buildings, kept as drone photos for later flights."""

from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.identification.association import find_truncated_edges
from pilotage.onboard.identification.references import crop_box
from pilotage.onboard.result import Result

MIN_CROP_PROBABILITY = 0.9
MAX_CROP_COUNT = 400  # per flight
_SECTOR_COUNT = 4
_MIN_SIZE = 0.04  # of the frame's width
_MIN_FIT = 0.05  # of each partial score; a box that the RPN does not confirm has less
_MAX_SIDE_PX = 192
_REPLACEMENT_GROWTH = 1.15


@dataclass(frozen=True)
class _Crop:
    size_px: float
    image: Image


class CropCollector:
    """Keeps the largest whole view of each building from each compass sector."""

    def __init__(self, site: Site, camera: Camera) -> None:
        self._site, self._camera = site, camera
        self._crops: dict[tuple[str, int], _Crop] = {}

    def add_result(self, result: Result, frame: Image) -> None:
        for tag in result.tags:
            box = np.array(tag.box)
            size_px = float(boxes.compute_sizes(box).min())
            key = tag.id, round(tag.bearing_deg / 360 * _SECTOR_COUNT) % _SECTOR_COUNT
            previous = self._crops.get(key)
            if (
                tag.score < MIN_CROP_PROBABILITY
                or min(tag.scores.values(), default=0) < _MIN_FIT
                or size_px < _MIN_SIZE * self._camera.width
                or (previous and size_px < _REPLACEMENT_GROWTH * previous.size_px)
                or (not previous and len(self._crops) >= MAX_CROP_COUNT)
                or np.any(find_truncated_edges(self._camera, box[None]))
            ):
                continue
            image = crop_box(frame, box * frame.shape[1] / self._camera.width)
            scale = min(_MAX_SIDE_PX / max(image.shape[:2]), 1)
            width, height = (max(round(side * scale), 1) for side in image.shape[1::-1])
            self._crops[key] = _Crop(size_px, downscale_image(image, width, height))

    def save_crops(self) -> int:
        """Write the crops to the site, for pipelines that open it later; return their count."""
        crops, self._crops = self._crops, {}
        if crops:
            indices = {building.id: index for index, building in enumerate(self._site.buildings)}
            for (building_id, sector), crop in crops.items():
                self._site.save_crop(indices[building_id], sector, crop.image)
        return len(crops)
