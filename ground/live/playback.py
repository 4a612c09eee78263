"""The frames of a recording or a replay, annotated, and the geolocation of their pixels."""

import threading
from bisect import bisect

import cv2

from pilotage.ground.history.results_file import ResultsReader, find_row
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geolocation.camera_state import GroundPoint
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.result import Result
from pilotage.onboard.sinks.video.overlay import Overlay

_MAX_HEIGHT_PX = 720
_MAX_FRAME_DISTANCE_S = 0.11


class Playback:
    def __init__(self, reader: ResultsReader, flight: Flight, site: Site) -> None:
        self._reader, self._flight, self._site = reader, flight, site
        self._lock = threading.Lock()  # a video's decoder serves one thread

    def render_frame(self, time_s: float) -> tuple[bytes, float] | None:
        """The recorded frame at or before `time_s` as a JPEG, and the time of its result."""
        rows = self._flight.rows
        row = max(bisect(rows, time_s, key=lambda row: row[1].time_s) - 1, 0)
        result = self._read_result(rows[row][1].time_s)
        if find_row(self._flight, result.time_s, _MAX_FRAME_DISTANCE_S) is None:
            return None
        with self._lock:
            frame = self._flight.read_observation(row).frame
        image = Overlay(self._get_camera(result), _MAX_HEIGHT_PX).annotate_frame(frame, result)
        return cv2.imencode(".jpg", image)[1].tobytes(), result.time_s

    def geolocate(self, time_s: float, x: float, y: float) -> GroundPoint:
        """`x` and `y` are fractions of the image."""
        result = self._read_result(time_s)
        camera = self._get_camera(result)
        pixel = x * camera.width - 0.5, y * camera.height - 0.5
        if point := Geolocator(self._site, camera).geolocate(result.camera, *pixel):
            return point
        raise PilotageError("There is no ground there, or this frame has no camera pose.")

    def _get_camera(self, result: Result) -> Camera:
        """A recording's frames may be smaller than the calibration that its results refer to."""
        camera, state = self._flight.camera, result.camera
        return camera.scale_to_size(state.width, state.height) if state else camera

    def _read_result(self, time_s: float) -> Result:
        """The result nearest to `time_s`."""
        offsets = self._reader.line_offsets
        index = bisect(offsets, (time_s, 0))
        _, offset = min(offsets[max(index - 1, 0) : index + 1], key=lambda o: abs(o[0] - time_s))
        with self._reader.path.open("rb") as file:
            file.seek(offset)
            try:
                return Result.from_json(file.readline().decode())
            except (ValueError, KeyError, TypeError):
                raise PilotageError(f"{self._reader.path} has changed or is damaged.") from None
