"""Reference photos of a simulated building, as people and street-view cars take them."""

import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.scene.world import Structure


def render_reference_photos(
    renderer: Renderer, structure: Structure, size_px: int, rng: np.random.Generator
) -> list[Image]:
    """A photo of the whole building from a raised viewpoint, then a close street view."""
    centre = structure.outline.mean(axis=0)
    radius_m = float(np.linalg.norm(structure.outline - centre, axis=1).max())
    ground = float(renderer.world.terrain.interpolate(centre))
    photos = []
    for distance_m, camera_height_m, hfov_deg in (
        (1.7 * radius_m + 4, structure.height_m + 0.5 * radius_m, 70.0),
        (radius_m + 5, 2.5, 85.0),
    ):
        yaw = rng.uniform(0, 2 * np.pi)
        viewpoint = centre - distance_m * np.array([np.sin(yaw), np.cos(yaw)])
        up = max(ground, float(renderer.world.terrain.interpolate(viewpoint))) + camera_height_m
        pitch = np.arctan2(ground + structure.height_m / 2 - up, distance_m)
        pose = Pose(np.append(viewpoint, up), Attitude(0, np.degrees(pitch), np.degrees(yaw)))
        photos.append(renderer.render(Camera.from_hfov(size_px, size_px, hfov_deg), pose).image)
    return photos
