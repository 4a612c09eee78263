"""One self-contained HTML page about a flight. It runs no script and loads nothing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely

from pilotage.ground.export.summary import FlightSummary
from pilotage.ground.export.templating import render_template
from pilotage.ground.export.thumbnails import crop_map, encode_data_url, make_building_thumbnails
from pilotage.ground.history.entries import (
    BuildingObservation,
    MarkedPoint,
    Position,
    PositionSource,
    Subject,
)
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.result import GpsState

_MAP_SIZE = np.array([1000, 680])  # in SVG units
_MAP_MARGIN, _MIN_MAP_SPAN_M = 1.05, 200.0
_MAX_IMAGERY_PX = 1800
_MAX_NUMBERED_BUILDINGS = 150
_MAX_EVENT_ROWS, _MAX_MARK_THUMBNAILS = 500, 100
_DISTANCE_TOLERANCE_M = 3.0  # removes the noise of a hover from the distance flown


@dataclass(frozen=True)
class _MapView:
    """Converts the site's metres to SVG units."""

    centre: Array
    units_per_m: float

    def to_units(self, points: Array) -> Array:
        units = (points - self.centre) * [self.units_per_m, -self.units_per_m] + _MAP_SIZE / 2
        return np.asarray(np.clip(units, -1e5, 1e5).round(1))

    def format_path(self, points: Array) -> str:
        return "M" + "L".join(f"{x:g} {y:g}" for x, y in self.to_units(points).tolist())

    def crop_imagery(self, imagery: Raster) -> dict[str, object] | None:
        half_m = _MAP_SIZE / 2 / self.units_per_m * [1, -1]
        corners = imagery.grid.to_cells(self.centre + np.array([-half_m, half_m]))
        (left, top), (right, bottom) = (
            np.maximum(corners + np.array([[-1], [2]]), 0).astype(int).tolist()
        )
        window = imagery.values[top:bottom, left:right]
        if not window.size:
            return None
        stride = math.ceil(max(window.shape) / _MAX_IMAGERY_PX)
        image = np.ascontiguousarray(window[::stride, ::stride])
        x, y = self.to_units(imagery.grid.to_world(np.array([left, top]) - 0.5))
        cell_units = stride * imagery.grid.step_m * self.units_per_m
        size = {"width": image.shape[1] * cell_units, "height": len(image) * cell_units}
        return {"href": encode_data_url(image), "x": x, "y": y} | size


def _to_local(
    summary: FlightSummary, items: Iterable[Position | BuildingObservation | MarkedPoint]
) -> Array:
    points = summary.site.frame.to_local(np.reshape([(i.lat, i.lon) for i in items], (-1, 2)))
    return np.asarray(np.nan_to_num(points, posinf=1e7, neginf=-1e7))


def _fit_view(points: Array) -> _MapView:
    points = points if len(points) else np.zeros((1, 2))
    low, high = points.min(axis=0), points.max(axis=0)
    span_m = np.maximum((high - low) * _MAP_MARGIN, _MIN_MAP_SPAN_M)
    return _MapView((low + high) / 2, float((_MAP_SIZE / span_m).min()))


def _simplify_line(points: Array, tolerance_m: float) -> shapely.LineString:
    line = shapely.LineString(np.vstack([points, points[-1]]))
    return shapely.simplify(line, tolerance_m, preserve_topology=False)


def _describe_map(summary: FlightSummary) -> dict[str, object]:
    tracks = [(s.positions[0].source, _to_local(summary, s.positions)) for s in summary.segments]
    buildings = _to_local(summary, summary.buildings.values())
    marks = _to_local(summary, summary.marks)
    trusted = [points for source, points in tracks if source != PositionSource.SUSPECT_GPS]
    covered = shapely.get_coordinates(summary.coverage)
    view = _fit_view(np.vstack([*trusted, buildings, marks, covered]))
    limit_m = _MAP_SIZE[0] / 5 / view.units_per_m
    power = 10 ** math.floor(math.log10(limit_m))
    scale_m = max(step * power for step in (1, 2, 5) if step * power <= limit_m)
    rings = shapely.get_rings(summary.coverage) if summary.coverage else []
    gps_faults = [
        event.position
        for event in summary.events
        if event.position and event.change.subject == Subject.GPS
        if event.change.state != GpsState.GOOD
    ]
    return {
        "size": _MAP_SIZE.tolist(),
        "imagery": summary.site.map and view.crop_imagery(summary.site.map),
        "coverage": "".join(view.format_path(shapely.get_coordinates(r)) + "Z" for r in rings),
        "tracks": [
            (
                source.track_name,
                view.format_path(
                    shapely.get_coordinates(_simplify_line(points, 0.3 / view.units_per_m))
                ),
            )
            for source, points in tracks
        ],
        "buildings": view.to_units(buildings).tolist(),
        "has_numbers": len(buildings) <= _MAX_NUMBERED_BUILDINGS,
        "marks": view.to_units(marks).tolist(),
        "gps_faults": view.to_units(_to_local(summary, gps_faults[:_MAX_EVENT_ROWS])).tolist(),
        "scale_m": scale_m,
        "scale_units": round(scale_m * view.units_per_m, 1),
    }


def _list_intervals(summary: FlightSummary, subject: Subject) -> list[tuple[str, float, float]]:
    """Each state of `subject`, with its start since the flight's and its duration."""
    changes = [event.change for event in summary.events if event.change.subject == subject]
    times_s = [*(change.time_s for change in changes), summary.end_s]
    return [
        (change.state, start_s - summary.start_s, end_s - start_s)
        for change, (start_s, end_s) in zip(changes, pairwise(times_s), strict=True)
    ]


def _measure_distance(summary: FlightSummary) -> float:
    """Along GPS while it was good, and along the visual fix otherwise."""
    gps = [s.positions for s in summary.segments if s.positions[0].source == PositionSource.GPS]
    starts_s = np.array([-np.inf, *(positions[0].time_s for positions in gps)])
    ends_s = np.array([-np.inf, *(positions[-1].time_s for positions in gps)])
    vision = _list_fixes(summary)
    times_s = np.array([position.time_s for position in vision])
    is_needed = times_s > ends_s[np.searchsorted(starts_s, times_s, "right") - 1]
    positions = [p for p, needed in zip(vision, is_needed, strict=True) if needed]
    positions = sorted(positions + [p for part in gps for p in part], key=lambda p: p.time_s)
    if not positions:
        return 0.0
    return float(_simplify_line(_to_local(summary, positions), _DISTANCE_TOLERANCE_M).length)


def _list_fixes(summary: FlightSummary) -> list[Position]:
    return [p for segment in summary.segments for p in segment.positions if p.radius_m is not None]


def _format_duration(duration_s: float) -> str:
    return str(timedelta(seconds=round(duration_s)))


def write_report(summary: FlightSummary, path: Path) -> None:
    timelines = {s.value: _list_intervals(summary, s) for s in (Subject.GPS, Subject.FIX)}
    radii_m = [position.radius_m or 0.0 for position in _list_fixes(summary)]
    mark_images = [
        crop_map(summary.site, LatLon(mark.lat, mark.lon), mark.radius_m)
        for mark in summary.marks[:_MAX_MARK_THUMBNAILS]
    ]
    render_template(
        "report.html",
        path,
        summary=summary,
        map=_describe_map(summary),
        timelines=timelines,
        duration_s=summary.end_s - summary.start_s,
        without_gps_s=sum(s for state, _, s in timelines["gps"] if state != GpsState.GOOD),
        distance_m=_measure_distance(summary),
        median_radius_m=float(np.median(radii_m)) if radii_m else None,
        events=summary.events[:_MAX_EVENT_ROWS],
        thumbnails=make_building_thumbnails(summary),
        mark_thumbnails={
            index: encode_data_url(image)
            for index, image in enumerate(mark_images)
            if image is not None
        },
        format_duration=_format_duration,
    )
