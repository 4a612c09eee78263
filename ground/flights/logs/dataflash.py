"""ArduPilot's onboard `.bin` log.

pymavlink's reader indexes every record, which takes about the file's size in memory. This one
streams the file, and keeps only the records that replay uses.
"""

import logging
import re
import struct
from collections import defaultdict
from pathlib import Path

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.ground.flights.logs.flight_log import (
    FlightLog,
    decimate_records,
    make_attitude_track,
    make_gps_track,
    remove_gps_latency,
)
from pilotage.ground.flights.track import Track
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError

log = logging.getLogger(__name__)

FORMAT_RECORD_HEADER = b"\xa3\x95\x80"
_SYNC = re.compile(FORMAT_RECORD_HEADER[:2])
_FORMAT_TYPE = FORMAT_RECORD_HEADER[2]
_FORMAT_RECORD = struct.Struct("<3xBB4s16s64s")
_MAX_RECORD_BYTES = 255
_CHUNK_BYTES = 1 << 21
_GPS_EPOCH_UTC_S = 315_964_800 - 18  # leap seconds since 2017 included
_WEEK_S = 7 * 86_400
_MAX_HEIGHT_M = 9000

# Type code -> `struct` code. Importing pymavlink's table would set an environment variable.
_STRUCT_CODES = {code: code for code in "bBhHiIqQfd"} | dict(
    zip("MgcCeELnNZa", "b e h H i I i 4s 16s 64s 64s".split(), strict=True)
)
_SCALES = {"c": 0.01, "C": 0.01, "e": 0.01, "E": 0.01, "L": 1e-7}

# Record name -> the field that tells its instances apart, and the fields that are read.
_FIELDS = {
    "ATT": ("", ("Roll", "Pitch", "Yaw")),
    "POS": ("", ("RelHomeAlt", "Alt", "Lat", "Lng")),
    "BARO": ("I", ("Alt",)),
    "GPS": ("I", ("Status", "Lat", "Lng", "U", "GWk", "GMS")),
    "MNT": ("I", ("Roll", "Pitch", "YawE")),
    "XKF1": ("C", ("VE", "VN")),
    "XKF4": ("C", ("SS",)),
}

_Tables = dict[str, dict[int, Array]]
"""Record name -> instance -> rows of the time in seconds and then the fields of `_FIELDS`."""


class _RecordFormat:
    def __init__(self, name: str, type_codes: str, field_names: list[str]) -> None:
        self.name = name
        self.record_size = 3
        self._fields: dict[str, tuple[int, str, float]] = {}
        for type_code, field_name in zip(type_codes, field_names, strict=True):
            struct_code, scale = _STRUCT_CODES[type_code], _SCALES.get(type_code, 1)
            self._fields[field_name] = self.record_size, f"<{struct_code}", scale
            self.record_size += struct.calcsize(f"<{struct_code}")

    def decode_field(self, records: Array, field_name: str) -> Array:
        """From `records` (n, record_size) of bytes; NaN if this firmware lacks the field."""
        offset, code, scale = self._fields.get(field_name, (0, "s", 1))
        if code.endswith("s"):
            return np.full(len(records), np.nan)
        content = np.ascontiguousarray(records[:, offset : offset + struct.calcsize(code)])
        with np.errstate(invalid="ignore"):  # a corrupt record may hold a signalling NaN
            return np.asarray(content.view(code)[:, 0].astype(float) * scale)


class _Scanner:
    def __init__(self) -> None:
        self._sizes = [0] * 256
        self._sizes[_FORMAT_TYPE] = _FORMAT_RECORD.size
        self._formats: dict[int, _RecordFormat] = {}
        self.row_blocks: dict[tuple[str, int], list[Array]] = defaultdict(list)

    def scan(self, content: bytes, end: int) -> int:
        """Read the records that start before `end`, and return the offset of the next."""
        sizes, offsets, position = self._sizes, [], 0
        while position < end:
            record_type = content[position + 2]
            size = sizes[record_type]
            # Records have no checksum: one counts if the next starts where it ends.
            if size and content[position + size] == 0xA3 == content[position]:
                if record_type == _FORMAT_TYPE:
                    self._define_format(content, position)
                elif record_type in self._formats:
                    offsets.append(position)
                position += size
            else:
                match = _SYNC.search(content, position + 1)
                position = min(match.start(), end) if match else end
        self._decode_records(np.frombuffer(content, np.uint8), np.array(offsets, int))
        return position

    def _define_format(self, content: bytes, position: int) -> None:
        record_type, size, *texts = _FORMAT_RECORD.unpack_from(content, position)
        name, type_codes, field_names = (t.partition(b"\0")[0].decode("latin-1") for t in texts)
        if self._sizes[record_type] or size < 3:
            return
        self._sizes[record_type] = size
        names = field_names.split(",")
        is_valid = set(type_codes) <= _STRUCT_CODES.keys() and len(names) == len(type_codes)
        if name in _FIELDS and is_valid:
            record_format = _RecordFormat(name, type_codes, names)
            if record_format.record_size == size:
                self._formats[record_type] = record_format

    def _decode_records(self, content: Array, offsets: Array) -> None:
        record_types = content[offsets + 2]
        for record_type, record_format in self._formats.items():
            windows = np.lib.stride_tricks.sliding_window_view(content, record_format.record_size)
            records = windows[offsets[record_types == record_type]]
            instance_field, field_names = _FIELDS[record_format.name]
            instances = np.nan_to_num(record_format.decode_field(records, instance_field))
            for instance in np.unique(instances):
                selected = records[instances == instance]
                times_us = record_format.decode_field(selected, "TimeUS")
                is_due = decimate_records(times_us, record_format.name in ("ATT", "MNT"))
                columns = [record_format.decode_field(selected[is_due], n) for n in field_names]
                rows = np.column_stack([times_us[is_due] / 1e6, *columns])
                self.row_blocks[record_format.name, int(instance)].append(rows)


def _read_tables(path: Path) -> _Tables:
    scanner, remainder = _Scanner(), b""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            content = remainder + chunk
            if len(content) > 2 * _MAX_RECORD_BYTES:
                content = content[scanner.scan(content, len(content) - _MAX_RECORD_BYTES - 1) :]
            remainder = content
    # The terminator admits a last record that is whole, and no truncated one.
    scanner.scan(remainder + b"\xa3" + bytes(2 * _MAX_RECORD_BYTES), len(remainder))
    tables: _Tables = {name: {} for name in _FIELDS}
    for name, instance in sorted(scanner.row_blocks):
        rows = np.concatenate(scanner.row_blocks.pop((name, instance)))
        tables[name][instance] = rows[np.isfinite(rows[:, 0])]
    return tables


def _get_columns(tables: _Tables, name: str, instance: int | None = None) -> Array:
    """The columns of one instance, by default the first; empty if there is none."""
    rows = tables[name].get(min(tables[name], default=0) if instance is None else instance)
    return np.empty((len(_FIELDS[name][1]) + 1, 0)) if rows is None else rows.T


def _get_gps_columns(tables: _Tables) -> Array:
    """Those of the receiver that the autopilot used at each instant."""
    rows = np.concatenate([_get_columns(tables, "GPS", 255).T, *tables["GPS"].values()])
    rows = rows[rows[:, 4] == 1]
    return rows[np.argsort(rows[:, 0])].T if len(rows) else _get_columns(tables, "GPS")


def _make_height_track(tables: _Tables, gps: Track) -> Track:
    """POS stops while the EKF has no position, and the barometer then takes its place."""
    times_s, heights_m, amsl_m, *_ = _get_columns(tables, "POS")
    is_valid = np.abs(heights_m) < _MAX_HEIGHT_M
    times_s, heights_m, amsl_m = times_s[is_valid], heights_m[is_valid], amsl_m[is_valid]
    has_amsl = np.isfinite(gps.interpolate(times_s)[:, 0]) & (np.abs(amsl_m) < _MAX_HEIGHT_M)
    takeoff = Track.from_samples(times_s[has_amsl], (amsl_m - heights_m)[has_amsl])
    baro_times_s, baro_heights_m = _get_columns(tables, "BARO")
    is_in_gap = np.isnan(Track.from_samples(times_s, heights_m).interpolate(baro_times_s)[:, 0])
    is_in_gap &= np.abs(baro_heights_m) < _MAX_HEIGHT_M
    times_s = np.append(times_s, baro_times_s[is_in_gap])
    heights_m = np.append(heights_m, baro_heights_m[is_in_gap])
    takeoff_amsl_m = np.full(len(times_s), np.nan)
    if len(takeoff):
        takeoff_amsl_m = np.interp(times_s, takeoff.times_s, takeoff.values[:, 0])
    order = np.argsort(times_s)
    return Track.from_samples(times_s[order], heights_m[order], takeoff_amsl_m[order])


def _make_velocity_track(tables: _Tables) -> Track:
    times_s, *velocities = _get_columns(tables, "XKF1")
    status_times_s, flags = _get_columns(tables, "XKF4")
    has_velocity = np.nan_to_num(flags).astype(int) & mavlink.EKF_VELOCITY_HORIZ > 0
    is_valid = Track.from_samples(status_times_s, has_velocity).interpolate(times_s) == 1
    return Track.from_samples(times_s, np.where(is_valid, np.column_stack(velocities), np.nan))


def read_dataflash_log(path: Path, gimbal_id: int | None = None) -> FlightLog:
    """Times count from the first ATT record. `gimbal_id` 1 is MNT instance 0."""
    tables = _read_tables(path)
    times_s, *angles = _get_columns(tables, "ATT")
    if not len(times_s):
        raise PilotageError(f"{path} holds no ATT records: enable attitude in LOG_BITMASK")
    origin_s = times_s[0]
    for instances in tables.values():
        for rows in instances.values():
            rows[:, 0] -= origin_s
    if len(tables["MNT"]) > 1 and gimbal_id is None:
        log.warning("%s holds several gimbals: the first is used; choose with --gimbal-id", path)
    gimbal_times_s, *gimbal_angles = _get_columns(tables, "MNT", gimbal_id and gimbal_id - 1)
    gps_times_s, statuses, lats, lons, _, weeks, week_ms = _get_gps_columns(tables)
    estimate_times_s, _, _, *estimates = _get_columns(tables, "POS")
    gps = remove_gps_latency(
        make_gps_track(gps_times_s, lats, lons, statuses),
        Track.from_samples(estimate_times_s, *estimates),
    )
    start_times_s = (_GPS_EPOCH_UTC_S + weeks * _WEEK_S + week_ms / 1000 - gps_times_s)[weeks > 0]
    return FlightLog(
        path,
        make_attitude_track(times_s, np.column_stack(angles)),
        make_attitude_track(gimbal_times_s, np.column_stack(gimbal_angles)),
        _make_height_track(tables, gps),
        gps,
        _make_velocity_track(tables),
        float(np.median(start_times_s)) if len(start_times_s) else None,
    )
