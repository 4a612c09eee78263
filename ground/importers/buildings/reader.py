"""Ids, names and heights of buildings, whichever format lists them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.buildings.feature import (
    MAX_BUILDING_COUNT,
    MAX_CROPPED_FEATURE_COUNT,
    Feature,
)
from pilotage.ground.importers.buildings.kml import read_kml_features
from pilotage.ground.importers.buildings.layers import LAYER_SUFFIXES, read_layer_features
from pilotage.ground.importers.buildings.osm import (
    OSM_SUFFIXES,
    is_overpass_json,
    read_osm_features,
)
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import LAT_LON_ALIASES, Row, normalize_heading, read_table

log = logging.getLogger(__name__)

_FOOT_M = 0.3048
_LEVEL_M = 3.2
_HEIGHT_UNITS_M = {
    "height": 1.0,
    "height_ft": _FOOT_M,
    "building_levels": _LEVEL_M,
    "num_floors": _LEVEL_M,
}
_HEIGHT_TEXT = re.compile(r"""(\d{1,4}(?:[.,]\d+)?) *(?:m|met(?:er|re)s?|(ft|feet|'[\d ]*"?))?""")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_OSM_ID_KEYS = ("osm_id", "osm_way_id")
# Bare numbers, OpenStreetMap ids and UUIDs mean nothing to an operator.
_MACHINE_ID = re.compile(r"((node|way|relation)/|[nwra])?-?\d+|[0-9a-f-]{32,36}")


@dataclass(frozen=True)
class BuildingRecord:
    """A building as its file gives it."""

    id: str
    name: str
    lat_lon: Array  # (n, 2) outline, not closed; one row for a point
    height_m: float | None


def read_buildings(
    path: Path, language: str | None = None, area: Area | None = None
) -> list[BuildingRecord]:
    """The buildings of a file that touch `area` and have a name, preferably in `language`."""
    if path.is_dir():
        return _read_drone_br_buildings(path)
    features = [
        feature._replace(row=_unnest_tags(feature.row))
        for feature in _read_features(
            path, MAX_CROPPED_FEATURE_COUNT if area else MAX_BUILDING_COUNT
        )
        if not area or area.contains_any(feature.lat_lon)
    ]
    features = _drop_other_osm_objects(features)
    if not features:
        raise PilotageError(f"{path} has no building{' in --area' if area else ''}")
    ids = _get_stated_ids(features)
    names = [_select_name(feature.row, language) for feature in features]
    # A layer without any name is labelled by its ids, such as house numbers, unless it is OSM's.
    has_numbers_as_names = not any(names) and not any(map(_is_osm_object, features))
    for index, stated_id in enumerate(ids):
        if stated_id and not names[index]:
            is_number = has_numbers_as_names and stated_id.isdecimal()
            names[index] = stated_id if is_number or not _MACHINE_ID.fullmatch(stated_id) else None
    if not any(names):
        raise PilotageError(
            f"{path}: no building has a `name` or an `id`; rename the field that holds it"
        )
    if unnamed_count := names.count(None):
        log.warning("%s: %d buildings without a name are left out", path, unnamed_count)
    records = _make_records(features, ids, names)
    if len(records) > MAX_BUILDING_COUNT:
        raise PilotageError(
            f"{path} is over the limit of {MAX_BUILDING_COUNT:,} buildings: give a smaller --area"
        )
    return records


def _read_features(path: Path, max_count: int) -> Iterator[Feature]:
    suffix = path.suffix.lower()
    if suffix in OSM_SUFFIXES or (suffix == ".json" and is_overpass_json(path)):
        return read_osm_features(path, max_count)
    if suffix in LAYER_SUFFIXES:
        return read_layer_features(path, max_count)
    if suffix in (".kml", ".kmz"):
        return read_kml_features(path, max_count)
    if suffix in (".csv", ".tsv", ".txt"):
        rows = read_table(path, ("name", "lat", "lon"), LAT_LON_ALIASES, max_row_count=max_count)
        return (
            Feature(
                row,
                np.array([[row.parse_number("lat", -90, 90), row.parse_number("lon", -180, 180)]]),
                "",
            )
            for row in rows
        )
    raise PilotageError(
        f"{path}: buildings must be .geojson, .csv, .kml, .kmz, .shp, .gpkg, .fgb, .osm or .osm.pbf"
    )


def _read_drone_br_buildings(directory: Path) -> list[BuildingRecord]:
    from pilotage.ground.evaluation.drone_br import is_drone_br, read_drone_br

    if not is_drone_br(directory):
        raise PilotageError(f"{directory} is a directory: name the file of buildings in it")
    return [
        BuildingRecord(name, name, np.array([position]), None)
        for name, position in read_drone_br(directory).buildings.items()
    ]


def _unnest_tags(row: Row) -> Row:
    """Lift the flattened `tags` of OpenStreetMap exports and the `names` of Overture."""
    nested = {
        re.sub("^tags_|(?<=^name)s_(primary|common)", "", key): value
        for key, value in row.cells.items()
        if key.startswith(("tags_", "names_"))
    }
    return Row(row.location, nested | row.cells, row.decimal_marks) if nested else row


def _is_osm_object(feature: Feature) -> bool:
    cells = feature.row.cells
    has_osm_id = cells.get("id", "").startswith(("node/", "way/", "relation/"))
    return has_osm_id or any(key in cells for key in _OSM_ID_KEYS)


def _drop_other_osm_objects(features: list[Feature]) -> list[Feature]:
    """An OpenStreetMap export with a `building` field also holds parks, lakes and districts."""
    if not any("building" in feature.row.cells for feature in features):
        return features
    return [
        feature
        for feature in features
        if feature.row.cells.get("building", "no") != "no" or not _is_osm_object(feature)
    ]


def _get_stated_ids(features: list[Feature]) -> list[str | None]:
    """Values of the `id` field, less the default that a GIS fills unedited cells with."""
    ids = [feature.row.cells.get("id") or None for feature in features]
    defaults = {
        value
        for value, count in Counter(filter(None, ids)).items()
        if count > 1
        and (value in ("0", "-1") or (count == len(ids) and (count > 2 or value.isdecimal())))
    }
    return [None if value in defaults else value for value in ids]


def _make_records(
    features: list[Feature], stated_ids: list[str | None], names: list[str | None]
) -> list[BuildingRecord]:
    records: dict[str, BuildingRecord] = {}
    reserved_ids, use_counts = set(stated_ids), Counter[str]()
    for (row, lat_lon, default_id), building_id, name in zip(
        features, stated_ids, names, strict=True
    ):
        if not name:
            continue
        base_id = building_id or next(filter(None, map(row.cells.get, _OSM_ID_KEYS)), None)
        base_id = base_id or default_id or name
        first = records.get(base_id)
        if first and first.name == name and np.array_equal(first.lat_lon, lat_lon):
            continue  # the same record twice, as where two exports overlap
        if building_id in records:
            raise PilotageError(f"{row.location}: the id {building_id!r} is used twice")
        while not building_id:
            use_counts[base_id] += 1
            candidate = f"{base_id}-{use_counts[base_id]}" if use_counts[base_id] > 1 else base_id
            building_id = None if candidate in records or candidate in reserved_ids else candidate
        records[building_id] = BuildingRecord(building_id, name, lat_lon, _parse_height_m(row))
    return list(records.values())


def _select_name(row: Row, language: str | None) -> str | None:
    preferred = (normalize_heading(f"name {language}", {}), "name") if language else ("name",)
    translated = (column for column in row.cells if re.fullmatch("name_[a-z]{2,3}", column))
    name = next(filter(None, map(row.cells.get, (*preferred, *translated))), None)
    return name and " ".join(_CONTROL_CHARACTER.sub(" ", name).split())


def _parse_height_m(row: Row) -> float | None:
    """`height_m` must be a number; OpenStreetMap's tags are free text, and ignored if not one."""
    text = row.cells.get("height_m", "").removesuffix("m")
    if height_m := Row(row.location, {"height_m": text}).parse_optional_number("height_m", 0, 1000):
        return height_m
    for key, unit_m in _HEIGHT_UNITS_M.items():
        if match := _HEIGHT_TEXT.fullmatch(row.cells.get(key, "")):
            height_m = float(match[1].replace(",", ".")) * (_FOOT_M if match[2] else unit_m)
            if 0 < height_m <= 1000:
                return height_m
    return None
