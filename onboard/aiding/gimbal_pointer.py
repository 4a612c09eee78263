"""Points a gimbal at the ground, once for each GPS failure that finds it without a map fix."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.announcer import Announcer
from pilotage.onboard.mavlink.link import Address, make_command

_MAP_FIX_TIMEOUT_S = 2.0
_RETRY_INTERVAL_S = 0.5
_MAX_ATTEMPT_COUNT = 4
_REARM_AFTER_S = 10.0  # of good GPS
_MAX_MOUNT_NUMBER = 6
# The special system and component ids of MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE.
_UNCHANGED, _TAKE_CONTROL, _RELEASE_CONTROL = -1, -2, -3


class GimbalPointer:
    def __init__(self, pitch_deg: float, gimbal_id: int | None, announcer: Announcer) -> None:
        self._pitch_deg, self._announcer = pitch_deg, announcer
        # ArduPilot addresses its mounts by number; 0 is the primary one.
        self._device_id = gimbal_id if gimbal_id and gimbal_id <= _MAX_MOUNT_NUMBER else 0
        self._attempt_count, self._is_finished = 0, False
        self._sent_s = self._gps_failed_s = self._map_fix_s = -math.inf

    def receive_ack(self, message: Any) -> None:
        is_pitch_command = message.command == mavlink.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW
        is_accepted = message.result == mavlink.MAV_RESULT_ACCEPTED
        if is_pitch_command and is_accepted and self._attempt_count and not self._is_finished:
            self._is_finished = True
            self._announcer.warn("gimbal pointed at the ground")

    def step(
        self, autopilot: Address, has_gps_failed: bool, has_map_fix: bool, now_s: float
    ) -> list[Any]:
        """After one success the operator has the gimbal again, and is not overruled."""
        if has_map_fix:
            self._map_fix_s = now_s
        if has_gps_failed:
            self._gps_failed_s = now_s
        elif now_s - self._gps_failed_s > _REARM_AFTER_S:
            self._attempt_count, self._is_finished = 0, False
        is_needed = has_gps_failed and now_s - self._map_fix_s > _MAP_FIX_TIMEOUT_S
        if not is_needed or self._is_finished or now_s - self._sent_s < _RETRY_INTERVAL_S:
            return []
        if self._attempt_count == _MAX_ATTEMPT_COUNT:
            self._is_finished = True
            self._announcer.warn("the gimbal did not accept pointing")
            return []
        self._sent_s, self._attempt_count = now_s, self._attempt_count + 1
        angles = self._pitch_deg, 0, math.nan, math.nan
        command_id = mavlink.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW
        return [
            self._make_control_command(autopilot, _TAKE_CONTROL),  # PX4 obeys only the holder
            make_command(autopilot, command_id, *angles, 0, 0, self._device_id),
            self._make_control_command(autopilot, _RELEASE_CONTROL),
        ]

    def _make_control_command(self, autopilot: Address, action: int) -> Any:
        parameters = action, action, _UNCHANGED, _UNCHANGED, 0, 0, self._device_id
        return make_command(autopilot, mavlink.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, *parameters)
