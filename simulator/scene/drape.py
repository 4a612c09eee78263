"""Worlds made from real imagery, for training and for rehearsal."""

from itertools import product

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.raster import Grid, Raster, get_cell_indices
from pilotage.simulator.scene.canvas import Canvas
from pilotage.simulator.scene.layout import make_terrain, plan_town
from pilotage.simulator.scene.textures import Appearance, paint_standing
from pilotage.simulator.scene.world import Prism, Structure, World

MAX_DRAPED_SIDE_PX = 10_000
_TILE_PX = 1024
_TERRAIN_NODE_COUNT = 300
_UNMAPPED_COLOUR = (84, 122, 104)


def _create_centred_canvas(imagery: Image, m_per_px: float) -> Canvas:
    half_height, half_width = np.array(imagery.shape[:2]) * m_per_px / 2
    return Canvas(Grid(-half_width, half_height, m_per_px), imagery.copy())


def drape_outlines(
    imagery: Image, m_per_px: float, outlines_px: list[Array], facades: list[Image], seed: int
) -> World:
    """Raise the outlined roofs of a top-down photograph to random heights on rolling ground."""
    rng = np.random.default_rng(seed)
    top = _create_centred_canvas(imagery, m_per_px)
    structures = []
    for index, outline_px in enumerate(outlines_px):
        outline = top.grid.to_world(outline_px - 0.5)
        height_m = max(3.0, np.ptp(outline, axis=0).min() * rng.uniform(0.2, 0.7))
        prisms = [Prism(outline, height_m)]
        structures.append(Structure(f"b{index}", "", prisms, int(rng.integers(1 << 30))))
    terrain = make_terrain(rng, max(imagery.shape) * m_per_px, 3.0)
    return World(terrain, top, structures, np.empty((0, 4)), facades, Appearance.from_rng(rng).sun)


def build_on_imagery(
    imagery: Image,
    m_per_px: float,
    facades: list[Image],
    seed: int,
    appearance: Appearance,
    is_city: bool,
) -> World:
    """Stand a seeded town's buildings and trees on a square top-down photograph."""
    layout = plan_town(seed, len(imagery) * m_per_px, 8.0, is_city)
    top = _create_centred_canvas(imagery, m_per_px)
    paint_standing(top, layout, appearance)
    return World(layout.terrain, top, layout.structures, layout.trees, facades, appearance.sun)


def drape_map(imagery: Raster, elevation: Raster | None, bounds: Array, home: Array) -> World:
    """The part of a map within `bounds` (west, south, east, north), with heights above `home`.

    Where the map has no imagery, the ground has a texture that matches nothing.
    """
    west, south, east, north = bounds.tolist()
    step_m = max(imagery.grid.step_m, max(east - west, north - south) / MAX_DRAPED_SIDE_PX)
    columns, rows = round((east - west) / step_m), round((north - south) / step_m)
    top = Canvas(Grid(west, north, step_m), np.full((rows, columns, 3), _UNMAPPED_COLOUR, np.uint8))
    for feature_m in (20.0, 2.0):
        top.add_noise(np.random.default_rng(0), feature_m, 0.08)
    scale = step_m / imagery.grid.step_m
    corner = imagery.grid.to_cells(top.grid.to_world(np.zeros(2)))
    # Tile by tile, because OpenCV's warps take no source over 32,767 pixels on a side.
    for row, column in product(range(0, rows, _TILE_PX), range(0, columns, _TILE_PX)):
        tile = top.values[row : row + _TILE_PX, column : column + _TILE_PX]
        first, fraction = np.divmod(corner + scale * np.array([column, row]), 1)
        side_px = int(scale * _TILE_PX) + 2
        source = imagery.read_window(int(first[0]), int(first[1]), side_px, side_px)
        transform = np.column_stack([scale * np.eye(2), fraction])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        mapped = cv2.warpAffine(source, transform, tile.shape[1::-1], flags=flags)
        np.copyto(tile, mapped, where=mapped.any(axis=2, keepdims=True))
        imagery.release_pages()

    node_step_m = max(10.0, step_m * max(rows, columns) / _TERRAIN_NODE_COUNT)
    grid = Grid(west, north, node_step_m)
    node_counts = (int(count * step_m / node_step_m) for count in (columns, rows))
    nodes = grid.to_world(get_cell_indices(*node_counts))
    heights_m = (
        elevation.interpolate(nodes) - elevation.interpolate(home)
        if elevation
        else np.zeros(nodes.shape[:2])
    )
    return World(Raster(grid, heights_m), top, [], np.empty((0, 4)), [], np.zeros(2))
