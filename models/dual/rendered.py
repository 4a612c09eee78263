"""Training pairs with true walls, tree crowns and occlusion, rectified as they are in flight."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from pilotage.models.scenes import Scene, create_painted_scene, create_scene
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import Grid, Raster, get_cell_indices
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.rectification import rectify
from pilotage.simulator.scene.ground import Ground

VIEW_PX = 128
MAP_PX = 160
_CAMERA = Camera.from_hfov(480, 288, 72)
_MIN_HEIGHT_M = 18.0
# By scene index modulo 11; the other scenes are mostly built on real imagery.
_PAINTED_GROUNDS: dict[int, Ground] = {2: "forest", 5: "farmland", 8: "snow"}


class RenderedPairs(NamedTuple):
    views: Array  # (pairs, VIEW_PX, VIEW_PX, 3) uint8
    maps: Array  # (pairs, MAP_PX, MAP_PX, 3) uint8, black where there is no data
    targets: Array  # (pairs, VIEW_PX, VIEW_PX, 2) float16 x, y from the map's centre, or NaN


def crop_map(imagery: Raster, grid: Grid, size_px: int) -> Image:
    """Resample `imagery` on `grid`, with 2x2 supersampling."""
    points = grid.scale_step(0.5).to_world(get_cell_indices(2 * size_px, 2 * size_px))
    source = imagery.grid.to_cells(points).astype(np.float32)
    supersampled = cv2.remap(imagery.values, source[..., 0], source[..., 1], cv2.INTER_LINEAR)
    return cv2.resize(supersampled, (size_px, size_px), interpolation=cv2.INTER_AREA)


def render_pair(scene: Scene, rng: np.random.Generator) -> tuple[Image, Image, Array] | None:
    """Return one entry of `RenderedPairs`, or None if the view shows no ground."""
    step_m = max(float(np.exp(rng.uniform(np.log(0.35), np.log(2.0)))), 0.5)
    west, south, east, north = scene.satellite.bounds * 0.7
    pitch_deg = float(rng.choice([rng.uniform(-60, -22), rng.uniform(-90, -30)]))
    attitude = Attitude(0, pitch_deg, rng.uniform(0, 360))
    range_px = rng.uniform(60 if step_m == 0.5 else 110, 200)
    height_m = max(step_m * range_px * np.sin(np.radians(-pitch_deg)), _MIN_HEIGHT_M)
    pose = scene.aim_camera(rng.uniform([west, south], [east, north]), height_m, attitude)
    rendered = scene.renderer.render(_CAMERA, pose)

    assumed = Pose(
        np.append(pose.position[:2], height_m * rng.lognormal(0, 0.08)),
        attitude.add_yaw(rng.normal(0, 5)),
    )
    forward = assumed.attitude.optical_to_world[:, 2]
    centre = (assumed.position - forward * assumed.position[2] / forward[2])[:2]
    grid = Grid.from_centre(centre + rng.normal(0, 14 * step_m, 2), VIEW_PX, step_m)
    pyramid = ImagePyramid(rendered.image, _CAMERA)
    ortho = rectify(pyramid, assumed, TerrainModel.from_prior(), grid, VIEW_PX)

    ground_points = np.insert(grid.to_world(get_cell_indices(VIEW_PX, VIEW_PX)), 2, 0, axis=2)
    optical = assumed.to_optical(ground_points)
    pixels = _CAMERA.project(optical).astype(np.float32)
    inverse_depth = cv2.remap(
        rendered.inverse_depth, pixels[..., 0], pixels[..., 1], cv2.INTER_NEAREST
    )
    inverse_depth[(inverse_depth == 0) | (ortho.mask == 0)] = np.nan
    if np.isnan(inverse_depth).all():
        return None
    rays = optical / optical[..., 2:] @ attitude.optical_to_world.T
    surface_points = (pose.position + rays / inverse_depth[..., None])[..., :2]

    map_centre = np.nanmedian(surface_points, axis=(0, 1)) + rng.uniform(-34, 34, 2) * step_m
    map_grid = Grid.from_centre(map_centre, MAP_PX, step_m)
    targets = np.clip(map_grid.to_cells(surface_points) - (MAP_PX - 1) / 2, -1e4, 1e4)
    return ortho.image, crop_map(scene.satellite, map_grid, MAP_PX), targets.astype(np.float16)


def render_scene_pairs(data_directory: Path, pair_count: int, scene_index: int) -> RenderedPairs:
    if ground := _PAINTED_GROUNDS.get(scene_index % 11):
        scene = create_painted_scene(scene_index, ground)
    else:
        scene = create_scene(data_directory, scene_index, with_cities=True)
    rng = np.random.default_rng(scene_index)
    pairs: list[tuple[Image, Image, Array]] = []
    while len(pairs) < pair_count:
        if pair := render_pair(scene, rng):
            pairs.append(pair)
    return RenderedPairs(*map(np.stack, zip(*pairs, strict=True)))
