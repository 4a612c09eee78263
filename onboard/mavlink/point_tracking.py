"""MAVLink's camera tracking commands, served by marking a point on the ground."""

import math
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.geolocation.camera_state import Mark
from pilotage.onboard.geolocation.marker import PointMarker
from pilotage.onboard.result import RADIUS_IN_SD
from pilotage.onboard.utils.timers import Timers
from pilotage.onboard.utils.utc import get_utc_offset_s

_STAMP_MODULUS_MS = 2**24  # the largest range of integers that a float32 parameter holds
_HAS_STAMP = 1
_LATENCY_SD_SHARE = 0.5
_RETRY_WINDOW_S = 3.0
_DEFAULT_STATUS_PERIOD_S = 0.5  # also the shortest, to spare the radio
_POINT_RADIUS = 0.02  # of the image's width
_IMAGE_STATUS = mavlink.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS
_GEO_STATUS = mavlink.MAVLINK_MSG_ID_CAMERA_TRACKING_GEO_STATUS


def make_point_parameters(x: float, y: float, frame_utc_s: float) -> tuple[float, ...]:
    """The parameters of MAV_CMD_CAMERA_TRACK_POINT for a frame whose capture time is known."""
    return x, y, _POINT_RADIUS, 0, round(frame_utc_s * 1000) % _STAMP_MODULUS_MS, _HAS_STAMP


class PointTracking:
    def __init__(
        self,
        marker: PointMarker,
        latency_s: float,
        get_clock_offset_s: Callable[[], float] = get_utc_offset_s,
    ) -> None:
        """`latency_s` runs from a frame's capture to the arrival of a tap on it."""
        self._marker, self._latency_s = marker, latency_s
        self._get_clock_offset_s = get_clock_offset_s
        self._mark: Mark | None = None
        self._last_request: tuple[float, float, float | None] | None = None
        self._status_periods_s: dict[int, float] = {}
        self._timers = Timers()

    def handle_command(self, command: Any, now_s: float) -> int | None:
        """The MAV_RESULT of a COMMAND_LONG, or None if it is not about tracking."""
        match command.command:
            case mavlink.MAV_CMD_CAMERA_TRACK_POINT:
                stamp_ms = command.param5 if command.param6 == _HAS_STAMP else None
                return self._mark_point(command.param1, command.param2, stamp_ms, now_s)
            case mavlink.MAV_CMD_CAMERA_TRACK_RECTANGLE:
                x, y = (command.param1 + command.param3) / 2, (command.param2 + command.param4) / 2
                return self._mark_point(x, y, None, now_s)
            case mavlink.MAV_CMD_CAMERA_STOP_TRACKING:
                self._mark = None
            case mavlink.MAV_CMD_SET_MESSAGE_INTERVAL if command.param1 in (
                _IMAGE_STATUS,
                _GEO_STATUS,
            ):
                self._status_periods_s.pop(int(command.param1), None)
                if command.param2 >= 0:
                    period_s = max(command.param2 / 1e6, _DEFAULT_STATUS_PERIOD_S)
                    self._status_periods_s[int(command.param1)] = period_s
            case _:
                return None
        return int(mavlink.MAV_RESULT_ACCEPTED)

    def collect_due_messages(self, now_s: float) -> list[Any]:
        return [
            self._make_image_status() if message_id == _IMAGE_STATUS else _make_geo_status(mark)
            for message_id, period_s in self._status_periods_s.items()
            if (mark := self._mark) and self._timers.mark_if_due(str(message_id), period_s, now_s)
        ]

    def _mark_point(self, x: float, y: float, stamp_ms: float | None, now_s: float) -> int:
        if not (0 <= x <= 1 and 0 <= y <= 1 and 0 <= (stamp_ms or 0) < _STAMP_MODULUS_MS):
            return int(mavlink.MAV_RESULT_DENIED)
        # A command is repeated if its acknowledgement is lost, and must mark only one point.
        is_retry = (x, y, stamp_ms) == self._last_request and (
            stamp_ms is not None or not self._timers.is_due("request", _RETRY_WINDOW_S, now_s)
        )
        if not (is_retry and self._mark):
            age_s, age_sd_s = self._latency_s, _LATENCY_SD_SHARE * self._latency_s
            if stamp_ms is not None:
                now_ms = (now_s + self._get_clock_offset_s()) * 1000
                age_s, age_sd_s = math.remainder(now_ms - stamp_ms, _STAMP_MODULUS_MS) / 1000, 0.0
            self._mark = self._marker.mark_point(x, y, now_s - age_s, age_sd_s)
            self._last_request = x, y, stamp_ms
            self._timers.mark("request", now_s)
        return int(mavlink.MAV_RESULT_ACCEPTED if self._mark else mavlink.MAV_RESULT_FAILED)

    def _make_image_status(self) -> Any:
        pixel = self._marker.newest_pixel
        return mavlink.MAVLink_camera_tracking_image_status_message(
            mavlink.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE
            if pixel
            else mavlink.CAMERA_TRACKING_STATUS_FLAGS_IDLE,
            mavlink.CAMERA_TRACKING_MODE_POINT,
            mavlink.CAMERA_TRACKING_TARGET_DATA_RENDERED,
            *(pixel or (math.nan, math.nan)),
            _POINT_RADIUS,
            *[math.nan] * 4,
        )


def _make_geo_status(mark: Mark) -> Any:
    return mavlink.MAVLink_camera_tracking_geo_status_message(
        mavlink.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE,
        round(mark.lat * 1e7),
        round(mark.lon * 1e7),
        math.nan,
        mark.radius_m / RADIUS_IN_SD,
        *[math.nan] * 8,
    )
