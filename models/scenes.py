"""Simulated training worlds, each with a satellite image of another date."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from pilotage.models import naip
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.formats.flight import read_image
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import Raster
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.scene.canvas import Canvas
from pilotage.simulator.scene.drape import build_on_imagery, drape_outlines
from pilotage.simulator.scene.ground import Ground
from pilotage.simulator.scene.textures import Appearance, paint_facade
from pilotage.simulator.scene.town import Town
from pilotage.simulator.scene.world import World

FIRST_SEED = 1000  # tests, benchmarks and the demo use towns below this
_MOSAIC_TILES = 4
_TOWN_SIZE_M = 625


@dataclass(frozen=True)
class Scene:
    renderer: Renderer
    satellite: Raster

    @property
    def world(self) -> World:
        return self.renderer.world

    def aim_camera(self, target: Array, height_m: float, attitude: Attitude) -> Pose:
        """Return the pose, `height_m` above `target`, whose optical axis passes through it."""
        forward = attitude.optical_to_world[:, 2]
        point = np.append(target, self.world.terrain.interpolate(target))
        return Pose(point + forward * height_m / forward[2], attitude)


def _read_roofs(directory: Path) -> tuple[Image, list[Array]]:
    """Neighbouring map tiles and their COCO outlines, joined into one mosaic."""
    coco = json.loads((directory / "coco.json").read_bytes())
    tiles = np.array([image["tile_z19"] for image in coco["images"]])
    side = coco["images"][0]["width"]
    corners = (tiles - tiles.min(axis=0)) * side
    mosaic = np.zeros((*(corners.max(axis=0)[::-1] + side), 3), np.uint8)
    rings = defaultdict(list)
    for annotation in coco["annotations"]:
        if annotation["area"] > 400:
            rings[annotation["image_id"]].append(np.reshape(annotation["segmentation"][0], (-1, 2)))
    outlines = []
    for image, (x, y) in zip(coco["images"], corners, strict=True):
        mosaic[y : y + side, x : x + side] = read_image(directory / "images" / image["file_name"])
        outlines += [ring + np.array([x, y]) for ring in rings[image["id"]]]
    return mosaic, outlines


def _add_roof_detail(world: World, render_reference_photos: Image) -> None:
    """Give most painted roofs the fine detail of real ones."""
    for structure in world.structures:
        rng = np.random.default_rng(structure.style)
        cells = world.top.grid.to_cells(structure.outline)
        (left, top), (right, bottom) = cells.min(axis=0).astype(int), cells.max(axis=0).astype(int)
        roof = world.top.values[top:bottom, left:right]
        y, x = (rng.integers(n - 512) for n in render_reference_photos.shape[:2])
        side = rng.integers(200, 512)
        detail = cv2.resize(
            render_reference_photos[y : y + side, x : x + side, 1], roof.shape[1::-1]
        )
        mask = Canvas(world.top.grid.offset_origin(left, top), np.zeros(roof.shape[:2], np.uint8))
        mask.draw_polygon(structure.outline, [255])
        gain = 1 + (detail / (detail.mean() + 1) - 1) * mask.values / 255 * rng.uniform(0, 0.5)
        roof[:] = np.clip(roof * gain[..., None], 0, 255)


def _measure_roof_contrast(years: list[Image]) -> float:
    """High where a tile is full of roofs, which would be flat and unlabelled in a scene."""
    return float(cv2.GaussianBlur(years[0][..., 0], (0, 0), 3).std())


class _Textures(NamedTuple):
    places: list[list[Image]]
    roofs: Image
    roof_outlines: list[Array]
    facades: list[Image]


@lru_cache(maxsize=1)
def _read_textures(data_directory: Path) -> _Textures:
    places = sorted(naip.read_places(data_directory), key=_measure_roof_contrast)
    photos = map(read_image, sorted((data_directory / "train" / "facades").glob("*.jpg")))
    facades = [
        cv2.resize(photo[: len(photo) * 3 // 4], (64, 64), interpolation=cv2.INTER_AREA)
        for photo in photos
    ]
    roofs = _read_roofs(data_directory / "train" / "roofs")
    return _Textures(places[: len(places) // 2], *roofs, facades)


def create_painted_scene(index: int, ground: Ground = "town") -> Scene:
    town = Town(FIRST_SEED + index, _TOWN_SIZE_M, ground=ground)
    return Scene(Renderer(town.world), town.satellite)


def create_scene(data_directory: Path | None, index: int, with_cities: bool = False) -> Scene:
    """Of every six indices: one painted town, four towns on real ground, one draped real town.

    Without `data_directory`, every scene is a painted town.
    """
    seed = FIRST_SEED + index
    if data_directory is None:
        return create_painted_scene(index)
    places, roofs, outlines, photographed = _read_textures(data_directory)
    rng = np.random.default_rng(seed)
    facades = [paint_facade(rng) for _ in range(24)]
    facades += [photographed[i] for i in rng.permutation(len(photographed))[:10]]
    if seed % 6 == 0:
        world = drape_outlines(roofs, rng.uniform(0.25, 0.45), outlines, facades, seed)
        return Scene(Renderer(world), world.top)
    if seed % 6 == 1:
        town = Town(seed, _TOWN_SIZE_M)
        world, earlier = town.world, replace(town.world, top=town.satellite)
    else:
        selected = [places[i] for i in rng.permutation(len(places))[: _MOSAIC_TILES**2]]
        is_city = with_cities and seed % 6 > 3
        world, earlier = (
            _build_on_tiles([years[year] for years in selected], facades, seed, rng, is_city)
            for year in (-1, 0)
        )
    _add_roof_detail(world, roofs)
    _add_roof_detail(earlier, roofs)
    return Scene(Renderer(world), earlier.top)


def generate_scenes(
    data_directory: Path | None, count: int, with_cities: bool = False
) -> Iterator[Scene]:
    return (create_scene(data_directory, index, with_cities) for index in range(count))


def _build_on_tiles(
    tiles: list[Image], facades: list[Image], seed: int, rng: np.random.Generator, is_city: bool
) -> World:
    rows = [np.hstack(tiles[i::_MOSAIC_TILES]) for i in range(_MOSAIC_TILES)]
    imagery = cv2.resize(np.vstack(rows), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    appearance = Appearance.from_rng(rng)
    return build_on_imagery(imagery, naip.TILE_M_PER_PX / 2, facades, seed, appearance, is_city)
