"""The mock autopilot's AUTO mode: mission items in, setpoints out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.simulator.mock_autopilot.airframes import Airframe, Copter, Setpoint

_HEIGHT_TOLERANCE_M = 2.0
_LANDING_COMMANDS = (mavlink.MAV_CMD_NAV_LAND, mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH)


class MissionNavigator:
    def __init__(self, airframe: Airframe, frame: LocalFrame, parameters: dict[str, float]) -> None:
        self._airframe, self._frame, self._parameters = airframe, frame, parameters
        self.items: list[Any] = []
        """MISSION_ITEM_INT messages; item 0 stands for home."""
        self.index = 0
        self._speed_m_s: float | None = None
        self._target: Array | None = None
        self._arrival_time_s = math.inf
        self._takeoff_heading_deg = 0.0

    @property
    def is_returning(self) -> bool:
        return bool(self.items[self.index].command == mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH)

    def start_item(self, index: int) -> None:
        self.index, self._target = min(index, len(self.items) - 1), None
        self._arrival_time_s = math.inf

    def compute_setpoint(
        self, position: Array, height_m: float, home: Array, now_s: float
    ) -> Setpoint:
        """`position` and `height_m` are the autopilot's estimates."""
        while (item := self.items[self.index]).command == mavlink.MAV_CMD_DO_CHANGE_SPEED:
            self._speed_m_s = item.param2
            self.start_item(self.index + 1)
        if self._target is None:
            self._target = self._locate_target(item, position, height_m, home)
        setpoint = Setpoint(
            self._target[:2] - position,
            self._target[2] - height_m,
            self._speed_m_s or self._airframe.cruise_speed_m_s,
        )
        if item.command == mavlink.MAV_CMD_NAV_TAKEOFF:
            self._takeoff_heading_deg = self._airframe.attitude.yaw_deg
            if setpoint.height_offset_m < _HEIGHT_TOLERANCE_M:
                self.start_item(self.index + 1)
            return replace(setpoint, is_climbing_out=True, heading_deg=self._takeoff_heading_deg)
        if math.hypot(*setpoint.offset) < self._airframe.arrival_radius_m:
            self._arrival_time_s = min(self._arrival_time_s, now_s)
        waited_s = now_s - self._arrival_time_s
        if item.command in _LANDING_COMMANDS:
            if waited_s >= 0 and isinstance(self._airframe, Copter):
                restores_heading = self.is_returning and self._parameters["WP_YAW_BEHAVIOR"] == 1
                heading_deg = self._airframe.attitude.yaw_deg
                heading_deg = self._takeoff_heading_deg if restores_heading else heading_deg
                return replace(setpoint, is_landing=True, heading_deg=heading_deg)
        elif item.command != mavlink.MAV_CMD_NAV_LOITER_UNLIM and waited_s >= item.param1:
            self.start_item(self.index + 1)
        return setpoint

    def _locate_target(self, item: Any, position: Array, height_m: float, home: Array) -> Array:
        if item.command == mavlink.MAV_CMD_NAV_TAKEOFF:
            return np.append(position, item.z)
        point = (
            home if self.is_returning else self._frame.to_local(LatLon(item.x / 1e7, item.y / 1e7))
        )
        return np.append(point, height_m if item.command in _LANDING_COMMANDS else item.z)
