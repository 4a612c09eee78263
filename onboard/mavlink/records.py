"""The records carried in TUNNEL messages. docs/mavlink.md gives their layout."""

import hashlib
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.geolocation.camera_state import CameraState, Mark
from pilotage.onboard.geometry.pose import wrap_deg
from pilotage.onboard.result import GpsState, Result, Tag

PAYLOAD_TYPE = 47_100
PAYLOAD_BYTES = 128
_VERSION = 1
_HEADER = struct.Struct("<BBI")  # version, kind, capture time
_TAG = struct.Struct("<iiB4HB")
_STATUS = struct.Struct("<BBHBB")
_MARK = struct.Struct("<HiiH")
_VIEW = struct.Struct("<iiiH")
_CORNER = struct.Struct("<hh")
_FIX_SOURCES = (None, "map", "odometry")
_MAX_ID_BYTES, _DIGEST_DIGITS = 48, 16
_DIGEST_SUFFIX = re.compile(rb"~[0-9a-f]{%d}\Z" % _DIGEST_DIGITS)
_UNITS_PER_DEG, _CORNER_UNITS_PER_DEG = 1e7, 1e5


class _Kind(IntEnum):
    TAG = 1
    STATUS = 2
    MARK = 3
    VIEW = 4


@dataclass(frozen=True)
class TagRecord:
    time_ms: int
    id: str  # as `shorten_id` gives it
    name: str
    lat: float
    lon: float
    score: float
    box: tuple[int, ...]


@dataclass(frozen=True)
class StatusRecord:
    time_ms: int
    gps: GpsState
    source: str | None
    radius_m: float
    building_count: int
    aiding: AidingState


@dataclass(frozen=True)
class MarkRecord:
    time_ms: int
    number: int
    lat: float
    lon: float
    radius_m: float


@dataclass(frozen=True)
class ViewRecord:
    time_ms: int
    lat: float
    lon: float
    height_m: float  # above take-off
    heading_deg: float
    footprint: tuple[tuple[float, float], ...]


Record = TagRecord | StatusRecord | MarkRecord | ViewRecord


def truncate_utf8(text: str, max_bytes: int) -> bytes:
    """At most `max_bytes` bytes, never ending inside a character."""
    return text.encode(errors="replace")[:max_bytes].decode(errors="ignore").encode()


def shorten_id(building_id: str) -> str:
    """The id itself if it fits a record, else a prefix and a digest of the whole id."""
    encoded = building_id.encode(errors="surrogatepass")
    is_whole = truncate_utf8(building_id, _MAX_ID_BYTES) == encoded
    if is_whole and not _DIGEST_SUFFIX.search(encoded):
        return building_id
    prefix = truncate_utf8(building_id, _MAX_ID_BYTES - _DIGEST_DIGITS - 1).decode()
    return f"{prefix}~{hashlib.sha256(encoded).hexdigest()[:_DIGEST_DIGITS]}"


def _pack_header(kind: _Kind, time_s: float) -> bytes:
    return _HEADER.pack(_VERSION, kind, round(time_s * 1000) % 2**32)


def _to_units(position: Tag | Mark | CameraState) -> tuple[int, int]:
    return round(position.lat * _UNITS_PER_DEG), round(position.lon * _UNITS_PER_DEG)


def _to_degrees(lat: int, lon: int) -> tuple[float, float]:
    if abs(lat) > 90 * _UNITS_PER_DEG or abs(lon) > 180 * _UNITS_PER_DEG:
        raise ValueError("the position is out of range")
    return lat / _UNITS_PER_DEG, lon / _UNITS_PER_DEG


def _saturate(value: float, low: int = 0, high: int = 2**16 - 1) -> int:
    return round(min(max(value, low), high))


def pack_tag(tag: Tag, time_s: float) -> bytes:
    short_id = shorten_id(tag.id).encode()
    score, box = _saturate(tag.score * 255, high=255), map(_saturate, tag.box)
    head = _pack_header(_Kind.TAG, time_s) + _TAG.pack(*_to_units(tag), score, *box, len(short_id))
    return head + short_id + truncate_utf8(tag.name, PAYLOAD_BYTES - len(head) - len(short_id))


def pack_status(result: Result, aiding: AidingState) -> bytes:
    fix = result.fix
    return _pack_header(_Kind.STATUS, result.time_s) + _STATUS.pack(
        list(GpsState).index(result.gps),
        _FIX_SOURCES.index(fix.source if fix else None),
        _saturate(fix.radius_m * 10) if fix else 0,
        min(len(result.tags), 255),
        list(AidingState).index(aiding),
    )


def pack_mark(mark: Mark) -> bytes:
    return _pack_header(_Kind.MARK, mark.time_s) + _MARK.pack(
        mark.number % 2**16, *_to_units(mark), _saturate(mark.radius_m * 10)
    )


def pack_view(camera: CameraState, time_s: float) -> bytes:
    heading_cdeg = round(camera.attitude.heading_deg * 100) % 36_000
    body = _VIEW.pack(*_to_units(camera), round(camera.height_m * 10), heading_cdeg)
    corners = b"".join(
        _CORNER.pack(
            *(
                _saturate(offset_deg * _CORNER_UNITS_PER_DEG, -(2**15), 2**15 - 1)
                for offset_deg in (lat - camera.lat, wrap_deg(lon - camera.lon))
            )
        )
        for lat, lon in camera.footprint
    )
    return _pack_header(_Kind.VIEW, time_s) + body + corners


def _unpack_tag(time_ms: int, body: bytes) -> TagRecord:
    lat, lon, score, *box, id_bytes = _TAG.unpack_from(body)
    text = body[_TAG.size :]
    if id_bytes > len(text):
        raise ValueError("the id is truncated")
    short_id, name = text[:id_bytes].decode(), text[id_bytes:].decode()
    return TagRecord(time_ms, short_id, name, *_to_degrees(lat, lon), score / 255, tuple(box))


def _unpack_status(time_ms: int, body: bytes) -> StatusRecord:
    gps, source, radius_dm, building_count, aiding = _STATUS.unpack_from(body)
    return StatusRecord(
        time_ms,
        list(GpsState)[gps],
        _FIX_SOURCES[source],
        radius_dm / 10,
        building_count,
        list(AidingState)[aiding],
    )


def _unpack_mark(time_ms: int, body: bytes) -> MarkRecord:
    number, lat, lon, radius_dm = _MARK.unpack_from(body)
    return MarkRecord(time_ms, number, *_to_degrees(lat, lon), radius_dm / 10)


def _unpack_view(time_ms: int, body: bytes) -> ViewRecord:
    lat_units, lon_units, height_dm, heading_cdeg = _VIEW.unpack_from(body)
    lat, lon = _to_degrees(lat_units, lon_units)
    footprint = tuple(
        (
            round(min(max(lat + north / _CORNER_UNITS_PER_DEG, -90), 90), 6),
            round(wrap_deg(lon + east / _CORNER_UNITS_PER_DEG), 6),
        )
        for north, east in _CORNER.iter_unpack(body[_VIEW.size :])
    )
    if 0 < len(footprint) < 3:
        raise ValueError("the footprint is not a polygon")
    return ViewRecord(time_ms, lat, lon, height_dm / 10, heading_cdeg / 100 % 360, footprint)


_UNPACKERS: dict[_Kind, Callable[[int, bytes], Record]] = {
    _Kind.TAG: _unpack_tag,
    _Kind.STATUS: _unpack_status,
    _Kind.MARK: _unpack_mark,
    _Kind.VIEW: _unpack_view,
}


def unpack_record(payload: bytes) -> Record | None:
    """None for another version, an unknown kind or a damaged record."""
    try:
        version, kind, time_ms = _HEADER.unpack_from(payload)
        if version != _VERSION:
            return None
        return _UNPACKERS[_Kind(kind)](time_ms, payload[_HEADER.size :])
    except (struct.error, ValueError, IndexError):
        return None


def make_tunnel_message(payload: bytes) -> Any:
    padded = payload.ljust(PAYLOAD_BYTES, b"\0")
    return mavlink.MAVLink_tunnel_message(0, 0, PAYLOAD_TYPE, len(payload), padded)


def unpack_message(message: Any) -> Record | None:
    """The record in a MAVLink `message`, if it holds one."""
    if message.get_type() != "TUNNEL" or message.payload_type != PAYLOAD_TYPE:
        return None
    return unpack_record(bytes(message.payload[: message.payload_length]))
