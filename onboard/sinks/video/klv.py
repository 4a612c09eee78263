"""A camera pose as a MISB ST 0601 local set."""

import struct

from pilotage.onboard.geolocation.camera_state import CameraState

_KEY = bytes.fromhex("060E2B34020B01010E01030101000000")
_VERSION = 17
_CHECKSUM_ITEM_BYTES = 4
_CE90_PER_RADIUS_95 = 0.877
# Tag: byte count, lowest value, highest value. A range symmetric about zero is signed.
_SCALES = {
    5: (2, 0, 360),  # platform heading
    6: (2, -20, 20),  # platform pitch
    7: (2, -50, 50),  # platform roll
    13: (4, -90, 90),  # sensor latitude
    14: (4, -180, 180),  # sensor longitude
    15: (2, -900, 19_000),  # sensor altitude above sea level
    16: (2, 0, 180),  # horizontal field of view
    17: (2, 0, 180),  # vertical field of view
    18: (4, 0, 360),  # sensor relative azimuth
    19: (4, -180, 180),  # sensor relative elevation
    20: (4, 0, 360),  # sensor relative roll
    21: (4, 0, 5_000_000),  # slant range
    23: (4, -90, 90),  # frame centre latitude
    24: (4, -180, 180),  # frame centre longitude
    25: (2, -900, 19_000),  # frame centre elevation
    45: (2, 0, 4095),  # target error estimate, CE90
}


def _scale_value(tag: int, value: float) -> bytes:
    byte_count, low, high = _SCALES[tag]
    value = min(max(value, low), high)
    step_count = (1 << 8 * byte_count) - 1
    if low == -high:
        integer = round(value / high * (step_count // 2))
        return integer.to_bytes(byte_count, "big", signed=True)
    return round((value - low) / (high - low) * step_count).to_bytes(byte_count, "big")


def _list_pose_values(camera: CameraState) -> dict[int, float]:
    """The platform is stated as level and facing the top of the image; the sensor has the rest."""
    heading_deg = camera.attitude.heading_deg % 360
    values = {5: heading_deg, 6: 0, 7: 0, 13: camera.lat, 14: camera.lon}
    values |= {16: camera.hfov_deg, 17: camera.vfov_deg}
    values |= {18: (camera.yaw_deg - heading_deg) % 360, 19: camera.pitch_deg}
    values[20] = camera.roll_deg % 360
    if camera.amsl_m is not None:
        values[15] = camera.amsl_m
    if aim := camera.aim_point:
        values |= {21: aim.range_m, 23: aim.lat, 24: aim.lon}
        values[45] = aim.radius_m * _CE90_PER_RADIUS_95
        if camera.amsl_m is not None:
            values[25] = camera.amsl_m - camera.height_m + aim.height_m
    return values


def pack_local_set(camera: CameraState | None, utc_s: float) -> bytes:
    """Without `camera`, the packet holds no position."""
    items = {2: struct.pack(">Q", max(round(utc_s * 1e6), 0)), 10: b"Pilotage"}
    if camera:
        items |= {tag: _scale_value(tag, v) for tag, v in _list_pose_values(camera).items()}
    items[65] = bytes([_VERSION])
    body = b"".join(bytes([tag, len(items[tag])]) + items[tag] for tag in sorted(items))
    length = len(body) + _CHECKSUM_ITEM_BYTES
    packet = _KEY + bytes([length] if length < 128 else [0x81, length]) + body + b"\x01\x02"
    checksum = (sum(packet[::2]) << 8) + sum(packet[1::2])
    return packet + struct.pack(">H", checksum % 2**16)


def unpack_timestamp(packet: bytes) -> float | None:
    """The Unix time of a local set, whose first item it is; None for any other packet."""
    if not packet.startswith(_KEY) or len(packet) <= len(_KEY):
        return None
    length_byte = packet[len(_KEY)]
    item = packet[len(_KEY) + 1 + (length_byte - 128 if length_byte > 128 else 0) :][:10]
    is_timestamp = len(item) == 10 and item.startswith(b"\x02\x08")
    return int.from_bytes(item[2:], "big") / 1e6 if is_timestamp else None
