"""A flight's history as a list of entries that only grows."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from pilotage.ground.history.entries import (
    Availability,
    BuildingObservation,
    Entry,
    MarkedPoint,
    Position,
    StateChange,
    Subject,
)
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.outlines import find_interior_point

_MAX_TRACK_GAP_S = 30.0


@dataclass
class FlightLog:
    name: str
    utc_offset_s: float | None = None  # Unix time at time_s = 0, if known
    flight: Flight | None = None  # has the frames
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # about what could not be read
    states: dict[Subject, str] = field(default_factory=dict)
    best_scores: dict[str, float] = field(default_factory=dict)
    mark_ids: set[str] = field(default_factory=set)
    _open_tracks: dict[str, float] = field(default_factory=dict)  # the time of each one's end

    def add_entry(self, entry: Entry) -> None:
        """Append `entry`, unless it repeats what the log holds."""
        if isinstance(entry, Position):
            track = entry.source.track_name
            if entry.time_s - self._open_tracks.get(track, -math.inf) > _MAX_TRACK_GAP_S:
                entry = replace(entry, starts_segment=True)
            self._open_tracks[track] = entry.time_s
        elif isinstance(entry, StateChange):
            if self.states.get(entry.subject) == entry.state:
                return
            self.states[entry.subject] = entry.state
            self._close_tracks(entry)
        elif isinstance(entry, BuildingObservation):
            if entry.score <= self.best_scores.get(entry.id, -math.inf):
                return
            self.best_scores[entry.id] = entry.score
        elif isinstance(entry, MarkedPoint):
            if entry.id in self.mark_ids:
                return
            self.mark_ids.add(entry.id)
        self.entries.append(entry)

    def _close_tracks(self, change: StateChange) -> None:
        is_lost = change.state == Availability.LOST
        for track in list(self._open_tracks):
            own_subjects = (Subject.FIX, Subject.DAEMON) if track == "vision" else ()
            is_gps_change = change.subject == Subject.GPS and track != "vision"
            if is_gps_change or (is_lost and change.subject in (Subject.LINK, *own_subjects)):
                del self._open_tracks[track]


class BuildingPoints:
    """Moves a reported point, the centre of a bounding box, to inside its building's outline."""

    def __init__(self, site: Site) -> None:
        self._frame = site.frame
        self._outlines = {building.id: building.outline for building in site.buildings}
        self._points: dict[str, tuple[float, float]] = {}

    def correct_point(self, building_id: str, lat: float, lon: float) -> tuple[float, float]:
        """The reported point is kept if the site has no such building there."""
        if building_id not in self._points:
            self._points[building_id] = lat, lon
            if (outline := self._outlines.get(building_id)) is not None:
                east, north = self._frame.to_local(LatLon(lat, lon))
                (west_m, south_m), (east_m, north_m) = outline.min(axis=0), outline.max(axis=0)
                if west_m < east < east_m and south_m < north < north_m:
                    lat, lon = self._frame.to_lat_lon(find_interior_point(outline))
                    self._points[building_id] = round(lat, 7), round(lon, 7)
        return self._points[building_id]
