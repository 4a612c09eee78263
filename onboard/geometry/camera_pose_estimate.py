"""The camera pose of a frame, with its uncertainty: localization's output to identification."""

from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.terrain import TerrainModel


@dataclass(frozen=True)
class CameraPoseEstimate:
    pose: Pose  # on the map if the frame matched it, else as GNSS has it
    camera: Camera  # the calibration, corrected for zoom and focal length error
    terrain: TerrainModel
    is_from_map: bool  # whether pose and terrain come from the map rather than the log
    position_sd_m: float
    yaw_sd_deg: float
    pitch_sd_deg: float
    map_offset: Array  # where the pose's frame has a point that GNSS puts at zero
    map_offset_sd_m: float = 0.0  # per axis

    @classmethod
    def from_telemetry(
        cls, pose: Pose, camera: Camera, terrain: TerrainModel
    ) -> "CameraPoseEstimate":
        """From GPS, compass and mount, with their typical standard deviations."""
        return cls(pose, camera, terrain, False, 5.0, 12.0, 4.0, np.zeros(2))
