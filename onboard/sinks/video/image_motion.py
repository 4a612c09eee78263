"""Image motion since an earlier frame, to move tags between two inferences."""

from collections import deque
from dataclasses import replace
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.raster import get_cell_indices
from pilotage.onboard.result import Result, Tag, UnnamedBox

_WIDTH_PX = 192
_GRID_SHAPE = np.array([8, 5])
_HISTORY_LENGTH = 64
_Boxed = TypeVar("_Boxed", Tag, UnnamedBox)


class ImageMotionEstimator:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._size = _WIDTH_PX, max(round(camera.height * _WIDTH_PX / camera.width), 8)
        self._points = (
            (get_cell_indices(*_GRID_SHAPE).reshape(-1, 2) + 0.5) / _GRID_SHAPE * self._size
        ).astype(np.float32)
        self._previous: Image | None = None
        self._homographies: deque[tuple[float, Array]] = deque(maxlen=_HISTORY_LENGTH)

    def add_frame(self, frame: Image, time_s: float) -> None:
        grey = cv2.cvtColor(downscale_image(frame, *self._size), cv2.COLOR_BGR2GRAY)
        previous, self._previous = self._previous, grey
        if previous is None:
            return
        tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
            previous, grey, self._points, self._points.copy(), winSize=(11, 11), maxLevel=2
        )
        is_tracked, scale = status.ravel() > 0, self._camera.width / _WIDTH_PX
        if is_tracked.sum() >= len(is_tracked) / 4:
            homography = cv2.findHomography(
                self._points[is_tracked] * scale,
                tracked_points[is_tracked] * scale,
                cv2.RANSAC,
                scale,
                maxIters=30,
            )[0]
            if homography is not None:
                self._homographies.append((time_s, homography))

    def propagate_result(self, result: Result) -> Result:
        """The result with its boxes where the newest frame has them."""
        marks = [
            replace(mark, pixel=tuple(self._propagate_pixels(mark.pixel, result.time_s)[0]))
            for mark in result.marks
            if mark.pixel
        ]
        return replace(
            result,
            tags=self._propagate_boxes(result.tags, result.time_s),
            unnamed=self._propagate_boxes(result.unnamed, result.time_s),
            marks=marks,
        )

    def _propagate_boxes(self, items: list[_Boxed], since_s: float) -> list[_Boxed]:
        if not items:
            return []
        corners = self._propagate_pixels([item.box for item in items], since_s)
        moved_boxes = boxes.clip(corners.reshape(-1, 4), self._camera.width, self._camera.height)
        return [
            replace(item, box=tuple(box))
            for item, box in zip(items, moved_boxes, strict=True)
            if boxes.compute_areas(box)
        ]

    def _propagate_pixels(self, pixels: ArrayLike, since_s: float) -> Array:
        points: Array = np.asarray(pixels, np.float64).reshape(1, -1, 2)
        for time_s, homography in self._homographies:
            if time_s > since_s:
                points = cv2.perspectiveTransform(points, homography)
        return points.reshape(-1, 2)
