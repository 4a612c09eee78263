"""Calibration boards, and the detection of their corners in an image."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.raster import get_cell_indices

_SQUARE_COUNTS = (11, 8)
_SQUARE_PX, _DPI, _A4_PX = 270, 300, (3508, 2480)
_MIN_CORNER_COUNT = 12


@dataclass(frozen=True)
class BoardView:
    board_points: Array  # (n, 3), in squares
    pixels: Array  # (n, 2)


def _create_charuco_board() -> cv2.aruco.CharucoBoard:
    markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    return cv2.aruco.CharucoBoard(_SQUARE_COUNTS, 1, 0.7, markers)


def write_board(path: Path) -> None:
    """A landscape A4 page. It need not be printed to scale, only flat and undistorted."""
    pattern = _create_charuco_board().generateImage([n * _SQUARE_PX for n in _SQUARE_COUNTS])
    margins = [
        ((page_px - pattern_px) // 2,) * 2
        for page_px, pattern_px in zip(_A4_PX[::-1], pattern.shape, strict=True)
    ]
    page = np.pad(pattern, margins, constant_values=255)
    PIL.Image.fromarray(page).convert("1").save(path, dpi=(_DPI, _DPI))


class BoardDetector:
    def __init__(self, checkerboard: tuple[int, int] | None) -> None:
        """`checkerboard` counts a plain board's inner corners; None means the ChArUco board."""
        self._checkerboard, self._board = checkerboard, _create_charuco_board()
        self._detector = cv2.aruco.CharucoDetector(self._board)

    def detect_corners(self, image: Image) -> BoardView | None:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        if self._checkerboard:
            is_found, pixels = cv2.findChessboardCornersSB(
                grey, self._checkerboard, flags=cv2.CALIB_CB_ACCURACY
            )
            points = np.insert(get_cell_indices(*self._checkerboard).reshape(-1, 2), 2, 0, axis=1)
            return BoardView(points, pixels.reshape(-1, 2)) if is_found else None
        pixels, ids, _, _ = self._detector.detectBoard(grey)
        if ids is None or len(ids) < _MIN_CORNER_COUNT:
            return None
        if self._board.checkCharucoCornersCollinear(ids):
            return None
        points = np.asarray(self._board.getChessboardCorners())[ids.ravel().astype(int)]
        return BoardView(points, pixels.reshape(-1, 2))
