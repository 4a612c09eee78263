"""Placemarks of a KML or KMZ file.

GDAL's LIBKML driver is not used: it reads a malformed coordinate as 0, and each folder is a layer
that costs a parse of the whole file.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from pilotage.ground.importers.buildings.feature import (
    Feature,
    check_feature_count,
    make_outline,
    normalize_attributes,
)
from pilotage.ground.importers.buildings.xml_stream import iterate_elements
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import MAX_FILE_MB, Row, check_file_size


def read_kml_features(path: Path, max_count: int) -> Iterator[Feature]:
    """Polygons and points; paths are left out."""
    number = 0
    try:
        for document in _read_documents(path):
            tags = islice(re.finditer(rb"Placemark>", document), 2 * max_count + 2)
            check_feature_count(path, number + sum(1 for _ in tags) // 2, max_count)
            for placemark in iterate_elements(io.BytesIO(document), ["Placemark"], MAX_FILE_MB):
                number += 1
                check_feature_count(path, number, max_count)
                if feature := _convert_placemark(placemark, path, number):
                    yield feature
    except (ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise PilotageError(f"{path} is not valid KML: {error}") from None


def _read_documents(path: Path) -> Iterator[bytes]:
    check_file_size(path)
    if path.suffix.lower() == ".kml":
        yield path.read_bytes()
        return
    with zipfile.ZipFile(path) as archive:
        entries = [
            entry
            for entry in archive.infolist()
            if entry.filename.lower().endswith(".kml") and not entry.filename.startswith("__MACOSX")
        ]
        if sum(entry.file_size for entry in entries) > MAX_FILE_MB * 1e6:
            raise PilotageError(f"{path} expands to over the limit of {MAX_FILE_MB} MB")
        yield from map(archive.read, entries)


def _convert_placemark(placemark: Element, path: Path, number: int) -> Feature | None:
    location = f"{path} placemark {number}"
    rings = placemark.findall(".//outerBoundaryIs//coordinates")
    elements = rings or placemark.findall(".//Point/coordinates")
    if not elements:
        return None
    parts = [_parse_coordinates(element, 3 if rings else 1, location) for element in elements]
    attributes = {
        field.get("name", ""): field.findtext("value", field.text or "")
        for field in (*placemark.iter("Data"), *placemark.iter("SimpleData"))
    }
    cells = normalize_attributes({"name": placemark.findtext("name", "")})
    row = Row(location, cells | normalize_attributes(attributes))
    return Feature(row, make_outline(parts, location), placemark.get("id") or f"placemark-{number}")


def _parse_coordinates(element: Element, min_count: int, location: str) -> Array:
    tuples = ",".join(map(str.strip, (element.text or "").split(","))).split()
    try:
        points = np.array([text.split(",")[:2] for text in tuples], float)
        if points.shape[1:] != (2,) or len(points) < min_count:
            raise ValueError
    except ValueError:
        raise PilotageError(
            f"{location}: expected {min_count} or more longitude,latitude pairs in degrees"
        ) from None
    return points
