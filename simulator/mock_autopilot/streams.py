"""The telemetry that the mock autopilot streams."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.simulator.scene.town import TAKEOFF_AMSL_M

EKF_FLAGS_NAVIGATING, EKF_FLAGS_TIMED_OUT, EKF_FLAGS_NOT_AIDING = 831, 37, 167
"""Values of EKF_STATUS_REPORT.flags that ArduCopter 4.6 sends."""
_UNKNOWN_UINT16 = 65535


@dataclass(frozen=True)
class Location:
    position: LatLon
    amsl_m: float

    def encode(self) -> tuple[int, int, int]:
        return *to_degrees_e7(self.position), round(self.amsl_m * 1000)


@dataclass(frozen=True)
class Status:
    body: Attitude
    height_m: float  # the estimate, above home
    velocity: Array  # the estimate: east, north
    truth: LatLon
    estimate: LatLon
    gps: LatLon  # still sent when there is no fix, as ArduPilot does
    has_gps: bool
    is_armed: bool = True
    mode: int = mavlink.COPTER_MODE_AUTO
    mission_index: int = 0
    vehicle_type: int = mavlink.MAV_TYPE_QUADROTOR
    ekf_flags: int = EKF_FLAGS_NAVIGATING
    amsl_m: float | None = None  # GLOBAL_POSITION_INT.alt; by default from `height_m`
    true_amsl_m: float | None = None  # likewise
    climb_m_s: float = 0.0
    airspeed_m_s: float = 0.0
    gps_accuracy_m: float = 1.0
    gps_amsl_m: float | None = None  # likewise
    position_test_ratio: float = 0.0
    home: Location | None = None
    landed_state: int = mavlink.MAV_LANDED_STATE_IN_AIR

    def resolve_altitude_m(self, amsl_m: float | None) -> float:
        return self.height_m + TAKEOFF_AMSL_M if amsl_m is None else amsl_m


def to_degrees_e7(point: LatLon) -> tuple[int, int]:
    return round(point.lat * 1e7), round(point.lon * 1e7)


def _to_radians(attitude: Attitude) -> Iterator[float]:
    return map(math.radians, (attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg))


def _make_heartbeat(status: Status, _boot_ms: int) -> Any:
    flags = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
    flags |= mavlink.MAV_MODE_FLAG_SAFETY_ARMED * status.is_armed
    identity = status.vehicle_type, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
    return mavlink.MAVLink_heartbeat_message(
        *identity, flags, status.mode, mavlink.MAV_STATE_ACTIVE, 3
    )


def _make_sim_state(status: Status, _boot_ms: int) -> Any:
    amsl_m = status.resolve_altitude_m(status.true_amsl_m)
    return mavlink.MAVLink_sim_state_message(
        *[0] * 4,
        *_to_radians(status.body),
        *[0] * 8,
        amsl_m,
        *[0] * 5,
        *to_degrees_e7(status.truth),
    )


def _make_gps_raw(status: Status, boot_ms: int) -> Any:
    fix_type, satellite_count = (3, 14) if status.has_gps else (1, 0)
    return mavlink.MAVLink_gps_raw_int_message(
        boot_ms * 1000,
        fix_type,
        *to_degrees_e7(status.gps),
        round(1000 * status.resolve_altitude_m(status.gps_amsl_m)),
        *(90, 140),  # dilution of precision
        *[_UNKNOWN_UINT16] * 2,
        satellite_count,
        h_acc=round(1000 * status.gps_accuracy_m),
    )


def _make_global_position(status: Status, boot_ms: int) -> Any:
    east_m_s, north_m_s = status.velocity.tolist()
    return mavlink.MAVLink_global_position_int_message(
        boot_ms,
        *to_degrees_e7(status.estimate),
        round(1000 * status.resolve_altitude_m(status.amsl_m)),
        round(1000 * status.height_m),
        *(round(100 * speed_m_s) for speed_m_s in (north_m_s, east_m_s, -status.climb_m_s)),
        round(100 * status.body.yaw_deg) % 36000,
    )


def _make_vfr_hud(status: Status, _boot_ms: int) -> Any:
    return mavlink.MAVLink_vfr_hud_message(
        status.airspeed_m_s,
        math.hypot(*status.velocity),
        round(status.body.yaw_deg) % 360,
        50 * status.is_armed,
        status.resolve_altitude_m(status.amsl_m),
        status.climb_m_s,
    )


def make_home_message(home: Location | None) -> Any:
    return home and mavlink.MAVLink_home_position_message(
        *home.encode(), 0, 0, 0, [1, 0, 0, 0], 0, 0, 0
    )


STREAMS: dict[str, Callable[[Status, int], Any]] = {
    "HEARTBEAT": _make_heartbeat,
    "ATTITUDE": lambda status, boot_ms: mavlink.MAVLink_attitude_message(
        boot_ms, *_to_radians(status.body), 0, 0, 0
    ),
    "GLOBAL_POSITION_INT": _make_global_position,
    "GPS_RAW_INT": _make_gps_raw,
    "SIM_STATE": _make_sim_state,
    "HOME_POSITION": lambda status, _: make_home_message(status.home),
    "VFR_HUD": _make_vfr_hud,
    "MISSION_CURRENT": lambda status, _: mavlink.MAVLink_mission_current_message(
        status.mission_index
    ),
    "EKF_STATUS_REPORT": lambda status, _: mavlink.MAVLink_ekf_status_report_message(
        status.ekf_flags, 0, status.position_test_ratio, 0, 0, 0
    ),
    "EXTENDED_SYS_STATE": lambda status, _: mavlink.MAVLink_extended_sys_state_message(
        0, status.landed_state
    ),
}


def make_stream_message(name: str, status: Status, boot_ms: int) -> Any:
    """None if the autopilot has nothing to report under `name`."""
    return STREAMS[name](status, boot_ms)
