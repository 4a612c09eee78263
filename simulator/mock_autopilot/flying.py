"""The MAVLink interface of a `MockVehicle`: the commands that SITL takes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.ardupilot import M_PER_DEGREE
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.simulator.mock_autopilot.airframes import Airframe, Copter
from pilotage.simulator.mock_autopilot.autopilot import MavlinkServer
from pilotage.simulator.mock_autopilot.gps import GPS_FAULT_PARAMETERS
from pilotage.simulator.mock_autopilot.port import Port
from pilotage.simulator.mock_autopilot.streams import Location, make_home_message
from pilotage.simulator.mock_autopilot.vehicle import MockVehicle
from pilotage.simulator.scene.town import FRAME, TAKEOFF_AMSL_M

DEFAULT_START = Location(FRAME.origin, TAKEOFF_AMSL_M)
_VERSION = 0x040602FF
_DEFAULT_PARAMETERS = {
    **dict.fromkeys(GPS_FAULT_PARAMETERS, 0.0),
    **{f"RC{channel}_OPTION": 0.0 for channel in range(1, 17)},
    **dict.fromkeys(("SIM_WIND_SPD", "SIM_WIND_DIR", "AHRS_OPTIONS", "AUTO_OPTIONS"), 0.0),
    "AIRSPEED_CRUISE": 22.0,
    "AIRSPEED_MAX": 30.0,
    "ARSPD_USE": 1.0,
    "ARMING_CHECK": 1.0,
    "EK3_POSNE_M_NSE": 0.5,
    "EK3_SRC1_POSXY": 3.0,
    "GPS_AUTO_SWITCH": 1.0,
    "GPS_PRIMARY": 0.0,
    "LAND_SPEED": 50.0,
    "ROLL_LIMIT_DEG": 45.0,
    "VISO_VEL_M_NSE": 0.1,
    "WP_YAW_BEHAVIOR": 2.0,
    "WPNAV_SPEED": 1000.0,
    "WPNAV_SPEED_DN": 150.0,
    "WPNAV_SPEED_UP": 250.0,
}


def _apply_offset(origin: LatLon, north_m: float, east_m: float) -> LatLon:
    """On ArduPilot's sphere."""
    lat = origin.lat + north_m / M_PER_DEGREE
    scale = math.cos(math.radians(origin.lat + lat) / 2)
    return LatLon(lat, origin.lon + east_m / M_PER_DEGREE / scale)


def _decode_home(command: Any) -> Location | None:
    """None stands for the current position."""
    if command.param1 == 1:
        return None
    if command.get_type() == "COMMAND_INT":
        return Location(LatLon(command.x / 1e7, command.y / 1e7), command.z)
    return Location(LatLon(command.param5, command.param6), command.param7)


class VehicleServer(MavlinkServer):
    def __init__(
        self,
        parameters: dict[str, float],
        ports: Sequence[Port],
        boot_time_s: float,
        airframe_class: type[Airframe] = Copter,
        start: Location = DEFAULT_START,
        seed: int = 0,
    ) -> None:
        super().__init__(lambda now_s: self.vehicle.advance(now_s), ports, boot_time_s)
        self.parameters |= _DEFAULT_PARAMETERS | parameters
        self.vehicle = MockVehicle(
            airframe_class(self.parameters),
            start,
            self.parameters,
            np.random.default_rng([seed, 14]),
            self._broadcast_text,
        )
        self._mission_item_count = 0

    def _broadcast_text(self, text: str) -> None:
        severity = mavlink.MAV_SEVERITY_CRITICAL
        self.broadcast_message(mavlink.MAVLink_statustext_message(severity, text.encode()))

    def _handle_message(self, port: Port, message: Any) -> Iterator[Any]:
        kind, vehicle = message.get_type(), self.vehicle
        if kind == "VISION_POSITION_ESTIMATE":
            self._handle_vision_position(message)
        elif kind == "VISION_SPEED_ESTIMATE":
            velocity = np.array([message.y, message.x])
            vehicle.ekf.fuse_vision_velocity(velocity - vehicle.airframe.velocity)
        elif kind == "SET_GPS_GLOBAL_ORIGIN":
            position = LatLon(message.latitude / 1e7, message.longitude / 1e7)
            vehicle.set_origin(Location(position, message.altitude / 1000))
        elif kind in ("MISSION_COUNT", "MISSION_ITEM_INT"):
            yield self._receive_mission(message)
        yield from super()._handle_message(port, message)

    def _handle_vision_position(self, message: Any) -> None:
        origin = self.vehicle.origin
        if origin and all(map(math.isfinite, (message.x, message.y, message.z))):
            sd_m = float(np.cbrt(sum(message.covariance[index] ** 2 for index in (0, 6, 11))))
            self.vehicle.receive_vision_position(
                _apply_offset(origin.position, message.x, message.y),
                -message.z,
                min(sd_m, 100) if math.isfinite(sd_m) else 0,
                message.reset_counter,
                self._now_s,
            )

    def _receive_mission(self, message: Any) -> Any:
        sender = message.get_srcSystem(), message.get_srcComponent()
        items = self.vehicle.navigator.items
        if message.get_type() == "MISSION_COUNT":
            self._mission_item_count = message.count
            items.clear()
        elif message.seq == len(items):
            items.append(message)
        if len(items) < self._mission_item_count:
            return mavlink.MAVLink_mission_request_message(*sender, len(items))
        return mavlink.MAVLink_mission_ack_message(*sender, mavlink.MAV_MISSION_ACCEPTED)

    def _make_requested_message(self, message_id: float) -> Any:
        origin = self.vehicle.origin
        if message_id == mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION:
            return mavlink.MAVLink_autopilot_version_message(
                0, _VERSION, 0, 0, 0, *[bytes(8)] * 3, 0, 0, 0
            )
        if message_id == mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN and origin:
            return mavlink.MAVLink_gps_global_origin_message(*origin.encode())
        return None

    def _execute_command(self, port: Port, command: Any) -> int:
        command_id, vehicle, is_accepted = command.command, self.vehicle, True
        is_request = command_id == mavlink.MAV_CMD_REQUEST_MESSAGE
        if is_request and (reply := self._make_requested_message(command.param1)):
            port.codec.send(reply)
        elif command_id == mavlink.MAV_CMD_SET_EKF_SOURCE_SET:
            if command.param1 not in (1, 2, 3):
                return int(mavlink.MAV_RESULT_DENIED)
            vehicle.ekf.select_source_set(round(command.param1))
        elif command_id == mavlink.MAV_CMD_COMPONENT_ARM_DISARM:
            if command.param1:
                is_accepted = vehicle.arm(self._now_s)
            elif is_accepted := vehicle.airframe.height_m == 0:
                vehicle.is_armed = False
        elif command_id == mavlink.MAV_CMD_DO_SET_MODE:
            vehicle.set_mode(round(command.param2))
        elif command_id == mavlink.MAV_CMD_DO_SET_HOME:
            if is_accepted := vehicle.set_home(_decode_home(command), is_locked=True):
                self.broadcast_message(make_home_message(vehicle.home))
        else:
            return super()._execute_command(port, command)
        return int(mavlink.MAV_RESULT_ACCEPTED if is_accepted else mavlink.MAV_RESULT_FAILED)
