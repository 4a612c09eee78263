"""Points that the operator selects in the video."""

import math
import threading
from bisect import bisect
from collections import deque
from dataclasses import replace

import numpy as np

from pilotage.onboard.geolocation.camera_state import CameraState, GroundPoint, Mark
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.result import Result

MAX_MARK_COUNT = 1000
_HISTORY_S = 30.0
_MAX_POSE_AGE_S = 1.0
_ANNOUNCEMENT_S = 5.0  # a new mark is in every result for this long, even if out of view


class PointMarker:
    """The inference thread calls `annotate`, and the MAVLink thread the other methods."""

    def __init__(self, camera: Camera, frame: LocalFrame) -> None:
        self._camera, self._frame = camera, frame
        self._lock = threading.Lock()
        self._geolocator: Geolocator | None = None
        self._history: deque[tuple[float, CameraState]] = deque()
        self._marks: deque[tuple[Mark, GroundPoint, float]] = deque(maxlen=MAX_MARK_COUNT)
        self._mark_count = 0
        self.newest_pixel: tuple[float, float] | None = None
        """Where the last result has the newest mark, as fractions of the image."""

    def annotate(self, result: Result, geolocator: Geolocator) -> Result:
        """Store the pose of `result`, and add to it the marks that are new or in view."""
        with self._lock:
            self._geolocator, entries = geolocator, list(self._marks)
            if result.camera:
                self._history.append((result.time_s, result.camera))
            while self._history and self._history[0][0] < result.time_s - _HISTORY_S:
                self._history.popleft()
        if not entries:
            return result
        pixels = np.full((len(entries), 2), np.nan)
        if result.camera:
            pixels = geolocator.project(result.camera, [point for _, point, _ in entries])
        marks = [
            mark if math.isnan(x) else replace(mark, pixel=(x, y))
            for (mark, _, created_s), (x, y) in zip(entries, pixels.round(1).tolist(), strict=True)
            if not math.isnan(x) or result.time_s - created_s < _ANNOUNCEMENT_S
        ]
        x, y = ((pixels[-1] + 0.5) / [self._camera.width, self._camera.height]).tolist()
        self.newest_pixel = None if math.isnan(x) else (x, y)
        return replace(result, marks=marks)

    def mark_point(self, x: float, y: float, time_s: float, time_sd_s: float = 0.0) -> Mark | None:
        """Mark what the frame captured at `time_s` showed at fractions `x`, `y` of the image.

        The points in the two results nearest in time are interpolated, and the motion between
        them during `time_sd_s` is added to the radius. None for sky or without a pose.
        """
        with self._lock:
            geolocator, history = self._geolocator, list(self._history)
        index = bisect(history, time_s, key=lambda entry: entry[0])
        index = min(max(index, 1), len(history) - 1)
        nearest = [
            entry
            for entry in history[max(index - 1, 0) : index + 1]
            if abs(entry[0] - time_s) <= _MAX_POSE_AGE_S
        ]
        if geolocator is None or not nearest:
            return None
        pixel = x * self._camera.width - 0.5, y * self._camera.height - 0.5
        first, last = (geolocator.geolocate(nearest[end][1], *pixel) for end in (0, -1))
        if first is None or last is None:
            return None
        point = self._interpolate(nearest[0][0], first, nearest[-1][0], last, time_s, time_sd_s)
        with self._lock:
            self._mark_count += 1
            mark = Mark(self._mark_count, round(time_s, 3), point.lat, point.lon, point.radius_m)
            self._marks.append((mark, point, history[-1][0]))
        return mark

    def _interpolate(
        self,
        first_s: float,
        first: GroundPoint,
        last_s: float,
        last: GroundPoint,
        time_s: float,
        time_sd_s: float,
    ) -> GroundPoint:
        if last_s <= first_s:
            return first
        start, end = (self._frame.to_local(LatLon(p.lat, p.lon)) for p in (first, last))
        # Extrapolation amplifies pose noise, so it is limited to one interval.
        fraction = min(max((time_s - first_s) / (last_s - first_s), -1), 2)
        unresolved_s = abs(first_s + fraction * (last_s - first_s) - time_s)
        speed_m_s = math.dist(start, end) / (last_s - first_s)
        timing_m = speed_m_s * (2 * time_sd_s + unresolved_s)
        lat, lon = self._frame.to_lat_lon(start + fraction * (end - start))
        return replace(
            first if fraction < 0.5 else last,
            lat=round(lat, 8),
            lon=round(lon, 8),
            radius_m=round(math.hypot(max(first.radius_m, last.radius_m), timing_m), 1),
        )
