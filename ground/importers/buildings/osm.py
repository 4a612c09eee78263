"""Named buildings of an OpenStreetMap file.

osmium reads PBF. XML is read here, because osmium refuses the inline geometry of Overpass's
`out geom` and `out center`, and keeps objects that JOSM marks as deleted.
"""

import bz2
import gzip
import logging
import zlib
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import osmium
import shapely

from pilotage.ground.importers.buildings.feature import (
    Feature,
    check_feature_count,
    make_outline,
    normalize_attributes,
)
from pilotage.ground.importers.buildings.xml_stream import iterate_elements
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import Row, check_file_size, read_json

log = logging.getLogger(__name__)

OSM_SUFFIXES = (".osm", ".pbf", ".xml", ".bz2", ".gz")
MAX_OSM_FILE_MB = 1000
_OUTER_ROLES = ("outer", "")
_FIRST_INLINE_ID = 1 << 62


class _TaggedObject(NamedTuple):
    key: str  # "n", "w" or "r", and the id
    tags: Mapping[str, str]
    way_ids: list[int]
    lon_lat: tuple[float, float] | None  # of a node, or the centre that Overpass gives


class _Extract:
    """Named buildings with the ways and nodes that they may refer to, added in any order."""

    def __init__(self) -> None:
        self.buildings: dict[str, _TaggedObject] = {}
        self.ways: dict[int, Sequence[int]] = {}
        self._node_ids, self._node_lon_lat = array("q"), array("d")

    def add_node(self, node_id: int, lon: float, lat: float) -> None:
        self._node_ids.append(node_id)
        self._node_lon_lat.extend((lon, lat))

    def add_object(self, tagged: _TaggedObject) -> bool:
        tags = tagged.tags
        if tags.get("building", "no") == "no" or not any(key.startswith("name") for key in tags):
            return False
        self.buildings[tagged.key] = tagged
        return True

    def add_element(self, element: Mapping[str, Any]) -> None:
        """Add an element in the form of Overpass's JSON."""
        kind, element_id, way_ids = element["type"], int(element["id"]), []
        position = element.get("center", element)
        lon_lat = (float(position["lon"]), float(position["lat"])) if "lon" in position else None
        if kind == "node" and lon_lat:
            self.add_node(element_id, *lon_lat)
        elif kind == "way":
            way_ids = [element_id]
            self._add_way(element_id, element)
        for member in element.get("members", ()):
            if member["type"] == "way" and member.get("role", "") in _OUTER_ROLES:
                way_ids.append(int(member["ref"]))
                self._add_way(way_ids[-1], member)
        if tags := element.get("tags"):
            self.add_object(_TaggedObject(f"{kind[0]}{element_id}", tags, way_ids, lon_lat))

    def _add_way(self, way_id: int, way: Mapping[str, Any]) -> None:
        if points := way.get("geometry"):
            first_id = _FIRST_INLINE_ID + len(self._node_ids)
            self.ways[way_id] = range(first_id, first_id + len(points))
            for node_id, point in zip(self.ways[way_id], points, strict=True):
                self.add_node(node_id, float(point["lon"]), float(point["lat"]))
        elif way.get("nodes"):
            self.ways.setdefault(way_id, array("q", map(int, way["nodes"])))

    def assemble_parts(self) -> Iterator[tuple[_TaggedObject, list[Array]]]:
        """Each building's outer rings or point; none if the file lacks a way or a node of it."""
        order = np.argsort(self._node_ids)
        node_ids, lon_lat = np.array(self._node_ids)[order], np.reshape(self._node_lon_lat, (-1, 2))

        def resolve_way(way_id: int) -> Array | None:
            references = np.array(self.ways.get(way_id, ()))
            if len(references) < 2 or not len(node_ids):
                return None
            indices = np.searchsorted(node_ids, references) % len(node_ids)
            return lon_lat[order[indices]] if (node_ids[indices] == references).all() else None

        for building in self.buildings.values():
            lines = [line for line in map(resolve_way, building.way_ids) if line is not None]
            if lines and len(lines) == len(building.way_ids):
                yield building, _join_lines(lines)
            else:
                yield building, [np.array([building.lon_lat])] if building.lon_lat else []


def _join_lines(lines: list[Array]) -> list[Array]:
    if len(lines) > 1:
        merged = shapely.line_merge(shapely.MultiLineString(lines))
        lines = [shapely.get_coordinates(line) for line in shapely.get_parts(merged)]
    return lines if sum(map(len, lines)) >= 3 else []


def is_overpass_json(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000)
    return b'"elements"' in start and b'"FeatureCollection"' not in start


def read_osm_features(path: Path, max_count: int) -> Iterator[Feature]:
    check_file_size(path, MAX_OSM_FILE_MB)
    extract, suffix = _Extract(), path.suffix.lower()
    try:
        if suffix == ".pbf":
            _load_pbf(path, extract)
        else:
            for element in read_json(path)["elements"] if suffix == ".json" else _read_xml(path):
                extract.add_element(element)
                check_feature_count(path, len(extract.buildings), max_count)
    except KeyError as error:
        raise PilotageError(f"{path} is not valid OpenStreetMap: an object lacks {error}") from None
    except (
        *(ArithmeticError, AttributeError, EOFError, RuntimeError, TypeError, ValueError),
        *(osmium.InvalidLocationError, zlib.error),
    ) as error:
        raise PilotageError(f"{path} is not a whole OpenStreetMap file: {error}") from None
    incomplete = []
    for building, parts in extract.assemble_parts():
        location = f"{path} {building.key}"
        if parts:
            cells = normalize_attributes({key: str(text) for key, text in building.tags.items()})
            row = Row(location, cells | {"id": building.key})
            yield Feature(row, make_outline(parts, location), building.key)
        else:
            incomplete.append(building.key)
    if incomplete:
        log.warning(
            "%s lacks the outlines of %d named buildings, which are left out: %s",
            *(path, len(incomplete), ", ".join(incomplete[:5])),
        )


def _read_xml(path: Path) -> Iterator[dict[str, Any]]:
    def describe_way(way: Element) -> dict[str, Any]:
        nodes = [node.attrib for node in way.findall("nd")]
        if all("lat" in node for node in nodes):
            return {"geometry": nodes}
        return {"nodes": [node["ref"] for node in nodes]}

    openers: dict[str, Any] = {".bz2": bz2.open, ".gz": gzip.open}
    with openers.get(path.suffix.lower(), open)(path, "rb") as file:
        for xml in iterate_elements(file, ("node", "way", "relation"), MAX_OSM_FILE_MB):
            if xml.get("action") == "delete" or xml.get("visible") == "false":
                continue
            element: dict[str, Any] = {**xml.attrib, "type": xml.tag}
            if len(xml):
                element |= describe_way(xml)
                element["tags"] = {tag.attrib["k"]: tag.attrib["v"] for tag in xml.findall("tag")}
                element["members"] = [m.attrib | describe_way(m) for m in xml.findall("member")]
                if (centre := xml.find("center")) is not None:
                    element["center"] = centre.attrib
            yield element


def _load_pbf(path: Path, extract: _Extract) -> None:
    file = osmium.io.File(str(path.resolve()), "pbf")
    item: Any
    for item in osmium.FileProcessor(file).with_filter(osmium.filter.KeyFilter("building")):
        way_ids = [item.id] if item.is_way() else []
        if item.is_relation():
            way_ids = [m.ref for m in item.members if m.type == "w" and m.role in _OUTER_ROLES]
        lon_lat = (item.lon, item.lat) if item.is_node() else None
        tagged = _TaggedObject(f"{item.type_str()}{item.id}", dict(item.tags), way_ids, lon_lat)
        if extract.add_object(tagged) and item.is_way():
            extract.ways[item.id] = [node.ref for node in item.nodes]
    member_ids = {i for b in extract.buildings.values() for i in b.way_ids} - extract.ways.keys()
    for item in osmium.FileProcessor(file, osmium.osm.WAY) if member_ids else ():
        if item.id in member_ids:
            extract.ways[item.id] = [node.ref for node in item.nodes]

    node_ids = {node_id for way in extract.ways.values() for node_id in way}
    if min(node_ids, default=0) < 0:  # osmium's location index holds only positive ids
        for item in osmium.FileProcessor(file, osmium.osm.NODE):
            if item.id in node_ids:
                extract.add_node(item.id, item.lon, item.lat)
        return
    index = osmium.index.create_map("flex_mem")
    handler = osmium.NodeLocationsForWays(index)
    handler.ignore_errors()
    osmium.apply(osmium.io.Reader(file), handler)
    for node_id in node_ids:
        with suppress(KeyError):
            location = index.get(node_id)
            extract.add_node(node_id, location.lon, location.lat)
