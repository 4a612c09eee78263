"""Which GPS reports are usable and how old they are, for live telemetry and the log readers."""

import math
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import wrap_deg

RECEIVER_MESSAGES = ("GPS_RAW_INT", "GPS2_RAW")
_REPORT_TIMEOUT_S = 2.0
_NEVER_SWITCH, _PREFER_PRIMARY = 0, 4  # values of GPS_AUTO_SWITCH
_M_PER_DEGREE = 111_200.0
_MIN_SPEED_M_S, _MAX_LATENCY_S = 4.0, 0.3
_FORGETTING = 0.998  # per fix: a memory of 100 s at 5 Hz


def make_gps_position(
    lat: float, lon: float, fix_type: int = mavlink.GPS_FIX_TYPE_3D_FIX
) -> LatLon | None:
    """None without a 3D fix, for NaN or out-of-range degrees, and for the placeholder (0, 0)."""
    is_in_range = abs(lat) <= 90 and abs(lon) <= 180
    is_valid = fix_type >= mavlink.GPS_FIX_TYPE_3D_FIX and is_in_range and (lat, lon) != (0, 0)
    return LatLon(lat, lon) if is_valid else None


class ReceiverSelector:
    """Which of two receivers the autopilot navigates on, which no message reports.

    It applies ArduPilot's rule for GPS_AUTO_SWITCH and GPS_PRIMARY, at their defaults until a
    PARAM_VALUE states otherwise.
    """

    def __init__(self) -> None:
        self._parameters = {"GPS_AUTO_SWITCH": 1.0, "GPS_PRIMARY": 0.0}
        self._reports: dict[int, tuple[float, Any]] = {}
        self._index, self._switched_s = 0, -math.inf

    def receive_parameter(self, message: Any) -> None:
        if message.param_id in self._parameters:
            self._parameters[message.param_id] = message.param_value

    def receive_report(self, message: Any, now_s: float) -> bool:
        """Return whether `message`, a GPS_RAW_INT or GPS2_RAW, is from the receiver in use."""
        index = RECEIVER_MESSAGES.index(message.get_type())
        self._reports[index] = now_s, message
        if (selected := self._select_receiver(now_s)) != self._index:
            self._index, self._switched_s = selected, now_s
        return index == self._index

    def _select_receiver(self, now_s: float) -> int:
        reports: dict[int, Any] = {
            index: message
            for index, (time_s, message) in self._reports.items()
            if now_s - time_s < _REPORT_TIMEOUT_S
        }
        if len(reports) == 1:
            return min(reports)
        primary = int(self._parameters["GPS_PRIMARY"] == 1)
        mode = self._parameters["GPS_AUTO_SWITCH"]
        has_primary_fix = reports[primary].fix_type >= mavlink.GPS_FIX_TYPE_3D_FIX
        if mode == _NEVER_SWITCH or (mode == _PREFER_PRIMARY and has_primary_fix):
            return primary
        current, other = reports[self._index], reports[1 - self._index]
        if other.fix_type != current.fix_type:
            is_other_better = other.fix_type > current.fix_type
        else:
            extra_satellite_count = other.satellites_visible - current.satellites_visible
            hold_s = 5.0 if extra_satellite_count > 1 else 20.0
            is_other_better = extra_satellite_count > 0 and now_s - self._switched_s >= hold_s
        return 1 - self._index if is_other_better else self._index


class GpsLatencyEstimator:
    """How long a receiver takes to deliver a fix: 0.1 to 0.2 s, which no message reports.

    The EKF compensates for it, so while it navigates on GPS, it leads the raw fixes by the
    velocity times that latency.
    """

    def __init__(self) -> None:
        self._lead_sum = self._speed_sum = 0.0
        self.latency_s = 0.0

    def update(self, gps: LatLon, ekf_position: LatLon, velocity_m_s: Array, age_s: float) -> None:
        """`ekf_position` is for `age_s` after the time stamp of `gps`."""
        east_deg = wrap_deg(ekf_position.lon - gps.lon) * math.cos(math.radians(gps.lat))
        offset = np.array([east_deg, ekf_position.lat - gps.lat]) * _M_PER_DEGREE
        lead, speed_m_s = offset - velocity_m_s * age_s, float(np.linalg.norm(velocity_m_s))
        if speed_m_s > _MIN_SPEED_M_S and np.linalg.norm(lead) < 2 * _MAX_LATENCY_S * speed_m_s:
            self._lead_sum = _FORGETTING * self._lead_sum + float(lead @ velocity_m_s)
            self._speed_sum = _FORGETTING * self._speed_sum + speed_m_s**2
            self.latency_s = min(max(self._lead_sum / self._speed_sum, 0.0), _MAX_LATENCY_S)
