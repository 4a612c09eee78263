"""A ground station's `.tlog`, interpreted by the code that reads telemetry in flight."""

import logging
import math
import mmap
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.ground.flights.logs.flight_log import GPS_HOLD_S, FlightLog, make_attitude_track
from pilotage.ground.flights.track import Track
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import Mount, MountKind
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.mavlink.link import is_autopilot_heartbeat
from pilotage.onboard.mavlink.peripherals import GIMBAL_MESSAGE
from pilotage.onboard.mavlink.telemetry import Telemetry

log = logging.getLogger(__name__)

# A record is a big-endian Unix time in microseconds, then a packet.
_RECORD_HEADER = re.compile(rb"(\x00[\x00-\x0f].{6})(?:\xfe.{4}(.)|\xfd.{6}(...))", re.DOTALL)
_MAX_GARBAGE_BYTES = 1 << 20
_MESSAGE_NAMES = (
    *("HEARTBEAT", "ATTITUDE", "GLOBAL_POSITION_INT", "ALTITUDE", "HOME_POSITION"),
    *("GPS_RAW_INT", "GPS2_RAW", "PARAM_VALUE", "EKF_STATUS_REPORT", "ESTIMATOR_STATUS"),
    GIMBAL_MESSAGE,
)
_MESSAGE_IDS = {getattr(mavlink, f"MAVLINK_MSG_ID_{name}") for name in _MESSAGE_NAMES}
_MIN_SAMPLE_INTERVAL_S = 0.015
_MIN_FLIGHT_HEIGHT_M = 5.0
_COLUMN_COUNT = 13


def _get_packet_size(header: bytes) -> int:
    if header[0] == mavlink.PROTOCOL_MARKER_V1:
        return int(mavlink.HEADER_LEN_V1 + header[1] + 2)
    is_signed = header[2] & mavlink.MAVLINK_IFLAG_SIGNED
    signature_size = is_signed * mavlink.MAVLINK_SIGNATURE_BLOCK_LEN
    return int(mavlink.HEADER_LEN_V2 + header[1] + 2 + signature_size)


def _iterate_messages(path: Path) -> Iterator[tuple[float, Any]]:
    """Unix times and messages; None for one that replay does not use and so does not decode."""
    codec, position = mavlink.MAVLink(None), 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        while match := _RECORD_HEADER.search(content, position, position + _MAX_GARBAGE_BYTES):
            start, position = match.end(1), match.start() + 1
            end = start + _get_packet_size(content[start : start + 3])
            time_s = int.from_bytes(match[1], "big") / 1e6
            if int.from_bytes(match[2] or match[3], "little") in _MESSAGE_IDS:
                try:
                    message = codec.decode(bytearray(content[start:end]))
                except mavlink.MAVError:
                    continue
            elif content[end : end + 3] == match[1][:3]:  # the next timestamp confirms the length
                message = None
            else:
                continue
            position = end
            yield time_s, message


def _get_angles(attitude: Attitude) -> tuple[float, float, float]:
    return attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg


class _VehicleRecorder:
    """Samples one vehicle's telemetry once for each of its ATTITUDE messages."""

    def __init__(self, component_id: int, gimbal_kind: MountKind, gimbal_id: int | None) -> None:
        self._component_id = component_id
        self._body = Telemetry(Mount(pitch_deg=0))
        self.gimbal = Telemetry(Mount(kind=gimbal_kind, pitch_deg=0), gimbal_id)
        self._has_gimbal = False
        self._pending_s = -math.inf
        self._values = array("d")
        self.has_flown = False

    def receive(self, message: Any, time_s: float) -> None:
        if message.get_type() == GIMBAL_MESSAGE:
            self._has_gimbal = True
        elif message.get_srcComponent() != self._component_id:
            return
        self._body.receive(message, time_s)
        self.gimbal.receive(message, time_s)
        # The previous message's instant now lies between two reports, so needs no extrapolation.
        if message.get_type() == "ATTITUDE" and time_s > self._pending_s + _MIN_SAMPLE_INTERVAL_S:
            self._record_sample()
            self._pending_s = time_s

    def _record_sample(self) -> None:
        sample = self._body.get_sample(self._pending_s)
        if isinstance(sample, str):
            return
        gimbal = self.gimbal.get_sample(self._pending_s) if self._has_gimbal else ""
        self.has_flown |= self._body.is_armed and sample.height_m > _MIN_FLIGHT_HEIGHT_M
        self._values.extend(
            [
                sample.time_s,
                *_get_angles(sample.attitude),
                *([math.nan] * 3 if isinstance(gimbal, str) else _get_angles(gimbal.attitude)),
                sample.height_m,
                math.nan if sample.takeoff_amsl_m is None else sample.takeoff_amsl_m,
                *(sample.gps or [math.nan] * 2),
                *(sample.velocity_m_s or [math.nan] * 2),
            ]
        )

    def build_log(self, path: Path, start_time_utc_s: float) -> FlightLog:
        self._record_sample()
        rows = np.reshape(self._values, (-1, _COLUMN_COUNT))
        if not len(rows):
            raise PilotageError(f"{path} lacks ATTITUDE or GLOBAL_POSITION_INT from the autopilot")
        body, gimbal, heights, gps, velocities = np.hsplit(rows[:, 1:], [3, 6, 8, 10])
        return FlightLog(
            path,
            make_attitude_track(rows[:, 0], body),
            make_attitude_track(rows[:, 0], gimbal),
            Track.from_samples(rows[:, 0], heights),
            Track.from_samples(rows[:, 0], gps, hold_s=GPS_HOLD_S),
            Track.from_samples(rows[:, 0], velocities),
            start_time_utc_s,
        )


def _select_system(path: Path, vehicles: dict[int, _VehicleRecorder], system_id: int | None) -> int:
    if not vehicles:
        raise PilotageError(
            f"{path} is not a .tlog with an autopilot's heartbeat, an ArduPilot .bin or a PX4 .ulg"
        )
    if system_id is None:
        candidates = [key for key, vehicle in vehicles.items() if vehicle.has_flown] or [*vehicles]
    else:
        candidates = [key for key in vehicles if key == system_id]
    system_ids = ", ".join(map(str, sorted(vehicles)))
    if len(candidates) != 1:
        raise PilotageError(f"{path} holds the system ids {system_ids}: choose with --system-id")
    if len(vehicles) > 1 and system_id is None:
        log.warning(
            "%s holds the system ids %s: %d flew, and is used", path, system_ids, *candidates
        )
    return candidates[0]


def read_tlog(
    path: Path,
    system_id: int | None = None,
    gimbal_id: int | None = None,
    gimbal_kind: MountKind = "gimbal",
) -> FlightLog:
    """Times count from the first record."""
    vehicles: dict[int, _VehicleRecorder] = {}
    origin_s = None
    for time_s, message in _iterate_messages(path):
        origin_s = time_s if origin_s is None else origin_s
        if message is None:
            continue
        source_id = message.get_srcSystem()
        if source_id not in vehicles and is_autopilot_heartbeat(message):
            vehicles[source_id] = _VehicleRecorder(
                message.get_srcComponent(), gimbal_kind, gimbal_id
            )
        if source_id in vehicles:
            vehicles[source_id].receive(message, time_s - origin_s)
    vehicle = vehicles[_select_system(path, vehicles, system_id)]
    if vehicle.gimbal.warning:
        log.warning("%s holds several gimbals: the first is used; choose with --gimbal-id", path)
    return vehicle.build_log(path, origin_s or 0.0)
