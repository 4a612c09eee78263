"""The small north-up map in the video's corner: the track, the fix and the named buildings."""

from collections import deque

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.result import Result
from pilotage.onboard.sinks.video.text_rendering import AMBER, CYAN, DARK, GREEN, WHITE

_SPAN_M = 500.0
_TRACK_STEP_M = 5.0


class Inset:
    def __init__(self, imagery: Raster, frame: LocalFrame, side_px: int) -> None:
        stride = max(round(_SPAN_M / side_px / imagery.grid.step_m), 1)
        self._imagery = Raster(imagery.grid.scale_step(stride), imagery.values[::stride, ::stride])
        self._frame, self._side_px = frame, side_px
        self._track: deque[Array] = deque(maxlen=200)

    def render_map(self, result: Result) -> Image:
        """Empty without a fix, so that an old position is never shown as the present one."""
        if (fix := result.fix) is None:
            return np.empty((0, 0, 3), np.uint8)
        position, side = self._frame.to_local(LatLon(fix.lat, fix.lon)), self._side_px
        if not self._track or np.linalg.norm(position - self._track[-1]) > _TRACK_STEP_M:
            self._track.append(position)
        column, row = (round(n) - side // 2 for n in self._imagery.grid.to_cells(position))
        grid = self._imagery.grid.offset_origin(column, row)
        image = self._imagery.read_window(column, row, side, side)
        colour, centre = GREEN if fix.source == "map" else AMBER, (side // 2, side // 2)
        cv2.polylines(
            image, [_to_pixels(grid, np.array(self._track))], False, colour, 1, cv2.LINE_AA
        )
        buildings = self._frame.to_local(np.reshape([(t.lat, t.lon) for t in result.tags], (-1, 2)))
        for pixel in _to_pixels(grid, buildings).tolist():
            cv2.circle(image, pixel, 2, CYAN, -1, cv2.LINE_AA)
        cv2.circle(image, centre, round(fix.radius_m / grid.step_m) + 4, colour, 2, cv2.LINE_AA)
        cv2.circle(image, centre, 2, WHITE, -1, cv2.LINE_AA)
        return cv2.rectangle(image, (0, 0), (side - 1, side - 1), DARK, 3)


def _to_pixels(grid: Grid, points: Array) -> Array:
    return np.rint(grid.to_cells(points)).astype(np.int32)
