"""The camera pose for identification and geolocation: from the map, or else from the log."""

from dataclasses import replace

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.bias_estimator import BIAS_CALIBRATION, BIAS_OFFSET
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.position_filter import PositionFilter
from pilotage.onboard.localization.tracker import MapTracker, TrackingState
from pilotage.onboard.localization.view_parameters import (
    LEVEL,
    PARAMETER_COUNT,
    POSITION,
    YAW_OFFSET,
    MatchQuery,
)
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import RADIUS_IN_SD

LAUNCH_RADIUS_M = 50.0
"""By how much the operator's launch point may be wrong."""


class CameraPoseProvider:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._takeoff_amsl_m: float | None = None

    def estimate_from_track(
        self, query: MatchQuery, tracker: MapTracker, match: MapMatch | None, biases: Gaussian
    ) -> CameraPoseEstimate:
        # A match's errors of position, tilt and terrain cancel in the image, so it is kept whole.
        if match:
            parameters, position_sd_m, yaw_sd_deg, pitch_sd_deg = match.parameters, 1.5, 0.3, 0.3
        else:
            estimate = tracker.filter.condition(biases.marginalise(BIAS_CALIBRATION)).parameters
            parameters, deviations = estimate.mean, estimate.standard_deviations
            position_sd_m, pitch_sd_deg = deviations[POSITION].max(), 1.5
            yaw_sd_deg = min(np.degrees(deviations[YAW_OFFSET]) + 1, 12)
            if tracker.state is TrackingState.LAUNCHING:
                position_sd_m = LAUNCH_RADIUS_M / RADIUS_IN_SD
        position = np.append(parameters[POSITION], query.height_m)
        return CameraPoseEstimate(
            Pose(position, query.correct_attitude(parameters)),
            query.correct_camera(parameters),
            replace(tracker.terrain, level_m=parameters[LEVEL]),
            True,
            position_sd_m,
            yaw_sd_deg,
            pitch_sd_deg,
            biases.mean[BIAS_OFFSET],
            biases.standard_deviations[BIAS_OFFSET].max(),
        )

    def estimate_from_log(
        self, query: MatchQuery, sample: TelemetrySample, gps: Array, learnt: PositionFilter | None
    ) -> CameraPoseEstimate:
        """`learnt` supplies the calibration and the compass error that earlier matches found."""
        elevation = self._site.elevation
        if elevation and self._takeoff_amsl_m is None:
            self._takeoff_amsl_m = float(elevation.interpolate(gps))
        stated_m = sample.takeoff_amsl_m if self._site.elevation_datum == "sea-level" else None
        terrain = TerrainModel.from_prior(elevation, stated_m or self._takeoff_amsl_m or 0.0)
        parameters = learnt.parameters.mean if learnt else np.zeros(PARAMETER_COUNT)
        pose = Pose(np.append(gps, sample.height_m), query.correct_attitude(parameters))
        return CameraPoseEstimate.from_telemetry(pose, query.correct_camera(parameters), terrain)
