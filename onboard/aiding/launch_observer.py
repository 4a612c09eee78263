"""The part of aiding that needs the frames, and so runs on the inference thread."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pilotage.onboard.aiding.pad_tracker import PadTracker
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.observation import Observation

if TYPE_CHECKING:
    from pilotage.onboard.localization.localizer import Localizer


@dataclass(frozen=True)
class LaunchRequest:
    held_point: LatLon | None = None  # where the vehicle stands without GPS
    liftoff_time_s: float | None = None  # identifies the flight whose pad is tracked
    is_offset_needed: bool = False


class LaunchObserver:
    def __init__(self, camera: Camera, get_request: Callable[[], LaunchRequest]) -> None:
        self._camera, self._get_request = camera, get_request
        self._tracker: PadTracker | None = None
        self._liftoff_time_s: float | None = None

    def process_observation(self, observation: Observation, localizer: "Localizer") -> Array | None:
        """Call this before the pipeline. Return the measured offset from the pad, if any."""
        request = self._get_request()
        if request.held_point:
            localizer.set_launch_point(request.held_point)
        if request.liftoff_time_s != self._liftoff_time_s:
            self._liftoff_time_s = request.liftoff_time_s
            self._tracker = None if request.liftoff_time_s is None else PadTracker(self._camera)
        if self._tracker is None or observation.frame is None:
            return None
        return self._tracker.update(
            observation.frame, observation.sensors, request.is_offset_needed
        )
