"""The track's position as a linear function of the constant biases."""

from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.bias_estimator import Comparison
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.position_filter import PositionFilter
from pilotage.onboard.localization.view_parameters import POSITION
from pilotage.onboard.observation import TelemetrySample

# Leaning roofs and seams stretch and turn the map by this much across one scene. The fit cannot
# see it, and extrapolates it to the camera.
_MAP_DISTORTION_SD_M = 1.4


@dataclass(frozen=True)
class LinearisedTrack:
    """The GNSS position is `position - jacobian @ biases`, with an error of `covariance`."""

    position: Array
    jacobian: Array  # (2, BIAS_COUNT)
    covariance: Array

    @classmethod
    def from_filter(cls, position_filter: PositionFilter, lever_ratio: float) -> "LinearisedTrack":
        """`lever_ratio` is the distance to the matched scene over that scene's size."""
        gain = position_filter.compute_calibration_gain()[POSITION]
        position, calibration = position_filter.position, position_filter.calibration
        distortion = (_MAP_DISTORTION_SD_M * lever_ratio) ** 2 * np.eye(2)
        return cls(
            position.mean - gain @ calibration.mean,
            np.column_stack([-gain, np.eye(2), position_filter.velocity]),
            position.covariance - gain @ calibration.covariance @ gain.T + distortion,
        )

    def correct_position(self, biases: Gaussian) -> Gaussian:
        error = biases.transform(self.jacobian)
        return Gaussian(self.position - error.mean, self.covariance + error.covariance)

    def compare(self, gps: Array, match: MapMatch, sample: TelemetrySample) -> Comparison:
        return Comparison(
            sample.time_s,
            self.position - gps,
            self.jacobian,
            self.covariance,
            match.scene_centre,
            match.scene_size_m,
            sample.attitude.heading_deg,
        )
