"""Rectification of a frame to a north-up orthographic view."""

from dataclasses import dataclass

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid, downscale_image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose, make_yaw_rotation
from pilotage.onboard.geometry.raster import Grid, get_cell_indices
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.matching.constants import BLANK

# Horizontal metres per metre of height. Beyond this, 12 degrees below the horizon, walls hide
# most of the ground.
_MAX_RANGE_RATIO = 4.7
_MESH_PX = 16


@dataclass(frozen=True)
class Footprint:
    """The usable ground in view, for a camera one metre above it."""

    offset: Array  # of its centre, right of and ahead of the camera; nearer the more detailed edge
    size: float  # the side of a square of equal area

    @classmethod
    def from_camera(cls, camera: Camera, attitude: Attitude) -> "Footprint | None":
        rays = camera.grid_rays @ attitude.optical_to_world.T
        rays = rays[np.hypot(rays[:, 0], rays[:, 1]) < -_MAX_RANGE_RATIO * rays[:, 2]]
        if len(rays) < 16:
            return None
        points = (rays[:, :2] / -rays[:, 2:]).astype(np.float32)
        size = float(np.sqrt(cv2.contourArea(cv2.convexHull(points))))
        return cls(points.mean(axis=0) @ make_yaw_rotation(attitude.heading_deg), size)

    def get_centre(self, attitude: Attitude) -> Array:
        """East, north of a camera that differs from the measured one only in its heading."""
        return np.asarray(make_yaw_rotation(attitude.heading_deg) @ self.offset)


@dataclass(frozen=True)
class Ortho:
    image: Image
    mask: Array  # uint8, 255 where the frame covers the ground
    grid: Grid


def rectify(
    pyramid: ImagePyramid,
    pose: Pose,
    terrain: TerrainModel,
    grid: Grid,
    size_px: int,
    camera: Camera | None = None,
    excluded: Image | None = None,
) -> Ortho:
    """Warp onto `grid`. `camera` replaces the pyramid's calibration.

    `excluded` is a mask of the whole frame, at any size; its non-zero pixels count as unseen.
    """
    camera = camera or pyramid.camera
    # The warp is exact on a coarse mesh, one cell wider all round, and bilinear within it.
    side = size_px // _MESH_PX + 2
    mesh = grid.scale_step(_MESH_PX).to_world(get_cell_indices(side, side).reshape(-1, 2) - 1)
    points = np.column_stack([mesh, terrain.compute_heights(mesh)])
    optical = pose.to_optical(points)

    # Sample twice as finely as needed, then halve, so that near ground does not alias.
    depth_m = max(float(np.median(optical[:, 2])), 1.0)
    source = pyramid.get_level(camera.width * depth_m / camera.fx / grid.step_m * 1.4)
    rows, columns = source.shape[:2]
    to_source = [columns / camera.width, rows / camera.height]
    pixels = np.clip((camera.project(optical) + 0.5) * to_source - 0.5, -3e4, 3e4)
    offsets = points - pose.position
    excess_range = np.hypot(offsets[:, 0], offsets[:, 1]) + _MAX_RANGE_RATIO * offsets[:, 2]

    def upsample(values: Array, per_cell: int) -> Array:
        coarse = values.reshape(side, side, -1).astype(np.float32)
        fine = cv2.resize(coarse, (side * per_cell, side * per_cell))
        return fine[per_cell:-per_cell, per_cell:-per_cell]

    map_x, map_y = (upsample(axis, 2 * _MESH_PX) for axis in pixels.T)
    # OpenCV remaps four channels twice as fast as three.
    padded = cv2.cvtColor(source, cv2.COLOR_BGR2BGRA)
    supersampled = cv2.remap(padded, map_x, map_y, cv2.INTER_LINEAR)
    image = cv2.cvtColor(downscale_image(supersampled, size_px, size_px), cv2.COLOR_BGRA2BGR)
    limits = upsample(np.column_stack([pixels, excess_range]), _MESH_PX)
    mask = cv2.inRange(limits, np.array([1.0, 1, -1e9]), np.array([columns - 2.0, rows - 2, 0]))
    if excluded is not None:
        to_mask = np.array([excluded.shape[1] / columns, len(excluded) / rows], np.float32)
        mask_x, mask_y = cv2.split(limits[..., :2] * to_mask)
        mask = cv2.subtract(mask, cv2.remap(excluded, mask_x, mask_y, cv2.INTER_NEAREST))
    return Ortho(cv2.copyTo(image, mask, np.full_like(image, BLANK)), mask, grid)
