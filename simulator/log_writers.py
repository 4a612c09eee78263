"""A simulated flight in the onboard log formats of ArduPilot and PX4."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pymavlink.DFReader import FORMAT_TO_STRUCT
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from pyulog import ULog
from scipy.spatial.transform import Rotation

from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude

TAKEOFF_AMSL_M = 584.0
_UPTIME_US = 30_000_000  # at the log's first record
_DATAFLASH_FORMATS = {
    "FMT": (128, "BBnNZ", "Type,Length,Name,Format,Columns"),
    "ATT": (1, "QffffffB", "TimeUS,DesRoll,Roll,DesPitch,Pitch,DesYaw,Yaw,AEKF"),
    "POS": (2, "QLLfff", "TimeUS,Lat,Lng,Alt,RelHomeAlt,RelOriginAlt"),
    "GPS": (3, "QBBIHLLB", "TimeUS,I,Status,GMS,GWk,Lat,Lng,U"),
    "BARO": (4, "QBf", "TimeUS,I,Alt"),
    "MNT": (5, "QBfff", "TimeUS,I,Roll,Pitch,YawE"),
    "IMU": (6, "QBffffff", "TimeUS,I,GyrX,GyrY,GyrZ,AccX,AccY,AccZ"),
}
_ULOG_FORMATS = {
    "vehicle_attitude": ("4f", "float[4] q;"),
    "vehicle_local_position": ("f?", "float z;bool z_valid;"),
    "vehicle_gps_position": ("ddB", "double latitude_deg;double longitude_deg;uint8_t fix_type;"),
    "home_position": ("ff", "float z;float alt;"),
    "sensor_combined": ("6f", "float[3] gyro_rad;float[3] accelerometer_m_s2;"),
}
_HOME_DOWN_M = -3.0


class LoggedState(NamedTuple):
    time_s: float
    body: Attitude
    height_m: float
    gps: LatLon | None
    gimbal: Attitude | None = None  # relative to the earth


def _get_dataflash_layout(name: str) -> str:
    return "<3B" + "".join(FORMAT_TO_STRUCT[code][0] for code in _DATAFLASH_FORMATS[name][1])


def _pack_dataflash_record(name: str, *values: object) -> bytes:
    return struct.pack(
        _get_dataflash_layout(name), 0xA3, 0x95, _DATAFLASH_FORMATS[name][0], *values
    )


def _get_fix_type(state: LoggedState) -> int:
    return int(mavlink.GPS_FIX_TYPE_3D_FIX if state.gps else mavlink.GPS_FIX_TYPE_NO_FIX)


def write_dataflash_log(path: Path, states: Iterable[LoggedState], imu_count: int = 1) -> None:
    """As in ArduPilot, POS stops without GPS. `imu_count` IMU records follow each state."""
    pack = _pack_dataflash_record
    with path.open("wb") as file:
        for name, (record_type, codes, fields) in _DATAFLASH_FORMATS.items():
            size = struct.calcsize(_get_dataflash_layout(name))
            file.write(pack("FMT", record_type, size, *map(str.encode, (name, codes, fields))))
        for state in states:
            time_us, body = _UPTIME_US + round(state.time_s * 1e6), state.body
            angles = 0, body.roll_deg, 0, body.pitch_deg, 0, body.yaw_deg % 360
            lat, lon = (round(degrees * 1e7) for degrees in state.gps or (0, 0))
            gps_time = round(state.time_s * 1000), 2400
            file.write(pack("ATT", time_us, *angles, 3))
            file.write(pack("GPS", time_us, 0, _get_fix_type(state), *gps_time, lat, lon, 1))
            file.write(pack("BARO", time_us, 0, state.height_m))
            if state.gps:
                heights_m = TAKEOFF_AMSL_M + state.height_m, state.height_m, state.height_m + 3
                file.write(pack("POS", time_us, lat, lon, *heights_m))
            if gimbal := state.gimbal:
                file.write(
                    pack("MNT", time_us, 0, gimbal.roll_deg, gimbal.pitch_deg, gimbal.yaw_deg)
                )
            file.write(pack("IMU", time_us, 0, 0, 0, 0, 0, 0, -9.8) * imu_count)


def _pack_ulog_message(message_type: str, payload: bytes) -> bytes:
    return struct.pack("<Hc", len(payload), message_type.encode()) + payload


def _pack_ulog_data(topic: str, time_us: int, *values: object) -> bytes:
    layout = "<HQ" + _ULOG_FORMATS[topic][0]
    return _pack_ulog_message(
        "D", struct.pack(layout, [*_ULOG_FORMATS].index(topic), time_us, *values)
    )


def write_ulog(path: Path, states: Iterable[LoggedState], imu_count: int = 1) -> None:
    """`imu_count` IMU records follow each state."""
    pack = _pack_ulog_data
    with path.open("wb") as file:
        file.write(ULog.HEADER_BYTES + struct.pack("<BQ", 1, _UPTIME_US))
        for topic, (_, fields) in _ULOG_FORMATS.items():
            file.write(_pack_ulog_message("F", f"{topic}:uint64_t timestamp;{fields}".encode()))
        for topic_id, topic in enumerate(_ULOG_FORMATS):
            file.write(_pack_ulog_message("A", struct.pack("<BH", 0, topic_id) + topic.encode()))
        file.write(pack("home_position", _UPTIME_US, _HOME_DOWN_M, TAKEOFF_AMSL_M))
        for state in states:
            time_us, body = _UPTIME_US + round(state.time_s * 1e6), state.body
            angles = body.yaw_deg, body.pitch_deg, body.roll_deg
            x, y, z, w = Rotation.from_euler("ZYX", angles, degrees=True).as_quat()
            position = state.gps or (0, 0)
            file.write(pack("vehicle_attitude", time_us, w, x, y, z))
            file.write(pack("vehicle_local_position", time_us, _HOME_DOWN_M - state.height_m, True))
            file.write(pack("vehicle_gps_position", time_us, *position, _get_fix_type(state)))
            file.write(pack("sensor_combined", time_us, 0, 0, 0, 0, 0, -9.8) * imu_count)
