"""The site's map and building outlines as Web Mercator tiles."""

import math

import cv2
import morecantile
import numpy as np
import shapely

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.raster import Raster

MIN_ZOOM, MAX_ZOOM = 8, 22
_TILE_PX = 256
_TILE_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * _TILE_PX - 0.5
_TILE_MATRIX_SET = morecantile.tms.get("WebMercatorQuad")
_BACKGROUND, _OUTLINE_COLOUR = (38, 30, 24), (205, 195, 185)
_MAX_OUTLINE_COUNT = 1500
_MARGIN_M = 100.0
_SUBPIXEL_BITS = 4


class TileRenderer:
    def __init__(self, site: Site) -> None:
        self._site = site
        boxes = np.reshape(
            [(*b.outline.min(axis=0), *b.outline.max(axis=0)) for b in site.buildings], (-1, 4)
        )
        self._tree = shapely.STRtree(shapely.box(*boxes.T))
        if site.map:
            self._bounds = site.map.bounds
        else:
            corners = boxes.reshape(-1, 2) if len(boxes) else np.zeros((1, 2))
            self._bounds = np.append(
                corners.min(axis=0) - _MARGIN_M, corners.max(axis=0) + _MARGIN_M
            )

    def get_bounds(self) -> list[tuple[float, float]]:
        """The south-west and north-east corners of the site."""
        return [self._site.frame.to_lat_lon(corner) for corner in self._bounds.reshape(2, 2)]

    def render_tile(self, zoom: int, column: int, row: int) -> bytes:
        west, south, east, north = _TILE_MATRIX_SET.bounds(morecantile.Tile(column, row, zoom))
        corners = self._site.frame.to_local(
            np.array([[north, west], [north, east], [south, east], [south, west]])
        )
        tile = np.full((_TILE_PX, _TILE_PX, 3), _BACKGROUND, np.uint8)
        low, high = corners.min(axis=0), corners.max(axis=0)
        if np.isfinite(corners).all():
            if (
                self._site.map
                and (low < self._bounds[2:]).all()
                and (high > self._bounds[:2]).all()
            ):
                imagery = _warp_imagery(self._site.map, corners)
                tile = np.where(imagery.any(axis=2, keepdims=True), imagery, tile)
            self._draw_outlines(tile, corners, self._tree.query(shapely.box(*low, *high)))
        return cv2.imencode(".jpg", tile)[1].tobytes()

    def _draw_outlines(self, tile: Image, corners: Array, indices: Array) -> None:
        if not 0 < len(indices) <= _MAX_OUTLINE_COUNT:
            return
        transform = cv2.getPerspectiveTransform(
            (corners - corners[0]).astype(np.float32), _TILE_CORNERS
        )
        outlines = [
            cv2.perspectiveTransform(
                self._site.buildings[index].outline[None] - corners[0], transform
            )
            for index in indices
        ]
        fixed_point = [np.rint(o * 2**_SUBPIXEL_BITS).astype(np.int32) for o in outlines]
        cv2.polylines(tile, fixed_point, True, _OUTLINE_COLOUR, 1, cv2.LINE_AA, _SUBPIXEL_BITS)


def _warp_imagery(imagery: Raster, corners: Array) -> Image:
    """Reads at most four cells for each pixel, whatever the zoom."""
    cells = imagery.grid.to_cells(corners)
    stride = max(math.floor(np.ptp(cells, axis=0).max() / _TILE_PX / 2 + 0.5), 1)
    cells /= stride
    origin = np.floor(cells.min(axis=0)).astype(int) - 1
    size = np.ceil(cells.max(axis=0)).astype(int) + 2 - origin
    window = Raster(imagery.grid, imagery.values[::stride, ::stride]).read_window(*origin, *size)
    transform = cv2.getPerspectiveTransform(
        (cells - origin).astype(np.float32), _TILE_CORNERS * 2 + 0.5
    )
    supersampled = cv2.warpPerspective(window, transform, (2 * _TILE_PX,) * 2)
    return cv2.resize(supersampled, (_TILE_PX,) * 2, interpolation=cv2.INTER_AREA)
