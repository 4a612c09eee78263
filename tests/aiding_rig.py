"""The MAVLink worker in simulated time, against an autopilot that reports and answers."""

import struct
from types import SimpleNamespace

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from samples import CAMERA, FRAME

from pilotage.onboard.aiding.adapters import create_adapter
from pilotage.onboard.aiding.adapters.ardupilot import compute_offset
from pilotage.onboard.aiding.adapters.protocol import AutopilotConfiguration
from pilotage.onboard.aiding.state_store import StateStore
from pilotage.onboard.daemon.mailbox import ResultMailbox, StampedResult
from pilotage.onboard.daemon.mavlink_worker import MavlinkWorker
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.camera_protocol import CameraProtocol
from pilotage.onboard.mavlink.telemetry import Telemetry
from pilotage.onboard.mavlink.transport import MemoryTransport
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Fix, GpsState, Result

SET_SOURCE = mavlink.MAV_CMD_SET_EKF_SOURCE_SET
COPTER = mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
PLANE = mavlink.MAV_TYPE_FIXED_WING, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
PX4 = mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_PX4
STEP_S = 0.1
RESULT_AGE_S = 0.25


def to_lat_lon(east_m, north_m):
    return FRAME.to_lat_lon(np.array([east_m, north_m], float))


def to_e7(point):
    return [round(degrees * 1e7) for degrees in point]


def make_fix(east_m=0.0, north_m=0.0, radius_m=4.0, source="map", velocity=(0, 0), coasted_s=0.0):
    return Fix(*to_lat_lon(east_m, north_m), radius_m, source, *velocity, coasted_s)


class AidingRig:
    """Its attributes are the autopilot's state. On vision, its EKF adopts the feed exactly."""

    def __init__(self, site, directory, vehicle=COPTER, version=(4, 6), aiding=None, **parameters):
        self.site, self.directory, self.vehicle, self.version = site, directory, vehicle, version
        self.settings = Settings.model_validate(
            {
                "site": site.directory,
                "camera": {"source": "0", "calibration": "none", "mount": {"pitch_deg": -90}},
                "mavlink": {"url": "/unused", "system_id": 1, "budget_bytes_per_s": 5000},
                "aiding": {"enabled": True, "state_file": "unused"} | (aiding or {}),
            }
        )
        adapter = create_adapter(mavlink.MAVLink_heartbeat_message(*vehicle, 0, 0, 0, 3))
        rules = adapter.get_parameter_rules(AutopilotConfiguration(version)) if adapter else {}
        self.parameters = {name: rule.advised for name, rule in rules.items()} | parameters
        self.now_s, self.uptime_s, self.height_m = 1000.0, 100.0, 0.0
        self.is_armed, self.source, self.switch_result = False, 1, mavlink.MAV_RESULT_ACCEPTED
        self.origin, self.home = (FRAME.origin, 390.0), (FRAME.origin, 400.0)
        self.gps = self.ekf_position = FRAME.origin
        self.ekf_velocity, self.is_gps_streamed = (0, 0), True
        self.airborne_state = mavlink.MAV_LANDED_STATE_IN_AIR
        self.sent, self.texts = [], []
        self.start_daemon()

    def start_daemon(self):
        self.transport, self.mailbox = MemoryTransport(), ResultMailbox()
        self.telemetry = Telemetry(self.settings.camera.mount)
        self.state_store = StateStore(self.directory / "state.json", FRAME.origin)
        self._decoder = mavlink.MAVLink(None)
        self.worker = MavlinkWorker(
            self.settings,
            self.site,
            self.telemetry,
            CameraProtocol(CAMERA, self.settings.video, (640, 360)),
            self.mailbox,
            self.state_store,
            self.transport,
            lambda: self.now_s,
        )
        self.aiding = self.worker.aiding
        self.aiding._announcer._send_text = lambda _, text: self.texts.append(text)

    def restart_daemon(self, downtime_s):
        self.state_store.flush()
        self.now_s, self.uptime_s = self.now_s + abs(downtime_s), self.uptime_s + downtime_s
        self.start_daemon()

    def power_on_without_gps(self):
        self.origin = self.home = self.gps = self.ekf_position = None
        self.uptime_s = 5.0

    def take_off(self, **inputs):
        self.is_armed = True
        self.run(0.3, **inputs)
        self.height_m = 1.0
        self.run(0.3, **inputs)
        self.height_m = 80.0

    def send(self, message, system=1, component=1):
        self.transport.incoming += message.pack(mavlink.MAVLink(None, system, component))

    def run(self, duration_s, fix=make_fix(), is_suspect=False, has_result=True, pad_offset=None):  # noqa: B008
        """Return the sources commanded meanwhile."""
        self.sent = []
        for _ in range(round(duration_s / STEP_S)):
            self._advance_time()
            sensors = self.telemetry.get_sample(self.now_s - RESULT_AGE_S)
            if has_result and isinstance(sensors, TelemetrySample):
                gps = GpsState.SUSPECT if is_suspect else GpsState.GOOD
                result = Result("", sensors.time_s, gps if self.gps else GpsState.ABSENT, fix)
                offset = None if pad_offset is None else np.array(pad_offset, float)
                self.mailbox.put(StampedResult(result, sensors, pad_offset=offset))
            self.worker.step()
            self._answer_packets()
        return [command.param1 for command in self.list_commands(SET_SOURCE)]

    def monotonic(self):
        """With `create_port`, for code that has a loop and a clock of its own."""
        return self.now_s

    def create_port(self):
        def read(timeout_s):
            self._answer_packets()
            self._advance_time()
            return self.transport.read(timeout_s)

        return SimpleNamespace(
            read=read, write=self.transport.write, close=self.transport.close, error_text=""
        )

    def _advance_time(self):
        self.now_s, self.uptime_s = self.now_s + STEP_S, self.uptime_s + STEP_S
        self._send_streams()

    def _answer_packets(self):
        for message in self._decoder.parse_buffer(bytes(self.transport.outgoing)) or []:
            self.sent.append(message)
            self._answer(message)
        self.transport.outgoing.clear()

    def list_commands(self, command_id):
        is_command = lambda m: m.get_type() in ("COMMAND_LONG", "COMMAND_INT")  # noqa: E731
        return [m for m in self.sent if is_command(m) and m.command == command_id]

    def list_messages(self, message_type):
        return [message for message in self.sent if message.get_type() == message_type]

    @property
    def feed(self):
        return self.list_messages("VISION_POSITION_ESTIMATE")

    @property
    def fed_positions(self):
        """East and north of the site's origin, on ArduPilot's sphere."""
        north_m, east_m = compute_offset(FRAME.origin, self.origin[0])
        return np.array([(east_m + m.y, north_m + m.x) for m in self.feed])

    def _send_streams(self):
        uptime_ms, height_mm = round(self.uptime_s * 1000), round(self.height_m * 1000)
        east_cm_s, north_cm_s = (round(100 * speed) for speed in self.ekf_velocity)
        flags = 831 if self.ekf_position else 37
        landed_state = (
            self.airborne_state if self.height_m > 0 else mavlink.MAV_LANDED_STATE_ON_GROUND
        )
        self.send(mavlink.MAVLink_heartbeat_message(*self.vehicle, 128 * self.is_armed, 0, 0, 3))
        self.send(mavlink.MAVLink_attitude_message(uptime_ms, *[0] * 6))
        self.send(mavlink.MAVLink_extended_sys_state_message(0, landed_state))
        if self.vehicle == PX4:
            heights_m = 0, 400 + self.height_m, 0, self.height_m, 0, 0
            self.send(mavlink.MAVLink_altitude_message(uptime_ms * 1000, *heights_m))
            self.send(mavlink.MAVLink_estimator_status_message(0, flags, *[0] * 8))
        else:
            self.send(mavlink.MAVLink_ekf_status_report_message(flags, *[0] * 5))
        position = to_e7(self.ekf_position or (0, 0))
        self.send(
            mavlink.MAVLink_global_position_int_message(
                uptime_ms, *position, 0, height_mm, north_cm_s, east_cm_s, 0, 0
            )
        )
        if self.is_gps_streamed:
            fix_type, position = 3 if self.gps else 1, to_e7(self.gps or FRAME.origin)
            self.send(mavlink.MAVLink_gps_raw_int_message(0, fix_type, *position, *[0] * 6))
        if self.home:
            point = *to_e7(self.home[0]), round(self.home[1] * 1000)
            self.send(mavlink.MAVLink_home_position_message(*point, 0, 0, 0, [0] * 4, 0, 0, 0))

    def _answer(self, message):
        message_type = message.get_type()
        assert message_type != "PARAM_SET"
        if message_type == "PARAM_REQUEST_READ" and message.param_id in self.parameters:
            self._send_parameter(message.param_id)
        elif message_type == "SET_GPS_GLOBAL_ORIGIN" and not self.origin:
            position = LatLon(message.latitude / 1e7, message.longitude / 1e7)
            self.origin = position, message.altitude / 1000
        elif message_type == "VISION_POSITION_ESTIMATE" and self.source == 2:
            self.ekf_position = to_lat_lon(*self.fed_positions[-1])
            self.home = self.home or (self.ekf_position, self.origin[1])
        elif message_type == "COMMAND_INT" and message.command == mavlink.MAV_CMD_DO_SET_HOME:
            self.home = LatLon(message.x / 1e7, message.y / 1e7), message.z
        elif message_type == "COMMAND_LONG":
            self._execute_command(message)

    def _send_parameter(self, name):
        value, value_type = self.parameters[name], mavlink.MAV_PARAM_TYPE_REAL32
        if self.vehicle == PX4 and name not in ("EKF2_EV_DELAY", "EKF2_EVP_NOISE"):
            (value,) = struct.unpack("<f", struct.pack("<i", value))
            value_type = mavlink.MAV_PARAM_TYPE_INT32
        self.send(mavlink.MAVLink_param_value_message(name.encode(), value, value_type, 1, 0))

    def _execute_command(self, command):
        is_request = command.command == mavlink.MAV_CMD_REQUEST_MESSAGE
        if command.command == SET_SOURCE and self.switch_result is not None:
            if self.switch_result == mavlink.MAV_RESULT_ACCEPTED:
                self.source = command.param1
            self.send(mavlink.MAVLink_command_ack_message(SET_SOURCE, self.switch_result))
        elif command.command == mavlink.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW:
            self.send(mavlink.MAVLink_command_ack_message(command.command, 0))
        elif is_request and command.param1 == mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION:
            version, hashes = self.version[0] << 24 | self.version[1] << 16, [bytes(8)] * 3
            self.send(
                mavlink.MAVLink_autopilot_version_message(0, version, 0, 0, 0, *hashes, 0, 0, 0)
            )
        elif (
            is_request
            and command.param1 == mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN
            and self.origin
        ):
            point = *to_e7(self.origin[0]), round(self.origin[1] * 1000)
            self.send(mavlink.MAVLink_gps_global_origin_message(*point))
