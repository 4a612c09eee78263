"""The prior probability of a match's location, which sets the evidence that confirms it."""

from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.position_filter import PositionFilter
from pilotage.onboard.localization.view_parameters import POSITION, YAW_OFFSET

# One refinement converges from anywhere in a cell of this size, so each cell is one hypothesis.
_CELL_M, _CELL_RAD = 25.0, np.radians(12)
_COMPASS_SD_RAD, _COMPASS_FAULT_PROBABILITY = np.radians(12), 0.3
_PRIOR_COMPONENTS = ((0.8, 18.0), (0.18, 70.0))  # weight and deviation; the rest is uniform
_PRIOR_DRIFT_M_S = 12.0
_UNIFORM_PROBABILITY = 0.02
_MATCH_SD_M, _USUAL_SQUARED_DISTANCE, _MAX_DISPLACEMENT_PENALTY = 2.0, 4.0, 8.0
_PENALTY_PER_SCENE, _USUAL_SHIFT_IN_SCENES = 8.0, 0.15
# A mosaic is a narrow strip, which fits wrong roads more often.
_MAX_FIRST_LOG_PRIOR, _MAX_FIRST_MOSAIC_LOG_PRIOR = -8.0, -10.0
_FIRST_RATIO_CAP, _CAPPED_LOG_PRIOR_RANGE = 12.0, 2.0
SMALL_FOOTPRINT_M = 80.0


@dataclass(frozen=True)
class PositionPrior:
    """Where GPS last put the camera on the map. It guides the search and never enters the track."""

    position: Array
    age_s: float  # zero while GPS is good

    @property
    def is_from_gps(self) -> bool:
        return self.age_s == 0

    @property
    def max_travel_m(self) -> float:
        return 2.5 * _PRIOR_DRIFT_M_S * self.age_s

    @property
    def search_radius_m(self) -> float:
        return 130 + self.max_travel_m


def _compute_cell_probability(offset: Array, variance: float, cell: float) -> float:
    """Of an isotropic Gaussian, for the cell at `offset`."""
    variance += cell**2 / (2 * np.pi)
    peak = (cell**2 / (2 * np.pi * variance)) ** (len(offset) / 2)
    return float(peak * np.exp(-(offset @ offset) / (2 * variance)))


def _compute_yaw_probability(offset_rad: float, variance: float, fault_probability: float) -> float:
    wrapped = np.array([(offset_rad + np.pi) % (2 * np.pi) - np.pi])
    near = _compute_cell_probability(wrapped, variance, _CELL_RAD)
    return float((1 - fault_probability) * near + fault_probability * _CELL_RAD / (2 * np.pi))


def compute_continuation_log_prior(
    match: MapMatch, track: PositionFilter, updated_position: Array, map_area_m2: float
) -> float:
    """`updated_position` is where `match` would move `track`."""
    expected = track.parameters
    offset, variances = match.parameters - expected.mean, expected.covariance.diagonal()
    position = _compute_cell_probability(offset[POSITION], variances[POSITION].mean(), _CELL_M)
    position += _UNIFORM_PROBABILITY * _CELL_M**2 / map_area_m2
    yaw = _compute_yaw_probability(offset[YAW_OFFSET], variances[YAW_OFFSET], 0.01)
    log_prior = float(np.log(position * yaw))
    penalty = compute_displacement_penalty(track.position, updated_position, match.scene_size_m)
    # A prior below the limit has charged for the displacement already.
    return max(log_prior - penalty, min(log_prior, -_MAX_DISPLACEMENT_PENALTY))


def compute_displacement_penalty(track: Gaussian, position: Array, scene_size_m: float) -> float:
    """The log odds that a match must add to move `track` to `position`.

    A view of a straight road also fits a little farther along it, within one cell of the prior.
    """
    distance = track.add_noise(np.full(2, _MATCH_SD_M**2)).compute_distance(position)
    penalty = max(distance**2 - _USUAL_SQUARED_DISTANCE, 0) / 2
    if scene_size_m < SMALL_FOOTPRINT_M:
        shift_in_scenes = float(np.linalg.norm(position - track.mean)) / scene_size_m
        penalty += _PENALTY_PER_SCENE * max(shift_in_scenes - _USUAL_SHIFT_IN_SCENES, 0)
    return min(penalty, _MAX_DISPLACEMENT_PENALTY)


def compute_relocation_log_prior(
    match: MapMatch, prior: PositionPrior | None, map_area_m2: float
) -> float:
    position = min(_CELL_M**2 / map_area_m2, 1)
    if prior:
        offset = match.parameters[POSITION] - prior.position
        drift_m = _PRIOR_DRIFT_M_S * prior.age_s
        position = _UNIFORM_PROBABILITY * position + sum(
            weight * _compute_cell_probability(offset, sd_m**2 + drift_m**2, _CELL_M)
            for weight, sd_m in _PRIOR_COMPONENTS
        )
    yaw_rad = match.parameters[YAW_OFFSET]
    yaw = _compute_yaw_probability(yaw_rad, _COMPASS_SD_RAD**2, _COMPASS_FAULT_PROBABILITY)
    return float(np.log(position * yaw))


def limit_first_track_evidence(log_prior: float, is_mosaic: bool) -> tuple[float, float]:
    """Return the log prior and the `ratio_cap` of a candidate on a map that may itself be wrong.

    GPS alone must not make such a match likely. The cap rises only as fast as a small prior
    falls, so that a less likely location is never easier to confirm.
    """
    limit = _MAX_FIRST_MOSAIC_LOG_PRIOR if is_mosaic else _MAX_FIRST_LOG_PRIOR
    shortfall = max(limit - _CAPPED_LOG_PRIOR_RANGE - log_prior, 0)
    return min(log_prior, limit), _FIRST_RATIO_CAP + shortfall
