"""GIS vector layers, read by GDAL: GeoJSON, Shapefile, GeoPackage and FlatGeobuf."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import Transformer
from pyproj.exceptions import ProjError

from pilotage.ground.importers.buildings.feature import (
    Feature,
    check_feature_count,
    make_outline,
    normalize_attributes,
)
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import Row, check_file_size, count_matches

log = logging.getLogger(__name__)

GEOJSON_SUFFIXES = (".geojson", ".json")
_GEOJSON_SEQUENCE_SUFFIXES = (".geojsonl", ".geojsons", ".geojsonseq")
LAYER_SUFFIXES = (*GEOJSON_SUFFIXES, *_GEOJSON_SEQUENCE_SUFFIXES, ".shp", ".zip", ".gpkg", ".fgb")
_GEOJSON_OPTIONS = {"FLATTEN_NESTED_ATTRIBUTES": "YES", "DATE_AS_STRING": "YES"}
_FEATURE_SIZE_OPTION, _MAX_FEATURE_MEMORY_MB = "OGR_GEOJSON_MAX_OBJ_SIZE", 30
_HSTORE_PAIR = re.compile(r'"((?:[^"\\]|\\.)*)"=>"((?:[^"\\]|\\.)*)",?')


def read_layer_features(path: Path, max_count: int) -> Iterator[Feature]:
    """Polygons and points of the file's only layer, or of the first one named for buildings."""
    check_file_size(path)
    if path.suffix.lower() in (*GEOJSON_SUFFIXES, *_GEOJSON_SEQUENCE_SUFFIXES):
        check_feature_count(path, count_matches(path, rb'"Feature"', max_count + 1), max_count)
    try:
        with warnings.catch_warnings(), _limit_feature_size():
            # GDAL warns of what it repairs; what it drops is counted below.
            warnings.simplefilter("ignore", RuntimeWarning)
            crs, geometries, columns = _read_layer(path, max_count)
        yield from _convert_layer(path, crs, geometries, columns)
    except UnicodeDecodeError:
        raise PilotageError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (DataSourceError, DataLayerError, ProjError) as error:
        cause = str(error).partition("; It might help")[0]
        if "not recognized" in cause:
            cause = "it is incomplete, or another kind of file"
        elif _FEATURE_SIZE_OPTION in cause:
            cause = f"one feature takes over the limit of {_MAX_FEATURE_MEMORY_MB} MB of memory"
        raise PilotageError(f"{path} is not a valid {path.suffix} file: {cause}") from None


@contextmanager
def _limit_feature_size() -> Iterator[None]:
    previous = pyogrio.get_gdal_config_option(_FEATURE_SIZE_OPTION)
    pyogrio.set_gdal_config_options({_FEATURE_SIZE_OPTION: _MAX_FEATURE_MEMORY_MB})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({_FEATURE_SIZE_OPTION: previous})


def _select_layer(path: Path) -> str | None:
    if path.suffix.lower() not in (".gpkg", ".zip"):
        return None
    names = [str(name) for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    if len(names) == 1:
        return names[0]
    if selected := [name for name in names if re.search("building|multipolygons", name.lower())]:
        return selected[0]
    raise PilotageError(f"{path} has the layers {names}: export the one with buildings alone")


def _read_layer(path: Path, max_count: int) -> tuple[str | None, Array, dict[str, Array]]:
    """The CRS, the geometries and the attribute columns by name."""
    is_geojson = path.suffix.lower() in GEOJSON_SUFFIXES
    metadata, fids, wkb, values = pyogrio.raw.read(
        path.resolve(),
        layer=_select_layer(path),
        force_2d=True,
        return_fids=True,
        max_features=max_count + 1,
        **(_GEOJSON_OPTIONS if is_geojson else {}),
    )
    if wkb is None:
        raise PilotageError(f"{path} has no geometry")
    check_feature_count(path, len(wkb), max_count)
    columns = dict(zip(metadata["fields"], values, strict=True))
    # GDAL skips a feature whose `type` is missing or misspelt, without a warning.
    is_countable = is_geojson and not any("geometry" in name for name in columns)
    if is_countable and count_matches(path, rb'"geometry"\s*:\s*\{', len(wkb) + 1) > len(wkb):
        raise PilotageError(f'{path}: each feature needs "type": "Feature", and one lacks it')
    # GDAL turns a GeoJSON feature's integer `id` into its FID, and numbers the others from 0.
    has_integer_ids = is_geojson and count_matches(path, rb'"id"\s*:\s*-?\d', 1)
    if has_integer_ids and "id" not in map(str.lower, columns):
        columns["id"] = fids
    return metadata["crs"], shapely.from_wkb(wkb, on_invalid="fix"), columns


def _convert_layer(
    path: Path, crs: str | None, geometries: Array, columns: dict[str, Array]
) -> Iterator[Feature]:
    if crs:
        transformer = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        geometries = shapely.transform(geometries, transformer.transform, interleaved=False)
    elif np.abs(shapely.get_coordinates(geometries)).max(initial=0) > 360:
        raise PilotageError(f"{path} states no CRS and is not in degrees: keep its .prj beside it")
    if (is_missing := shapely.is_missing(geometries) | shapely.is_empty(geometries)).any():
        log.warning(
            "%s: %d features are left out for want of a valid geometry, the first being number %d",
            *(path, is_missing.sum(), is_missing.argmax() + 1),
        )
    for index in np.flatnonzero(~is_missing):
        if parts := _extract_parts(geometries[index]):
            location = f"{path} feature {index + 1}"
            attributes = {name: _format_value(column[index]) for name, column in columns.items()}
            # ogr2ogr packs an OpenStreetMap object's less common tags into one field.
            attributes = _parse_hstore(attributes.pop("other_tags", "")) | attributes
            row = Row(location, normalize_attributes(attributes))
            yield Feature(row, make_outline(parts, location), f"feature-{index + 1}")


def _extract_parts(geometry: shapely.Geometry) -> list[Array]:
    """Exterior rings, or else points; lines are no buildings."""
    if isinstance(geometry, shapely.Polygon):
        return [shapely.get_coordinates(geometry.exterior)]
    parts = [part for part in shapely.get_parts(shapely.get_parts(geometry)) if not part.is_empty]
    rings = [part.exterior for part in parts if isinstance(part, shapely.Polygon)]
    points = [part for part in parts if isinstance(part, shapely.Point)]
    return [shapely.get_coordinates(part) for part in rings or points]


def _format_value(value: object) -> str:
    """An integer column that has nulls arrives as floats with NaN."""
    if isinstance(value, (float, np.floating)):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _parse_hstore(text: str) -> dict[str, str]:
    pairs, position = {}, 0
    while match := _HSTORE_PAIR.match(text, position):
        pairs[match[1]], position = re.sub(r"\\(.)", r"\1", match[2]), match.end()
    return pairs
