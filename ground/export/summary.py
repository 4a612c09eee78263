"""What every export format is written from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
import shapely

from pilotage.ground.history.entries import (
    Availability,
    BuildingObservation,
    Footprint,
    MarkedPoint,
    Position,
    PositionSource,
    StateChange,
    Subject,
)
from pilotage.ground.history.log import FlightLog
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Site
from pilotage.onboard.utils.utc import format_utc

_MIN_FOOTPRINT_SHIFT = 0.05  # of its size; a footprint that has moved less adds little area
_COVERAGE_TOLERANCE_M = 0.5
_SUBJECT_NAMES = {
    Subject.GPS: "GPS",
    Subject.FIX: "Visual fix",
    Subject.LINK: "Radio link",
    Subject.DAEMON: "Onboard results",
    Subject.AIDING: "Aiding",
}

Properties = dict[str, str | float | None]


@dataclass(frozen=True)
class TrackSegment:
    name: str
    positions: list[Position]


@dataclass(frozen=True)
class Event:
    change: StateChange
    position: Position | None  # the last one that could be trusted
    is_initial: bool  # the first state of its subject

    @property
    def name(self) -> str:
        if self.is_initial and self.change.state == Availability.LOST:
            return f"{_SUBJECT_NAMES[self.change.subject]} not yet available"
        return f"{_SUBJECT_NAMES[self.change.subject]} {self.change.state}"


@dataclass(frozen=True)
class Placemark:
    """A building, marked point or event."""

    kind: str
    name: str
    time_s: float
    lat: float
    lon: float
    properties: Properties


class FlightSummary:
    def __init__(self, log: FlightLog, site: Site) -> None:
        self.log, self.site = log, site
        self.segments: list[TrackSegment] = []
        self.events: list[Event] = []
        self.marks: list[MarkedPoint] = []
        self.buildings: dict[str, BuildingObservation] = {}
        """Each one's best observation, in the order in which they were first named."""
        self.first_named_s: dict[str, float] = {}
        self._footprints: list[Footprint] = []
        self._open_segments: dict[str, TrackSegment] = {}
        entries, trusted = sorted(log.entries, key=attrgetter("time_s")), None
        self.start_s: float = entries[0].time_s if entries else 0.0
        self.end_s: float = entries[-1].time_s if entries else 0.0
        subjects: set[Subject] = set()
        for entry in entries:
            if isinstance(entry, Position):
                self._add_position(entry)
                trusted = trusted if entry.source == PositionSource.SUSPECT_GPS else entry
            elif isinstance(entry, StateChange):
                self.events.append(Event(entry, trusted, entry.subject not in subjects))
                subjects.add(entry.subject)
            elif isinstance(entry, BuildingObservation):
                self.first_named_s.setdefault(entry.id, entry.time_s)
                best = self.buildings.get(entry.id, entry)
                self.buildings[entry.id] = entry if entry.score > best.score else best
            elif isinstance(entry, MarkedPoint):
                self.marks.append(entry)
            elif isinstance(entry, Footprint) and len(entry.corners) >= 3:
                self._footprints.append(entry)

    def _add_position(self, position: Position) -> None:
        name = position.source.track_name
        if position.starts_segment or name not in self._open_segments:
            self._open_segments[name] = TrackSegment(f"{name} track", [])
            self.segments.append(self._open_segments[name])
        self._open_segments[name].positions.append(position)

    def to_unix_time(self, time_s: float) -> float:
        """Without a known start time, `time_s` counts from 1970."""
        return time_s + (self.log.utc_offset_s or 0.0)

    def format_time(self, time_s: float) -> str:
        return format_utc(self.to_unix_time(time_s))

    def list_placemarks(self) -> Iterator[Placemark]:
        properties: Properties
        for building in self.buildings.values():
            properties = {
                "id": building.id,
                "score": round(building.score, 3),
                "radius_m": building.radius_m,
            }
            first_s = self.first_named_s[building.id]
            yield Placemark(
                "building", building.name, first_s, building.lat, building.lon, properties
            )
        for mark in self.marks:
            properties = {"id": mark.id, "radius_m": mark.radius_m}
            yield Placemark("mark", mark.name, mark.time_s, mark.lat, mark.lon, properties)
        for event in self.events:
            change, position = event.change, event.position
            if position and (change.subject == Subject.GPS or change.state == Availability.LOST):
                properties = {"reason": change.reason}
                point = position.lat, position.lon
                yield Placemark("event", event.name, change.time_s, *point, properties)

    @cached_property
    def coverage(self) -> list[shapely.Polygon]:
        """The union of the camera's footprints, in the site's metres."""
        kept: list[Array] = []
        for footprint in self._footprints:
            corners = self.site.frame.to_local(np.array(footprint.corners))
            is_duplicate = (
                kept
                and kept[-1].shape == corners.shape
                and np.abs(corners - kept[-1]).max()
                < _MIN_FOOTPRINT_SHIFT * np.ptp(corners, axis=0).min()
            )
            if not is_duplicate and np.isfinite(corners).all():
                kept.append(corners)
        union = shapely.union_all(shapely.buffer([shapely.Polygon(c) for c in kept], 0))
        parts = shapely.get_parts(shapely.simplify(union, _COVERAGE_TOLERANCE_M))
        return [shapely.geometry.polygon.orient(part) for part in parts if part.area]

    @property
    def covered_area_m2(self) -> float:
        return float(sum(polygon.area for polygon in self.coverage))

    def list_coverage_rings(self) -> list[list[list[tuple[float, float]]]]:
        """For each polygon, its exterior ring and then its holes, as longitude and latitude."""
        return [
            [
                [
                    (round(lon, 7), round(lat, 7))
                    for lat, lon in map(self.site.frame.to_lat_lon, ring)
                ]
                for ring in map(shapely.get_coordinates, shapely.get_rings(polygon))
            ]
            for polygon in self.coverage
        ]
