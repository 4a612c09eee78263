"""The eight unknowns that relate a frame and its telemetry to the map."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.localization.rectification import Footprint

POSITION = slice(0, 2)
"""East and north of the camera on the map, in metres."""
YAW_OFFSET = 2
"""Radians added to the logged yaw."""
MOUNT = slice(3, 6)
"""A rotation vector in optical axes, applied to the logged attitude."""
LOG_FOCAL = 6
"""The logarithm of the true focal length over the calibrated one."""
LEVEL = 7
"""The mean height of the visible scene, in metres above the elevation model or take-off."""
CALIBRATION = slice(3, 7)
PARAMETER_COUNT = 8


def scale_focal_length(camera: Camera, log_scale: float) -> Camera:
    scale = float(np.exp(log_scale))
    return replace(camera, fx=camera.fx * scale, fy=camera.fy * scale)


@lru_cache(maxsize=256)
def _scale_camera_coarsely(camera: Camera, step_count: int) -> Camera:
    """In steps of 2%, so that the camera's cached rays are reused."""
    return scale_focal_length(camera, step_count / 50)


@dataclass(frozen=True)
class ViewGeometry:
    pose: Pose
    camera: Camera
    footprint: Footprint

    @property
    def scene_direction(self) -> Array:
        """East and north from the camera to the footprint's centre, per metre of height."""
        return self.footprint.get_centre(self.pose.attitude)


@dataclass(frozen=True)
class MatchQuery:
    """A frame with its logged attitude and its height above take-off."""

    pyramid: ImagePyramid
    attitude: Attitude
    height_m: float
    fixed_mask: Image | None = None  # non-zero where the frame does not show the ground
    is_inverted: bool = False  # match the negative, as a thermal camera of the other polarity needs

    def correct_attitude(self, parameters: Array) -> Attitude:
        rotation = self.attitude.optical_to_world @ cv2.Rodrigues(parameters[MOUNT])[0]
        return Attitude.from_optical_matrix(rotation).add_yaw(np.degrees(parameters[YAW_OFFSET]))

    def correct_camera(self, parameters: Array) -> Camera:
        return scale_focal_length(self.pyramid.camera, parameters[LOG_FOCAL])

    def compute_geometry(self, parameters: Array) -> ViewGeometry | None:
        """None if the camera sees too little ground under these parameters."""
        attitude, camera = self.correct_attitude(parameters), self.correct_camera(parameters)
        coarse = _scale_camera_coarsely(self.pyramid.camera, round(parameters[LOG_FOCAL] * 50))
        footprint = Footprint.from_camera(coarse, attitude)
        pose = Pose(np.append(parameters[POSITION], self.height_m), attitude)
        return ViewGeometry(pose, camera, footprint) if footprint else None
