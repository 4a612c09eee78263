"""Web Mercator tile files, packed as MBTiles for GDAL to read."""

import hashlib
import logging
import math
import sqlite3
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import morecantile
import numpy as np
from morecantile import Tile

from pilotage.ground.importers.area import Area
from pilotage.onboard.arrays import Image
from pilotage.onboard.errors import PilotageError

log = logging.getLogger(__name__)

WEB_MERCATOR = morecantile.tms.get("WebMercatorQuad")
_TARGET_M_PER_PX = 0.7  # or finer
_TILE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_PLACEHOLDER_REPEAT_COUNT = 3
_PLACEHOLDER_MIN_INTENSITY = 180
_PLACEHOLDER_FLAT_SHARE = 0.8
_SEAM_SAMPLE_COUNT = 24


def select_zoom(lat: float) -> int:
    """The coarsest zoom whose pixels at `lat` are `_TARGET_M_PER_PX` or finer."""
    zoom_0_m_per_px = WEB_MERCATOR.matrix(0).cellSize * math.cos(math.radians(lat))
    return math.ceil(math.log2(zoom_0_m_per_px / _TARGET_M_PER_PX))


def list_area_tiles(area: Area, zoom: int) -> list[Tile]:
    return list(WEB_MERCATOR.tiles(area.west, area.south, area.east, area.north, [zoom]))


def flip_row(tile: Tile) -> Tile:
    """Convert between rows counted from the north (XYZ) and from the south (TMS)."""
    return Tile(tile.x, 2**tile.z - 1 - tile.y, tile.z)


def decode_tile(content: bytes, flags: int = cv2.IMREAD_REDUCED_COLOR_4) -> Image | None:
    return cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None


def drop_placeholders(paths: Mapping[Tile, Path]) -> dict[Tile, Path]:
    """Leave out unreadable tiles and "no imagery" images, which repeat or are flat and pale."""
    digests = {}
    for tile, path in paths.items():
        content = path.read_bytes()
        if (image := decode_tile(content)) is not None:
            background = np.median(image[::4, ::4], axis=(0, 1))
            flat_share = cv2.inRange(image, background - 2, background + 2).mean() / 255
            is_pale = background.min() >= _PLACEHOLDER_MIN_INTENSITY
            if not (is_pale and flat_share >= _PLACEHOLDER_FLAT_SHARE):
                # Open water is filled with one dark colour, which may repeat.
                digests[tile] = None if flat_share == 1 else hashlib.sha256(content).digest()
    counts = Counter(filter(None, digests.values()))
    return {
        tile: paths[tile]
        for tile, digest in digests.items()
        if digest is None or counts[digest] < _PLACEHOLDER_REPEAT_COUNT
    }


def list_tiles(directory: Path) -> dict[Tile, Path]:
    """Tiles laid out as ZOOM/X/Y: the coarsest zoom that is fine enough, or else the finest."""
    paths: dict[Tile, Path] = {}
    levels = {int(path.name): path for path in directory.iterdir() if path.name.isdecimal()}
    for zoom, level in sorted(levels.items()):
        found = {
            Tile(int(path.parent.name), int(path.stem), zoom): path
            for path in level.glob("*/*")
            if path.parent.name.isdecimal()
            and path.stem.isdecimal()
            and path.suffix.lower() in _TILE_SUFFIXES
        }
        if found:
            if zoom > WEB_MERCATOR.maxzoom or max(max(t.x, t.y) for t in found) >= 2**zoom:
                raise PilotageError(f"{level} is not laid out as ZOOM/X/Y.png")
            paths = found
            if zoom >= select_zoom(WEB_MERCATOR.ul(next(iter(found))).y):
                break
    imagery = drop_placeholders(paths)
    if dropped_count := len(paths) - len(imagery):
        log.warning("%s: %d blank or unreadable tiles are left out", directory, dropped_count)
    if _is_numbered_from_south(imagery, (directory / "tilemapresource.xml").exists()):
        return {flip_row(tile): path for tile, path in imagery.items()}
    return imagery


def _is_numbered_from_south(paths: Mapping[Tile, Path], default: bool) -> bool:
    """Decide by which edges of vertical neighbours continue each other."""
    neighbours = ((tile, tile._replace(y=tile.y + 1)) for tile in paths)
    xyz_error = tms_error = 1.0
    for pair in islice((pair for pair in neighbours if pair[1] in paths), _SEAM_SAMPLE_COUNT):
        first, second = (decode_tile(paths[t].read_bytes(), cv2.IMREAD_GRAYSCALE) for t in pair)
        if first is not None and second is not None and first.shape == second.shape:
            xyz_error += float(cv2.absdiff(first[-1], second[0]).mean())
            tms_error += float(cv2.absdiff(first[0], second[-1]).mean())
    is_decisive = max(xyz_error, tms_error) > 2 * min(xyz_error, tms_error)
    return tms_error < xyz_error if is_decisive else default


def pack_tiles(paths: Mapping[Tile, Path], directory: Path) -> list[Path]:
    """Write new MBTiles files into `directory`: one for each side of the antimeridian."""
    packed = []
    for is_western in (False, True):
        tiles = [tile for tile in paths if (2 * tile.x < 2**tile.z) == is_western]
        if tiles:
            packed.append(directory / f"tiles-{len(list(directory.iterdir()))}.mbtiles")
            _write_mbtiles(packed[-1], {tile: paths[tile] for tile in tiles})
    return packed


def _write_mbtiles(path: Path, paths: Mapping[Tile, Path]) -> None:
    first, last = (Tile(*map(extreme, zip(*paths, strict=True))) for extreme in (min, max))
    north_west, south_east = WEB_MERCATOR.bounds(first), WEB_MERCATOR.bounds(last)
    bounds = north_west.left, south_east.bottom, south_east.right, north_west.top
    metadata = {
        "format": "png",
        "bounds": ",".join(map(str, bounds)),
        "minzoom": first.z,
        "maxzoom": first.z,
    }
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE metadata (name TEXT, value TEXT)")
        database.execute(
            "CREATE TABLE tiles (tile_column INTEGER, tile_row INTEGER, zoom_level INTEGER, "
            "tile_data BLOB, PRIMARY KEY (zoom_level, tile_column, tile_row))"
        )
        database.executemany("INSERT INTO metadata VALUES (?, ?)", metadata.items())
        rows = ((*flip_row(tile), file.read_bytes()) for tile, file in paths.items())
        database.executemany("INSERT INTO tiles VALUES (?, ?, ?, ?)", rows)
