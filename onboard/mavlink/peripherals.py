"""The gimbal's attitude and the camera's zoom, each from one of possibly several senders."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.mavlink.time_series import TimeSeries

GIMBAL_MESSAGE = "GIMBAL_DEVICE_ATTITUDE_STATUS"
ZOOM_MESSAGES = ("CAMERA_FOV_STATUS", "CAMERA_SETTINGS")
_GIMBAL_TIMEOUT_S = 0.5
_ZOOM_TIMEOUT_S = 5.0
_YAW_FROM_NOSE = mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
_YAW_FROM_NORTH = mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME


class _SenderSelector:
    """Selects the lowest-ranked of the senders heard within `timeout_s`."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._rank: tuple[int, ...] | None = None
        self._heard_s = -math.inf

    def accept_report(self, rank: tuple[int, ...], now_s: float) -> bool:
        if self._rank is not None and rank > self._rank and now_s - self._heard_s < self._timeout_s:
            return False
        self._rank, self._heard_s = rank, now_s
        return True


def _rank_sender(message: Any, device_id: int) -> tuple[int, ...]:
    """A device's own report precedes the autopilot's copy; then the lowest id wins."""
    component_id = message.get_srcComponent()
    return component_id == mavlink.MAV_COMP_ID_AUTOPILOT1, component_id, device_id


class GimbalReports:
    def __init__(self, gimbal_id: int | None) -> None:
        """`gimbal_id` is the autopilot's mount number or a MAVLink gimbal's component id."""
        self._gimbal_id = gimbal_id
        self._selector = _SenderSelector(_GIMBAL_TIMEOUT_S)
        self._sender: tuple[int, ...] = ()
        self._quaternions = TimeSeries(are_degrees=False, timeout_s=_GIMBAL_TIMEOUT_S)
        self._last_quaternion = np.array([1.0, 0, 0, 0])
        self._mount_numbers: set[int] = set()
        self.is_yaw_from_north = False

    @property
    def is_ambiguous(self) -> bool:
        """Whether the autopilot reports several mounts and `gimbal_id` selects none."""
        return self._gimbal_id is None and len(self._mount_numbers) > 1

    def receive(self, message: Any, now_s: float) -> None:
        component_id, device_id = message.get_srcComponent(), message.gimbal_device_id
        is_copy = component_id == mavlink.MAV_COMP_ID_AUTOPILOT1
        if is_copy:
            self._mount_numbers.add(device_id)
        # Older firmware leaves gimbal_device_id at 0.
        sender_id = (device_id or 1) if is_copy else component_id
        rank = _rank_sender(message, device_id)
        if not (
            self._gimbal_id in (None, sender_id)
            and 0.5 < np.linalg.norm(message.q) < 2
            and self._selector.accept_report(rank, now_s)
        ):
            return
        yaw_frame = message.flags & (_YAW_FROM_NOSE | _YAW_FROM_NORTH)
        is_yaw_from_north = yaw_frame == _YAW_FROM_NORTH or (
            not yaw_frame and bool(message.flags & mavlink.GIMBAL_DEVICE_FLAGS_YAW_LOCK)
        )
        if (rank, is_yaw_from_north) != (self._sender, self.is_yaw_from_north):
            self._quaternions.clear()  # samples in different frames cannot be interpolated
        self._sender, self.is_yaw_from_north = rank, is_yaw_from_north
        # q and -q are one rotation; interpolation needs the sign nearer the previous sample.
        sign = np.copysign(1, self._last_quaternion @ message.q)
        self._last_quaternion = sign * np.array(message.q)
        self._quaternions.add(now_s, *self._last_quaternion)

    def get_attitude(self, time_s: float) -> Attitude | None:
        quaternion = self._quaternions.interpolate(time_s)
        return None if quaternion is None else Attitude.from_quaternion(quaternion)


@dataclass(frozen=True)
class ZoomRange:
    """What converts CAMERA_SETTINGS.zoomLevel, a percentage, into a field of view."""

    widest_hfov_deg: float
    max_magnification: float

    def compute_hfov_deg(self, zoom_percent: float) -> float:
        magnification = 1 + (self.max_magnification - 1) * zoom_percent / 100
        half_width = math.tan(math.radians(self.widest_hfov_deg) / 2) / magnification
        return math.degrees(2 * math.atan(half_width))


class ZoomReports:
    def __init__(self, zoom_range: ZoomRange | None) -> None:
        self._zoom_range = zoom_range
        self._selector = _SenderSelector(_ZOOM_TIMEOUT_S)
        self._hfovs_deg = TimeSeries(are_degrees=False, timeout_s=_ZOOM_TIMEOUT_S)

    def receive(self, message: Any, now_s: float) -> None:
        is_fov_status = message.get_type() == "CAMERA_FOV_STATUS"
        if is_fov_status:
            hfov_deg = message.hfov
        elif self._zoom_range and 0 <= message.zoomLevel <= 100:
            hfov_deg = self._zoom_range.compute_hfov_deg(message.zoomLevel)
        else:
            return
        is_copy, *sender = _rank_sender(message, message.camera_device_id)
        # ArduPilot's CAMERA_FOV_STATUS holds the constant CAMn_HFOV, so its zoomLevel is better.
        rank = is_copy, is_fov_status == is_copy, *sender
        if 0 < hfov_deg < 180 and self._selector.accept_report(rank, now_s):
            self._hfovs_deg.add(now_s, hfov_deg)

    def get_hfov_deg(self, time_s: float) -> float | None:
        hfov_deg = self._hfovs_deg.get_latest(time_s)
        return None if hfov_deg is None else float(hfov_deg[0])
