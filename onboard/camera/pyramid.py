"""A frame at the smaller sizes that the stages work at, each made once."""

import threading

import cv2

from pilotage.onboard.arrays import Image
from pilotage.onboard.geometry.camera import Camera

_MIN_WIDTH_PX = 96


def downscale_image(image: Image, width: int, height: int) -> Image:
    """Resize without aliasing. Exact halving is several times faster than a general area filter."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        half_size = (image.shape[1] // 2, image.shape[0] // 2)
        image = cv2.resize(image, half_size, interpolation=cv2.INTER_AREA)
    return image if image.shape[:2] == (height, width) else cv2.resize(image, (width, height))


class ImagePyramid:
    """The frame may already be smaller than its camera's."""

    def __init__(self, frame: Image, camera: Camera) -> None:
        self.camera = camera
        self._levels = [frame]
        self._lock = threading.Lock()

    def get_level(self, width: float) -> Image:
        """The smallest halving of the frame that is `width` pixels across or more."""
        width = max(width, _MIN_WIDTH_PX)
        with self._lock:
            while self._levels[-1].shape[1] >= 2 * width:
                rows, columns = self._levels[-1].shape[:2]
                self._levels.append(downscale_image(self._levels[-1], columns // 2, rows // 2))
            return next(
                (level for level in self._levels[::-1] if level.shape[1] >= width), self._levels[0]
            )
