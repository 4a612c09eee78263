"""The newest value of each slowly changing quantity that the autopilot reports."""

import math
from typing import Any, NamedTuple

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.gps import make_gps_position
from pilotage.onboard.mavlink.link import is_autopilot_heartbeat

ESTIMATOR_MESSAGES = ("EKF_STATUS_REPORT", "ESTIMATOR_STATUS")
"""ArduPilot's and PX4's. The flags used here have the same values in both."""
_POSITION_FLAGS = mavlink.ESTIMATOR_POS_HORIZ_REL | mavlink.ESTIMATOR_POS_HORIZ_ABS
_STATUS_TIMEOUT_S = 2.5
_ESTIMATE_TIMEOUT_S = 1.0


class GlobalPoint(NamedTuple):
    position: LatLon
    amsl_m: float


class EkfEstimate(NamedTuple):
    time_s: float
    position: LatLon
    velocity_m_s: Array  # east, north


class VehicleState:
    """`Telemetry` updates it on the MAVLink thread."""

    def __init__(self) -> None:
        self.heartbeat: Any = None
        self.is_armed = False
        self.origin: GlobalPoint | None = None
        """The EKF's."""
        self.home: GlobalPoint | None = None
        self.height_m = 0.0
        """Above home; above the power-on position while there is no home."""
        self.takeoff_amsl_m: float | None = None
        """The altitude from which `height_m` counts."""
        self.is_on_gps = True
        """False while aiding knows the EKF to have another source."""
        self.velocity_bias_m_s: Array = np.zeros(2)
        """The part of the EKF's velocity that is aiding's slewing of the feed, not motion."""
        self.gps: LatLon | None = None
        """The newest report of the receiver in use, or None if that had no fix."""
        self.gps_reported_s = -math.inf
        self.gps_fix_start_s = math.inf
        """The start of the current uninterrupted GPS fix."""
        self._estimate: EkfEstimate | None = None
        self._estimator_flags, self._estimator_reported_s = 0, -math.inf
        self._landed_state, self._landed_state_s = mavlink.MAV_LANDED_STATE_UNDEFINED, -math.inf

    def receive(self, message: Any, now_s: float) -> None:
        message_type = message.get_type()
        if is_autopilot_heartbeat(message):
            self.heartbeat = message
            self.is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
        elif message_type in ESTIMATOR_MESSAGES:
            self._estimator_flags, self._estimator_reported_s = message.flags, now_s
        elif message_type == "EXTENDED_SYS_STATE":
            self._landed_state, self._landed_state_s = message.landed_state, now_s
        elif message_type == "GPS_GLOBAL_ORIGIN":
            self.origin = _read_global_point(message)
        elif message_type == "HOME_POSITION":
            self.home = _read_global_point(message)

    def set_gps(self, position: LatLon | None, now_s: float) -> None:
        self.gps, self.gps_reported_s = position, now_s
        self.gps_fix_start_s = min(self.gps_fix_start_s, now_s) if position else math.inf

    def set_estimate(self, message: Any, time_s: float) -> None:
        """Take a GLOBAL_POSITION_INT that was sent at `time_s`."""
        position = make_gps_position(message.lat / 1e7, message.lon / 1e7)
        velocity_m_s = np.array([message.vy, message.vx]) / 100
        self._estimate = position and EkfEstimate(time_s, position, velocity_m_s)

    def forget_reference_points(self) -> None:
        """For a reboot, after which the autopilot has no origin or home and does not say so."""
        self.origin = self.home = self.takeoff_amsl_m = None

    def has_ekf_position(self, now_s: float) -> bool | None:
        """None if the autopilot is not reporting its estimator's status."""
        if now_s - self._estimator_reported_s > _STATUS_TIMEOUT_S:
            return None
        has_velocity = self._estimator_flags & mavlink.ESTIMATOR_VELOCITY_HORIZ
        return bool(has_velocity and self._estimator_flags & _POSITION_FLAGS)

    def get_estimate(self, now_s: float) -> EkfEstimate | None:
        """The EKF's horizontal state, only while the EKF declares it valid."""
        estimate = self._estimate
        is_fresh = estimate and now_s - estimate.time_s < _ESTIMATE_TIMEOUT_S
        return estimate if is_fresh and self.has_ekf_position(now_s) else None

    def is_landed(self, now_s: float) -> bool:
        return not self.is_armed or self._has_state(mavlink.MAV_LANDED_STATE_ON_GROUND, now_s)

    def is_landing(self, now_s: float) -> bool:
        return self._has_state(mavlink.MAV_LANDED_STATE_LANDING, now_s)

    def _has_state(self, landed_state: int, now_s: float) -> bool:
        is_reported = now_s - self._landed_state_s < _STATUS_TIMEOUT_S
        return is_reported and self._landed_state == landed_state


def _read_global_point(message: Any) -> GlobalPoint | None:
    position = make_gps_position(message.latitude / 1e7, message.longitude / 1e7)
    return position and GlobalPoint(position, message.altitude / 1000)
