"""PX4's onboard `.ulg` log."""

import io
from pathlib import Path

import numpy as np
from pyulog import ULog
from scipy.spatial.transform import Rotation

from pilotage.ground.flights.logs.flight_log import (
    LEVEL_NORTH,
    FlightLog,
    decimate_records,
    make_attitude_track,
    make_gps_track,
    remove_gps_latency,
)
from pilotage.ground.flights.track import RotationTrack, Track
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError

_GPS_TOPICS = ("vehicle_gps_position", "sensor_gps")
_TOPICS = [
    "vehicle_attitude",
    "vehicle_local_position",
    "vehicle_global_position",
    "home_position",
    *_GPS_TOPICS,
]

_FIELD_NAMES = {
    *("timestamp", "q[0]", "q[1]", "q[2]", "q[3]"),
    *("z", "z_valid", "z_global", "ref_alt", "vx", "vy", "v_xy_valid", "alt", "valid_alt"),
    *("latitude_deg", "longitude_deg", "lat", "lon", "fix_type", "time_utc_usec"),
}

_MAX_REWIND_COUNT = 20

_Topic = dict[str, Array]


class _LoopGuardedFile(io.BufferedReader):
    """pyulog 1.3 rewinds from the end for ever if a log's definitions are corrupt."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._size, self._rewind_count = path.stat().st_size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._rewind_count += self.tell() >= self._size
        if self._rewind_count > _MAX_REWIND_COUNT:
            raise EOFError("its definitions are corrupt")
        return super().seek(offset, whence)


def _get_times_s(topic: _Topic, origin_us: int) -> Array:
    return np.asarray((topic["timestamp"].astype(float) - origin_us) / 1e6)


def _mask_invalid(topic: _Topic, field_name: str, flag_name: str) -> Array:
    values = topic.get(field_name, np.full(len(topic["timestamp"]), np.nan))
    return np.where(topic.get(flag_name, True), values.astype(float), np.nan)


def _make_body_track(attitude: _Topic, origin_us: int) -> RotationTrack:
    # PX4's forward, right and down are the optical z, x and y; its scalar comes first.
    quaternions = np.column_stack([attitude[f"q[{index}]"] for index in (2, 3, 1, 0)])
    track = RotationTrack.from_quaternions(_get_times_s(attitude, origin_us), quaternions)
    rotations = Rotation.from_matrix(LEVEL_NORTH) * Rotation.from_quat(track.values)
    return RotationTrack.from_quaternions(track.times_s, rotations.as_quat())


def _make_height_track(position: _Topic, home: _Topic | None, origin_us: int) -> Track:
    """Above home, or without one above the log's first position."""
    down_m = _mask_invalid(position, "z", "z_valid")
    home_down_m = np.resize(np.append(down_m[np.isfinite(down_m)][:1], np.nan)[:1], len(down_m))
    takeoff_amsl_m = _mask_invalid(position, "ref_alt", "z_global") - home_down_m
    if home and "z" in home:
        indices = np.searchsorted(home["timestamp"][1:], position["timestamp"], side="right")
        home_down_m = home["z"][indices]
        takeoff_amsl_m = _mask_invalid(home, "alt", "valid_alt")[indices]
    return Track.from_samples(
        _get_times_s(position, origin_us), home_down_m - down_m, takeoff_amsl_m
    )


def _make_gps_track(gps: _Topic | None, estimates: _Topic | None, origin_us: int) -> Track:
    if gps is None:
        return Track(np.empty(0), np.empty((0, 2)))
    if "latitude_deg" in gps:
        lats, lons = gps["latitude_deg"], gps["longitude_deg"]
    else:  # to PX4 1.14
        lats, lons = gps["lat"] / 1e7, gps["lon"] / 1e7
    track = make_gps_track(_get_times_s(gps, origin_us), lats, lons, gps["fix_type"])
    if estimates is None:
        return track
    times_s = _get_times_s(estimates, origin_us)
    return remove_gps_latency(
        track, Track.from_samples(times_s, estimates["lat"], estimates["lon"])
    )


def _convert_topics(path: Path, topics: dict[str, _Topic]) -> FlightLog:
    attitude, position = topics["vehicle_attitude"], topics["vehicle_local_position"]
    gps = next((topics[name] for name in _GPS_TOPICS if name in topics), None)
    origin_us, start_time_utc_s = int(attitude["timestamp"][0]), None
    if gps and (has_utc := gps.get("time_utc_usec", np.zeros(1)) > 0).any():
        start_times_s = gps["time_utc_usec"] / 1e6 - _get_times_s(gps, origin_us)
        start_time_utc_s = float(np.median(start_times_s[has_utc]))
    velocities = (_mask_invalid(position, name, "v_xy_valid") for name in ("vy", "vx"))
    return FlightLog(
        path,
        _make_body_track(attitude, origin_us),
        make_attitude_track(np.empty(0), np.empty((0, 3))),
        _make_height_track(position, topics.get("home_position"), origin_us),
        _make_gps_track(gps, topics.get("vehicle_global_position"), origin_us),
        Track.from_samples(_get_times_s(position, origin_us), *velocities),
        start_time_utc_s,
    )


def _read_topics(path: Path) -> dict[str, _Topic]:
    """Decimated copies of the fields in use, so that pyulog's buffers can be freed."""
    topics = {}
    with _LoopGuardedFile(path) as file:
        for dataset in reversed(ULog(file, _TOPICS).data_list):  # the first instance prevails
            times_us = dataset.data["timestamp"].astype(float)
            is_kept = decimate_records(times_us, dataset.name == "vehicle_attitude")
            names = _FIELD_NAMES & dataset.data.keys()
            topics[dataset.name] = {name: dataset.data[name][is_kept] for name in names}
    return topics


def read_ulog(path: Path) -> FlightLog:
    """Times count from the first `vehicle_attitude` record."""
    try:
        topics = _read_topics(path)
    except Exception as error:  # pyulog raises every kind, and its own, for a corrupt file
        raise PilotageError(f"{path} is not a readable ULog file: {error}") from None
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return _convert_topics(path, topics)
    except KeyError as error:
        raise PilotageError(f"{path} lacks {error.args[0]}: check SDLOG_PROFILE") from None
