"""The camera pose and scene heights that buildings are projected through."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Pose

_MEASURED_HEIGHT_SD_M = 3.0
_UNMEASURED_RELIEF = 0.1  # height deviation per metre of flight height, without an elevation model


def make_cross_matrix(vector: Array) -> Array:
    """Return the matrix M for which `rows @ M` is `np.cross(vector, rows)`, which is slower."""
    x, y, z = vector.tolist()
    return np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])


@dataclass(frozen=True)
class View:
    pose: Pose
    camera: Camera
    get_heights: Callable[[Array], Array]  # of the scene at (n, 2) points
    includes_roofs: bool  # whether those heights were measured from images
    height_sd_m: float
    position_sd_m: float
    yaw_sd_deg: float
    pitch_sd_deg: float
    # The probability that the attitude's error is within each of some tolerances, in degrees.
    get_attitude_probability: Callable[[Array], Array] = np.ones_like

    @classmethod
    def from_estimate(cls, estimate: CameraPoseEstimate) -> "View":
        is_measured = estimate.is_from_map or estimate.terrain.elevation is not None
        relief_m = 0.0 if is_measured else _UNMEASURED_RELIEF * abs(estimate.pose.position[2])
        return cls(
            estimate.pose,
            estimate.camera,
            estimate.terrain.compute_heights,
            estimate.is_from_map,
            float(np.hypot(_MEASURED_HEIGHT_SD_M, relief_m)),
            estimate.position_sd_m,
            estimate.yaw_sd_deg,
            estimate.pitch_sd_deg,
        )

    def compute_directions(self, pixels: Array) -> Array:
        """Convert (n, 2) box coordinates to (n, 3) unit vectors in the world frame."""
        rays = self.camera.unproject(pixels - 0.5) @ self.pose.attitude.optical_to_world.T
        return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))

    def project_offsets(self, offsets: Array) -> Array:
        """Convert (..., 3) world offsets from the camera to (..., 2) box coordinates."""
        pixels = self.camera.project(offsets @ self.pose.attitude.optical_to_world) + 0.5
        return pixels.clip(-4 * self.camera.width, 5 * self.camera.width)

    def tilt_vectors(self, vectors: Array, pitches_deg: Array) -> Array:
        """Rotate (n, 3) world vectors as each pitch offset would: (pitches, n, 3)."""
        heading = np.radians(self.pose.attitude.heading_deg)
        axis = np.array([np.cos(heading), -np.sin(heading), 0])
        angles = np.radians(pitches_deg)[:, None, None]
        axial = np.outer(vectors @ axis, axis)
        return np.asarray(
            axial
            + (vectors - axial) * np.cos(angles)
            + vectors @ make_cross_matrix(axis) * np.sin(angles)
        )

    @cached_property
    def clearance_m(self) -> float:
        """The camera's height above the scene directly below it, at least 1 m."""
        position = self.pose.position
        return max(float(position[2] - self.get_heights(position[None, :2])[0]), 1.0)
