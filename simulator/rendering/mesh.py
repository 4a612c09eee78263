"""A world as textured triangles."""

from dataclasses import dataclass
from functools import cache
from itertools import starmap

import cv2
import numpy as np
import shapely

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.raster import get_cell_indices
from pilotage.simulator.scene.world import FACADE_M, Structure, World

MIP_LEVELS = 5
_TOP = 0  # the texture of ground, roofs and crowns; facades follow it
_FOUNDATION_M = 6.0  # walls reach below the ground, so that none floats on a slope


@dataclass(frozen=True)
class Mesh:
    corners: Array  # (n, 3, 3) world points
    uv: Array  # (n, 3, 2) in texture widths and heights
    texture: Array  # (n,)
    light: Array  # (n,) brightness gain
    owner: Array  # (n,) 1 + the structure's index, or 0


def _make_patch(
    corners: Array, uv: Array, texture: int, light: Array | float, owner: int
) -> tuple[Array, ...]:
    ones = np.ones(len(corners), np.int32)
    return corners, uv, ones * texture, ones * light, ones * owner


def _make_top_textured_patch(
    world: World, corners: Array, light: Array | float, owner: int
) -> tuple[Array, ...]:
    west, south, east, north = world.top.bounds
    uv = (corners[..., :2] - [west, north]) / [east - west, south - north]
    return _make_patch(corners, uv, _TOP, light, owner)


def _split_quads(a: Array, b: Array, c: Array, d: Array) -> Array:
    triangles = np.concatenate([np.stack([a, b, c], axis=-2), np.stack([a, c, d], axis=-2)])
    return triangles.reshape(-1, 3, a.shape[-1])


def _build_ground(world: World) -> tuple[Array, ...]:
    heights = world.terrain.values
    positions = world.terrain.grid.to_world(get_cell_indices(heights.shape[1], heights.shape[0]))
    nodes = np.dstack([positions, heights])
    corners = _split_quads(nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1])
    return _make_top_textured_patch(world, corners, 1.0, 0)


def _build_surroundings(world: World) -> tuple[Array, ...]:
    """A textureless plain out to the horizon."""
    level = world.terrain.values.min() - 1
    square = np.array(
        [[[x * 2e4, y * 2e4, level]] for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    )
    return _make_patch(_split_quads(*square), np.full((2, 3, 2), 0.05), _TOP, 1.0, 0)


def _build_crowns(world: World) -> tuple[Array, ...]:
    centre, radius, height = world.trees[:, None, :2], world.trees[:, 2:3], world.trees[:, 3:]
    base = world.terrain.interpolate(centre)
    angles = np.arange(6) * np.pi / 3 + radius * 9

    def make_ring(spread: float, rise: float) -> Array:
        radial_offsets = np.dstack([np.cos(angles), np.sin(angles)]) * (radius * spread)[..., None]
        return np.dstack([centre + radial_offsets, np.repeat(base + height * rise, 6, axis=1)])

    bottom_ring, middle_ring, top_ring, apex = starmap(
        make_ring, ((0.6, 0.1), (1, 0.5), (0.65, 0.88), (0, 1))
    )
    bands = [
        _split_quads(low, np.roll(low, 1, axis=1), np.roll(high, 1, axis=1), high)
        for low, high in ((bottom_ring, middle_ring), (middle_ring, top_ring))
    ]
    cap = np.stack([top_ring, np.roll(top_ring, 1, axis=1), apex], axis=-2).reshape(-1, 3, 3)
    light = np.repeat([0.7, 1.0, 1.1], [len(bands[0]), len(bands[1]), len(cap)])
    return _make_top_textured_patch(world, np.concatenate([*bands, cap]), light, 0)


def _build_structure(world: World, structure: Structure, owner: int) -> list[tuple[Array, ...]]:
    ground = float(world.terrain.interpolate(structure.outline.mean(axis=0)))
    texture = 1 + structure.style % len(world.facades)
    patches = []
    for prism in structure.prisms:
        footprint = shapely.orient_polygons(shapely.Polygon(prism.outline).buffer(0))
        roof = shapely.get_coordinates(shapely.constrained_delaunay_triangles(footprint))
        roof = np.insert(roof.reshape(-1, 4, 2)[:, :3], 2, ground + prism.height_m, axis=2)
        patches.append(_make_top_textured_patch(world, roof, 1.0, owner))

        ring = shapely.get_coordinates(footprint)
        edges = np.diff(ring, axis=0)
        lengths = np.linalg.norm(edges, axis=1)
        run = np.concatenate([[0], np.cumsum(lengths)]) / FACADE_M
        drop = prism.height_m + _FOUNDATION_M
        high, low = (
            np.column_stack([ring, np.full(len(ring), z), run, np.full(len(ring), v)])
            for z, v in ((ground + prism.height_m, 0), (ground - _FOUNDATION_M, drop / FACADE_M))
        )
        walls = _split_quads(low[:-1], low[1:], high[1:], high[:-1])
        outward = edges[:, ::-1] * [1, -1] / np.maximum(lengths, 1e-6)[:, None]
        light = np.tile(0.8 - 0.2 * outward @ world.sun, 2)
        patches.append(_make_patch(walls[..., :3], walls[..., 3:], texture, light, owner))
    return patches


def build_mesh(world: World) -> Mesh:
    patches = [p for i, s in enumerate(world.structures) for p in _build_structure(world, s, i + 1)]
    patches += [_build_crowns(world), _build_ground(world), _build_surroundings(world)]
    return Mesh(*(np.concatenate(column) for column in zip(*patches, strict=True)))


def pack_textures(world: World) -> tuple[Array, Array, Array]:
    """All mip levels as packed BGRA texels; each level's start, width and height; texel sizes."""
    images: list[Image] = [world.top.values, *world.facades]
    levels, table, start = [], [], 0
    for image in images:
        level = image
        for _ in range(MIP_LEVELS):
            rows, columns = level.shape[:2]
            levels.append(cv2.cvtColor(level, cv2.COLOR_BGR2BGRA).view("<u4").ravel())
            table.append((start, columns, rows))
            start += rows * columns
            level = cv2.resize(level, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)
    texel_m = [world.top.grid.step_m, *(FACADE_M / len(facade) for facade in world.facades)]
    return np.concatenate(levels), np.reshape(table, (-1, MIP_LEVELS, 3)), np.array(texel_m)


@cache
def create_detail_tile() -> Array:
    """Periodic noise at three scales: the relative brightness of ground seen from close by."""
    rng, side_px, margin_px = np.random.default_rng(0), 1024, 32
    tile = np.zeros((side_px, side_px), np.float32)
    for cell_px in (32, 8, 4):
        noise = rng.normal(0, 0.05, (side_px // cell_px,) * 2)
        padded = np.pad(noise, margin_px // cell_px, "wrap")
        enlarged = cv2.resize(padded, None, fx=cell_px, fy=cell_px)
        tile += enlarged[margin_px:-margin_px, margin_px:-margin_px]
    return tile
