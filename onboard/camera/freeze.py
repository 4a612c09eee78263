"""Detects a camera that repeats one image, which would present an old view as a new one."""

from collections import deque

import cv2

from pilotage.onboard.arrays import Image

_SAMPLE_ROW_COUNT = 90
_MIN_CHANGE_COUNT, _WINDOW_LENGTH = 4, 15  # a slow camera in a fast stream repeats each frame
_NEW_SCENE_INTENSITY_CHANGE = 4.0


class FreezeGuard:
    def __init__(self) -> None:
        self._previous: Image | None = None
        self._changes = deque([True] * _WINDOW_LENGTH, _WINDOW_LENGTH)

    def is_new(self, image: Image) -> bool:
        stride = max(len(image) // _SAMPLE_ROW_COUNT, 1)
        previous, self._previous = self._previous, image[::stride, ::stride].copy()
        if previous is None:
            return True
        mean_change = cv2.norm(previous, self._previous, cv2.NORM_L1) / previous.size
        self._changes.append(mean_change > 0)
        # Keyframes perturb a frozen image occasionally; sensor noise perturbs a live one always.
        is_live = sum(self._changes) >= _MIN_CHANGE_COUNT
        return mean_change > (0 if is_live else _NEW_SCENE_INTENSITY_CHANGE)
