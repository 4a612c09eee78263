"""The ground station that flies a scenario. It never blocks: `step` repeats what is unconfirmed."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.mavlink.link import make_command, make_stream_request
from pilotage.onboard.utils.timers import Timers
from pilotage.simulator.mock_autopilot.streams import to_degrees_e7
from pilotage.simulator.scenarios.mission import MissionItem
from pilotage.simulator.scenarios.scenario import VehicleKind
from pilotage.simulator.scenarios.vehicle import MessageLink

_AUTOPILOT_COMPONENT_ID = 1
_RETRY_INTERVAL_S = 1.0
_AUTO_MODES = {"copter": mavlink.COPTER_MODE_AUTO, "plane": mavlink.PLANE_MODE_AUTO}
_TRUTH_RATES_HZ = {"copter": 50, "plane": 25}  # Plane's main loop runs at 50 Hz
_RATES_HZ = {"GLOBAL_POSITION_INT": 5, "MISSION_CURRENT": 2, "EKF_STATUS_REPORT": 1}


class Pilot:
    def __init__(self, link: MessageLink, vehicle: VehicleKind) -> None:
        self._link, self._timers = link, Timers()
        self._rates_hz = _RATES_HZ | {"SIM_STATE": _TRUTH_RATES_HZ[vehicle]}
        self._target = 0, _AUTOPILOT_COMPONENT_ID
        self._items: list[MissionItem] = []
        self._should_take_off = False
        self.auto_mode: int = _AUTO_MODES[vehicle]
        self.pending_parameters: dict[str, float] = {}
        self.is_uploading = self.is_armed = self.has_position = False
        self.vehicle_type: int | None = None
        self.mode: int | None = None
        self.mission_index = 0

    def set_parameters(self, **values: float) -> None:
        self.pending_parameters |= values
        self._send_parameters(values)

    def upload_mission(self, items: list[MissionItem]) -> None:
        self._items, self.is_uploading = items, True

    def take_off(self) -> None:
        """Arm in AUTO, as soon as the autopilot allows it."""
        self._should_take_off = True

    def step(self, now_s: float) -> list[Any]:
        """Return the messages that arrived."""
        messages = self._link.receive_messages()
        for message in messages:
            if message.get_srcComponent() == _AUTOPILOT_COMPONENT_ID:
                self._handle_message(message, now_s)
        if self._timers.mark_if_due("retry", _RETRY_INTERVAL_S, now_s):
            self._send_due_messages(now_s)
        return messages

    def _handle_message(self, message: Any, now_s: float) -> None:
        kind = message.get_type()
        if kind == "HEARTBEAT":
            self._target = message.get_srcSystem(), _AUTOPILOT_COMPONENT_ID
            self.vehicle_type, self.mode = message.type, message.custom_mode
            self.is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
            self._should_take_off &= not self.is_armed
        elif kind == "MISSION_CURRENT":
            # ArduPilot restarts the mission when it disarms.
            is_flying = self.is_armed or self.mission_index > 0
            self.mission_index = max(self.mission_index, message.seq) if is_flying else 0
        elif kind == "EKF_STATUS_REPORT":
            self.has_position = bool(message.flags & mavlink.EKF_POS_HORIZ_ABS)
        elif kind == "PARAM_VALUE" and message.param_id in self.pending_parameters:
            expected = self.pending_parameters[message.param_id]
            if math.isclose(message.param_value, expected, rel_tol=1e-6, abs_tol=1e-9):
                del self.pending_parameters[message.param_id]
        elif kind in ("MISSION_REQUEST", "MISSION_REQUEST_INT") and self.is_uploading:
            self._timers.mark("upload", now_s)
            self._send_mission_item(message.seq)
        elif kind == "MISSION_ACK" and message.type == mavlink.MAV_MISSION_ACCEPTED:
            self.is_uploading = False

    def _send_mission_item(self, index: int) -> None:
        item = self._items[index]
        self._link.send_message(
            mavlink.MAVLink_mission_item_int_message(
                *self._target,
                index,
                mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT,
                item.command,
                *(0, 1),  # not current; continue automatically
                *(*item.parameters, 0, 0, 0, 0)[:4],
                *to_degrees_e7(item.position),
                item.height_m,
            )
        )

    def _send_parameters(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._link.send_message(
                mavlink.MAVLink_param_set_message(
                    *self._target, name.encode(), value, mavlink.MAV_PARAM_TYPE_REAL32
                )
            )

    def _send_due_messages(self, now_s: float) -> None:
        send, target = self._link.send_message, self._target
        identity = mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID
        send(mavlink.MAVLink_heartbeat_message(*identity, 0, 0, 0, 3))
        if not self.is_armed:  # a client library may reset the rates as it connects
            for name, rate_hz in self._rates_hz.items():
                send(make_stream_request(target, name, rate_hz))
        self._send_parameters(self.pending_parameters)
        if self.is_uploading and self._timers.mark_if_due("upload", 3 * _RETRY_INTERVAL_S, now_s):
            send(mavlink.MAVLink_mission_count_message(*target, len(self._items)))
        if self._should_take_off and self.mode == self.auto_mode:
            send(make_command(target, mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1))
        elif self._should_take_off:
            is_custom = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
            send(make_command(target, mavlink.MAV_CMD_DO_SET_MODE, is_custom, self.auto_mode))
