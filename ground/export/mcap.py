"""An MCAP file of ROS 2 messages, all of standard types."""

import heapq
import math
import shutil
import tempfile
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from pilotage.ground.export.geojson import make_point_feature
from pilotage.ground.export.summary import FlightSummary, TrackSegment
from pilotage.ground.history.entries import Position
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.result import RADIUS_IN_SD

_TYPE_STORE = get_typestore(Stores.ROS2_JAZZY)
_TYPES: dict[str, Any] = {
    name.rpartition("/")[2]: kind
    for name, kind in _TYPE_STORE.types.items()
    if name.startswith(("builtin_interfaces/", "std_msgs/", "sensor_msgs/"))
}
_STATUS_FIX = _TYPES["NavSatStatus"](status=0, service=0)
_COVARIANCE_UNKNOWN, _COVARIANCE_DIAGONAL = 0, 2
_UNKNOWN_VARIANCE_M2 = 1e6

_Record = tuple[float, str, Any]  # Unix time, topic, message


def _make_fix(position: Position, unix_time_s: float) -> Any:
    """ROS takes the altitude above the ellipsoid, which is not known."""
    covariance = np.zeros(9)
    if position.radius_m is not None:
        covariance[0] = covariance[4] = (position.radius_m / RADIUS_IN_SD) ** 2
        covariance[8] = _UNKNOWN_VARIANCE_M2
    stamp = _TYPES["Time"](*divmod(_to_nanoseconds(unix_time_s), 10**9))
    return _TYPES["NavSatFix"](
        _TYPES["Header"](stamp, "camera"),
        _STATUS_FIX,
        position.lat,
        position.lon,
        math.nan,
        covariance,
        _COVARIANCE_UNKNOWN if position.radius_m is None else _COVARIANCE_DIAGONAL,
    )


def _to_nanoseconds(time_s: float) -> int:
    return round(time_s * 1e6) * 1000


def _list_track_records(summary: FlightSummary, segment: TrackSegment) -> Iterator[_Record]:
    namespace = "/pilotage/" + segment.positions[0].source.track_name.replace(" ", "_")
    for position in segment.positions:
        time_s = summary.to_unix_time(position.time_s)
        yield time_s, f"{namespace}/fix", _make_fix(position, time_s)
        if position.height_m is not None:
            yield time_s, f"{namespace}/height", _TYPES["Float64"](position.height_m)


def _list_text_records(summary: FlightSummary) -> Iterator[_Record]:
    for mark in summary.list_placemarks():
        if mark.kind != "event":
            feature = msgspec.json.encode(make_point_feature(summary, mark)).decode()
            yield (
                summary.to_unix_time(mark.time_s),
                f"/pilotage/{mark.kind}s",
                _TYPES["String"](feature),
            )
    for event in summary.events:
        time_s = summary.to_unix_time(event.change.time_s)
        yield time_s, "/pilotage/events", _TYPES["String"](event.name)


def write_mcap(summary: FlightSummary, path: Path) -> None:
    if (
        not 0
        <= summary.to_unix_time(summary.start_s)
        <= summary.to_unix_time(summary.end_s)
        < 2**31
    ):
        raise PilotageError("ROS 2 stamps run from 1970 to 2038: give another --start-time")
    records = heapq.merge(
        sorted(_list_text_records(summary), key=itemgetter(0)),
        *(_list_track_records(summary, segment) for segment in summary.segments),
        key=itemgetter(0),
    )
    with tempfile.TemporaryDirectory() as directory:
        bag, connections = Path(directory, "bag"), {}
        with Writer(bag, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
            for time_s, topic, message in records:
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=_TYPE_STORE)
                payload = _TYPE_STORE.serialize_cdr(message, kind)
                writer.write(connections[topic], _to_nanoseconds(time_s), payload)
        shutil.copyfile(next(bag.glob("*.mcap")), path)
