"""A results file, from a replay or a recording, as a flight log."""

import math
from bisect import bisect
from pathlib import Path
from typing import Annotated

import msgspec

from pilotage.ground.history import entries
from pilotage.ground.history.entries import (
    Availability,
    Latitude,
    Longitude,
    PositionSource,
    Seconds,
    Subject,
)
from pilotage.ground.history.json_lines import decode_lines
from pilotage.ground.history.log import BuildingPoints, FlightLog
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geolocation.camera_state import PoseSource, format_mark_name
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import GpsState

_FOOTPRINT_PERIOD_S = 0.95
_MAX_ROW_DISTANCE_S = 1.0


# These declare only the keys that a log needs; the decoder skips the others unparsed.
class _Point(msgspec.Struct, gc=False):
    lat: Latitude
    lon: Longitude


class _Fix(_Point):
    radius_m: float
    source: PositionSource


class _Tag(_Point):
    id: str
    name: str
    score: float
    box: entries.Box
    radius_m: float | None = None


class _Mark(_Point):
    number: int
    time_s: Seconds
    radius_m: float


class _Camera(_Point):
    height_m: float
    amsl_m: float | None
    roll_deg: float
    pitch_deg: float
    yaw_deg: float
    width: Annotated[int, msgspec.Meta(gt=0)]
    source: PoseSource
    footprint: list[tuple[Latitude, Longitude]]


class _Result(msgspec.Struct, gc=False):
    time_s: Seconds
    gps: GpsState
    fix: _Fix | None
    tags: list[_Tag]
    reason: str | None = None
    camera: _Camera | None = None
    marks: list[_Mark] = []


def find_row(flight: Flight | None, time_s: float, tolerance_s: float) -> int | None:
    """The index of the row of `flight` that is nearest to `time_s`, if within `tolerance_s`."""
    if flight is None:
        return None
    index = bisect(flight.rows, time_s, key=lambda row: row[1].time_s)
    distance_s, nearest = min(
        (abs(flight.rows[i][1].time_s - time_s), i)
        for i in range(max(index - 1, 0), min(index + 1, len(flight.rows)))
    )
    return nearest if distance_s <= tolerance_s else None


class ResultsReader:
    def __init__(self, path: Path, site: Site, flight: Flight | None, name: str) -> None:
        """`flight` adds the GPS track, and heights to results that lack `camera`."""
        self.path = path
        self.log = FlightLog(name, flight.start_time_utc_s if flight else None, flight)
        self.line_offsets: list[tuple[float, int]] = []
        """The time and the byte offset of each result."""
        self._points = BuildingPoints(site)
        self._footprint_s = -math.inf
        self._gps_row: int | None = None
        for offset, result in decode_lines(path, msgspec.json.Decoder(_Result), self.log.warnings):
            self.line_offsets.append((result.time_s, offset))
            self._add_states(result)
            self._add_positions(result)
            self._add_scene(result)
        if not self.line_offsets:
            raise PilotageError(
                f"{path} holds no result of `pilotage replay` or of a recording"
                + "".join(f"; {warning}" for warning in self.log.warnings)
            )
        self.line_offsets.sort()

    def _add_states(self, result: _Result) -> None:
        fix_state = Availability.AVAILABLE if result.fix else Availability.LOST
        reason = None if result.fix else result.reason
        self.log.add_entry(entries.StateChange(result.time_s, Subject.GPS, result.gps))
        self.log.add_entry(entries.StateChange(result.time_s, Subject.FIX, fix_state, reason))

    def _add_positions(self, result: _Result) -> None:
        camera, flight, time_s = result.camera, self.log.flight, result.time_s
        row = find_row(flight, time_s, _MAX_ROW_DISTANCE_S)
        sample = flight.rows[row][1] if flight and row is not None else None
        vertical = _get_height_and_heading(camera, sample)
        if fix := result.fix:
            self.log.add_entry(
                entries.Position(time_s, fix.source, fix.lat, fix.lon, fix.radius_m, *vertical)
            )
        gps: tuple[float, float] | None = None
        if sample:
            gps, self._gps_row = sample.gps if row != self._gps_row else None, row
        elif camera and camera.source == PoseSource.GPS:
            gps = camera.lat, camera.lon
        if gps and result.gps != GpsState.ABSENT:
            source = (
                PositionSource.GPS if result.gps == GpsState.GOOD else PositionSource.SUSPECT_GPS
            )
            self.log.add_entry(entries.Position(time_s, source, *gps, None, *vertical))

    def _add_scene(self, result: _Result) -> None:
        log, time_s = self.log, result.time_s
        if abs(time_s - self._footprint_s) >= _FOOTPRINT_PERIOD_S:
            self._footprint_s = time_s
            log.add_entry(
                entries.Footprint(time_s, result.camera.footprint if result.camera else [])
            )
        for tag in result.tags:
            if tag.score > log.best_scores.get(tag.id, -math.inf):
                point = self._points.correct_point(tag.id, tag.lat, tag.lon)
                box = self._normalize_box(tag, result.camera)
                log.add_entry(
                    entries.BuildingObservation(
                        time_s, tag.id, tag.name, *point, tag.score, tag.radius_m, box
                    )
                )
        for mark in result.marks:
            names = f"{mark.number}@{mark.time_s}", format_mark_name(mark.number)
            log.add_entry(
                entries.MarkedPoint(mark.time_s, *names, mark.lat, mark.lon, mark.radius_m)
            )

    def _normalize_box(self, tag: _Tag, camera: _Camera | None) -> entries.Box | None:
        """A recording's frames may be smaller than the calibration, which only `camera` states."""
        if camera:
            width = camera.width
        elif self.log.flight and self.log.flight.directory != self.path.parent:
            width = self.log.flight.camera.width
        else:
            return None
        x1, y1, x2, y2 = (round(edge / width, 4) for edge in tag.box)
        return x1, y1, x2, y2


def _get_height_and_heading(
    camera: _Camera | None, sample: TelemetrySample | None
) -> tuple[float | None, float | None, float | None]:
    """The heights above take-off and above sea level, and the heading."""
    if camera:
        heading_deg = Attitude(camera.roll_deg, camera.pitch_deg, camera.yaw_deg).heading_deg
        return camera.height_m, camera.amsl_m, round(heading_deg % 360, 1)
    if sample:
        amsl_m = None if sample.takeoff_amsl_m is None else round(sample.amsl_m, 2)
        return round(sample.height_m, 2), amsl_m, round(sample.attitude.heading_deg % 360, 1)
    return None, None, None
