"""A seeded town plan: roads, plots, buildings, trees and terrain, with no colours yet."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product

import cv2
import numpy as np
import shapely

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.simulator.scene.world import Prism, Structure

_BLOCK_M = 125.0
_TERRAIN_STEP_M = 10.0
_PATH_MARGIN_M, _OBSTACLE_CLEARANCE_M = 15.0, 4.0
_USES = {"halls": 0.42, "houses": 0.2, "park": 0.14, "field": 0.12, "wood": 0.06, "parking": 0.06}
_TREE_COUNTS = {"wood": 150, "park": 45, "field": 3, "parking": 6, "clearing": 8}
# The minimum and maximum length, width and height of each kind of building.
_HOUSE, _HALL = ((9, 7, 3.5), (18, 12, 8)), ((22, 14, 6), (72, 52, 24))
_CITY = (
    _HALL,
    ((40, 11, 12), (100, 16, 36)),
    ((16, 16, 25), (30, 26, 60)),
    ((50, 40, 6), (95, 80, 22)),
)
_NAMES = (
    "Alder Amber Anchor Aspen Beacon Birch Canal Cedar Cliff Copper Crown Delta Elm Falcon Ferry "
    "Granite Harbour Hazel Heron Iron Juniper Kestrel Lantern Linden Maple Meadow North Orchard "
    "Osprey Quarry River Rowan Signal Slate Summit Tide Union Valley Willow Yew"
).split()
_KINDS = "Hall Library School Clinic Works Market Depot Theatre Court Museum Hotel Mill".split()

# Footprints in a unit square: slab, L, U, T and a chamfered block.
_SHAPES = (
    [(0, 0), (1, 0), (1, 1), (0, 1)],
    [(0, 0), (1, 0), (1, 0.45), (0.5, 0.45), (0.5, 1), (0, 1)],
    [(0, 0), (1, 0), (1, 1), (0.68, 1), (0.68, 0.45), (0.32, 0.45), (0.32, 1), (0, 1)],
    [(0, 0), (1, 0), (1, 0.5), (0.72, 0.5), (0.72, 1), (0.28, 1), (0.28, 0.5), (0, 0.5)],
    [(0, 0), (1, 0), (1, 0.55), (0.9, 0.8), (0.7, 0.95), (0.45, 1), (0, 1)],
)


Road = tuple[Array, float]
"""A centre line and a width in metres."""


@dataclass(frozen=True)
class Plot:
    corners: Array
    use: str

    @property
    def area_m2(self) -> float:
        return float(shapely.Polygon(self.corners).area)


@dataclass(frozen=True)
class Layout:
    """A square town centred on the take-off point."""

    size_m: float
    terrain: Raster
    roads: list[Road]
    plots: list[Plot]
    structures: list[Structure]
    trees: Array


def make_terrain(rng: np.random.Generator, size_m: float, relief_m: float) -> Raster:
    """Rolling ground, zero at the centre, with `relief_m` as its typical deviation."""
    cells = int(np.ceil(size_m / _TERRAIN_STEP_M)) + 1
    coarse_count = max(int(size_m / 280), 1) + 1
    coarse = rng.standard_normal((coarse_count, coarse_count), dtype=np.float32) * relief_m
    heights = cv2.resize(coarse, (cells, cells), interpolation=cv2.INTER_CUBIC)
    corner = (size_m + _TERRAIN_STEP_M) / 2
    grid = Grid(-corner, corner, _TERRAIN_STEP_M)
    return Raster(grid, heights - Raster(grid, heights).interpolate(np.zeros(2)))


def interpolate_plot(corners: Array, u: Array | float, v: Array | float) -> Array:
    """The point at fractions (u, v) across a four-sided plot."""
    weights = np.stack([(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v], axis=-1)
    return np.asarray(weights @ corners)


def _generate_prisms(
    rng: np.random.Generator, centre: Array, rotation: Array, limits: Array
) -> list[Prism]:
    is_hall = limits[0, 1] > 12
    size = rng.uniform(*limits[:, :2])
    shape = np.array(_SHAPES[rng.integers(len(_SHAPES) if is_hall else 2)], float)
    height_m = rng.uniform(*limits[:, 2])
    main = shapely.Polygon((shape - 0.5) * size)
    parts = [(main, height_m)]
    for _ in range(rng.integers(6) if is_hall else 0):
        part_centre, half = rng.uniform(-0.4, 0.4, 2) * size, rng.uniform(0.08, 0.3, 2) * size
        part = main.intersection(shapely.box(*(part_centre - half), *(part_centre + half)))
        if isinstance(part, shapely.Polygon) and part.area > 12:
            parts.append((part, height_m + rng.uniform(2, 6)))
    return [Prism(np.array(p.exterior.coords)[:-1] @ rotation.T + centre, h) for p, h in parts]


def _place_buildings(rng: np.random.Generator, plot: Plot, is_city: bool) -> list[list[Prism]]:
    if is_city and plot.use in ("halls", "houses", "field"):
        limits = np.array(_CITY[rng.choice(len(_CITY), p=[0.2, 0.5, 0.1, 0.2])])
    elif plot.use in ("halls", "houses"):
        limits = np.array(_HALL if plot.use == "halls" else _HOUSE)
    else:
        return []
    street = plot.corners[1] - plot.corners[0]
    street_deg = -np.degrees(np.arctan2(street[1], street[0]))
    free_area = shapely.Polygon(plot.corners).buffer(-8)
    buildings = []
    candidates = []
    for _ in range(48 if plot.use == "halls" else 24):
        rotation = make_yaw_rotation(street_deg + 90 * rng.integers(4) + rng.normal(0, 4))
        centre = interpolate_plot(plot.corners, *rng.uniform(0.15, 0.85, 2))
        prisms = _generate_prisms(rng, centre, rotation, limits)
        candidates.append((shapely.Polygon(prisms[0].outline), prisms))
    for footprint, prisms in sorted(candidates, key=lambda candidate: -candidate[0].area):
        if free_area.contains(footprint):
            free_area = shapely.difference(free_area, footprint.convex_hull.buffer(6, quad_segs=1))
            buildings.append(prisms)
    return buildings


def plant_trees(rng: np.random.Generator, plot: Plot) -> Array:
    count = _TREE_COUNTS.get(plot.use, rng.integers(12, 70))
    positions = interpolate_plot(plot.corners, *rng.uniform(0.05, 0.95, (2, count)))
    radius = rng.uniform(2, 6, count)
    return np.column_stack([positions, radius, radius * rng.uniform(1.6, 2.6, count)])


def divide_land(
    rng: np.random.Generator,
    size_m: float,
    block_m: float,
    use_probabilities: dict[str, float],
    road_probability: float,
    road_widths_m: tuple[float, float],
) -> tuple[list[Road], list[Plot]]:
    """A jittered grid of plots; each boundary carries a road with `road_probability`."""
    block_count = max(round(size_m / block_m), 1)
    ticks = np.linspace(-size_m / 2, size_m / 2, block_count + 1)
    junctions = np.dstack(np.meshgrid(ticks, ticks, indexing="ij"))
    jitter = rng.uniform(-0.25, 0.25, (block_count - 1, block_count - 1, 2))
    junctions[1:-1, 1:-1] += jitter * block_m
    roads = [
        (
            np.array([start, (start + end) / 2 + rng.normal(0, 2, 2), end]),
            rng.uniform(*road_widths_m),
        )
        for line in (*junctions, *junctions.swapaxes(0, 1))
        for start, end in pairwise(line)
        if rng.random() < road_probability
    ]
    plots = [
        Plot(
            junctions[[i, i + 1, i + 1, i], [j, j, j + 1, j + 1]],
            str(rng.choice(list(use_probabilities), p=list(use_probabilities.values()))),
        )
        for i, j in product(range(block_count), repeat=2)
    ]
    return roads, plots


def complete_layout(
    rng: np.random.Generator,
    size_m: float,
    relief_m: float,
    roads: list[Road],
    plots: list[Plot],
    plant_plot: Callable[[Plot], Array],
    is_city: bool = False,
) -> Layout:
    """Add named buildings, the trees that `plant_plot` returns, and terrain."""
    names = rng.permutation([f"{name} {kind}" for name, kind in product(_NAMES, _KINDS)])
    structures = []
    for index, prisms in enumerate(
        b for plot in plots for b in _place_buildings(rng, plot, is_city)
    ):
        repeat, slot = divmod(index, len(names))
        name = f"{names[slot]} {repeat + 1}" if repeat else str(names[slot])
        structures.append(Structure(f"b{index + 1}", name, prisms, int(rng.integers(1 << 30))))
    trees = np.vstack([plant_plot(plot) for plot in plots])
    walls = shapely.STRtree([shapely.Polygon(s.outline) for s in structures])
    overlapping = walls.query(shapely.points(trees[:, :2]), "dwithin", trees[:, 2])[0]
    terrain = make_terrain(rng, size_m, relief_m)
    return Layout(size_m, terrain, roads, plots, structures, np.delete(trees, overlapping, axis=0))


def plan_town(seed: int, size_m: float, relief_m: float, is_city: bool = False) -> Layout:
    """A city has slabs, towers and arenas where a town has houses and fields."""
    rng = np.random.default_rng(seed)
    roads, plots = divide_land(rng, size_m, _BLOCK_M, _USES, 0.85, (5, 10))
    return complete_layout(rng, size_m, relief_m, roads, plots, partial(plant_trees, rng), is_city)


def remove_obstacles(layout: Layout, path: Array) -> Layout:
    """Remove the buildings and trees that an aircraft on `path` (n, 3) would hit."""
    samples = shapely.get_coordinates(
        shapely.segmentize(shapely.LineString(path), _PATH_MARGIN_M / 2), include_z=True
    )
    clearances_m = (
        samples[:, 2] - layout.terrain.interpolate(samples[:, :2]) - _OBSTACLE_CLEARANCE_M
    )
    sample_tree = shapely.STRtree(shapely.points(samples[:, :2]))

    def find_obstacles(shapes: Array, heights_m: Array) -> Array:
        shape_indices, sample_indices = sample_tree.query(shapes, "dwithin", _PATH_MARGIN_M)
        return np.asarray(shape_indices[heights_m[shape_indices] > clearances_m[sample_indices]])

    obstacles = find_obstacles(
        np.array([shapely.Polygon(s.outline) for s in layout.structures], object),
        np.array([s.height_m for s in layout.structures]),
    )
    structures = [s for index, s in enumerate(layout.structures) if index not in obstacles]
    obstacles = find_obstacles(shapely.points(layout.trees[:, :2]), layout.trees[:, 3])
    return replace(layout, structures=structures, trees=np.delete(layout.trees, obstacles, axis=0))
