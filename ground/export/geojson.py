"""GeoJSON. A track's times, heights and radii are lists with one value for each vertex."""

from pathlib import Path
from typing import Any

import msgspec

from pilotage.ground.export.summary import FlightSummary, Placemark, TrackSegment


def _make_feature(geometry_type: str, coordinates: Any, **properties: Any) -> dict[str, Any]:
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def make_point_feature(summary: FlightSummary, placemark: Placemark) -> dict[str, Any]:
    return _make_feature(
        "Point",
        [placemark.lon, placemark.lat],
        kind=placemark.kind,
        name=placemark.name,
        time=summary.format_time(placemark.time_s),
        time_s=placemark.time_s,
        **placemark.properties,
    )


def _make_track_feature(summary: FlightSummary, segment: TrackSegment) -> dict[str, Any]:
    positions = segment.positions * (2 if len(segment.positions) == 1 else 1)  # a line needs two
    columns: dict[str, list[Any]] = {
        "times": [summary.format_time(position.time_s) for position in positions],
        "times_s": [position.time_s for position in positions],
        "heights_m": [position.height_m for position in positions],
        "amsl_m": [position.amsl_m for position in positions],
        "radii_m": [position.radius_m for position in positions],
        "sources": [position.source for position in positions],
    }
    return _make_feature(
        "LineString",
        [(position.lon, position.lat) for position in positions],
        kind="track",
        name=segment.name,
        **{key: values for key, values in columns.items() if set(values) != {None}},
    )


def write_geojson(summary: FlightSummary, path: Path) -> None:
    features = [make_point_feature(summary, mark) for mark in summary.list_placemarks()]
    features += [_make_track_feature(summary, segment) for segment in summary.segments]
    if rings := summary.list_coverage_rings():
        area_m2 = round(summary.covered_area_m2)
        features.append(
            _make_feature(
                "MultiPolygon", rings, kind="coverage", name="area covered", area_m2=area_m2
            )
        )
    path.write_bytes(msgspec.json.encode({"type": "FeatureCollection", "features": features}))
