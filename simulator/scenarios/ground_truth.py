"""Records the simulated vehicle's true state, its autopilot's estimate, and all status texts."""

import math
from typing import Any

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.mavlink.time_series import TimeSeries

_ODOMETER_STEP_M = 2.0  # shorter displacements are station keeping, not progress


class GroundTruthMonitor:
    def __init__(self) -> None:
        self._positions, self._angles = TimeSeries(are_degrees=False), TimeSeries(are_degrees=True)
        self._home_amsl_m = 0.0
        self._frame: LocalFrame | None = None
        self._odometer_position = np.zeros(2)
        self.flown_m = 0.0
        self.track: list[tuple[float, ...]] = []
        """Time, east, north and up."""
        self.estimates: list[tuple[float, ...]] = []
        """Time, and the autopilot's own east and north."""
        self.texts: list[tuple[float, str]] = []

    @property
    def frame(self) -> LocalFrame:
        """Centred on the vehicle's first position."""
        assert self._frame
        return self._frame

    def receive_message(self, message: Any, now_s: float) -> None:
        kind = message.get_type()
        if kind == "SIM_STATE":
            self._add_state(message, now_s)
        elif kind == "GLOBAL_POSITION_INT" and self._frame:
            estimate = self._frame.to_local(LatLon(message.lat / 1e7, message.lon / 1e7))
            self.estimates.append((now_s, *estimate.tolist()))
        elif kind == "STATUSTEXT":
            self.texts.append((now_s, message.text))

    def _add_state(self, message: Any, now_s: float) -> None:
        lat_lon = LatLon(message.lat_int / 1e7, message.lon_int / 1e7)
        if self._frame is None:
            self._frame, self._home_amsl_m = LocalFrame(lat_lon), message.alt
        position = self._frame.to_local(lat_lon)
        self.track.append((now_s, *position.tolist(), message.alt - self._home_amsl_m))
        self._positions.add(*self.track[-1])
        self._angles.add(now_s, *map(math.degrees, (message.roll, message.pitch, message.yaw)))
        if (step_m := math.dist(position, self._odometer_position)) > _ODOMETER_STEP_M:
            self.flown_m, self._odometer_position = self.flown_m + step_m, position

    def interpolate_pose(self, time_s: float) -> Pose | None:
        """The body's pose at a recent instant. Any thread may call this."""
        position, angles = self._positions.interpolate(time_s), self._angles.interpolate(time_s)
        if position is None or angles is None:
            return None
        return Pose(position, Attitude(*angles.tolist()))

    def interpolate_track(self, times_s: Array) -> Array:
        """(n, 3) true positions at any instants of the flight."""
        track_times_s, *axes = np.array(self.track).T
        return np.column_stack([np.interp(times_s, track_times_s, axis) for axis in axes])
