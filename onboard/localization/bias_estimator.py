"""Estimation from GPS of the constant errors: calibration, the map's offset and delay.

The track minus GPS is linear in these seven biases. A Gaussian process over the stored comparisons
models the rest: the error that one scene shares, the receiver's drift, and the offset's variation
from place to place. The posterior is a mixture over which biases are large, and over when GPS
began to drift away, so that a slow spoof is not absorbed.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.kalman import Gaussian, merge_components
from pilotage.onboard.localization.position_filter import CALIBRATION_PRIOR_SD

BIAS_CALIBRATION, BIAS_OFFSET = slice(0, 4), slice(4, 6)
BIAS_COUNT = 7  # the last is the delay

# Each bias is either nominal or faulty: pairs of prior probability and standard deviation.
_MOUNT_PRIORS = ((0.7, np.radians(1.5), 0.12), (0.3, CALIBRATION_PRIOR_SD[0], 0.4))  # and delay
_FOCAL_PRIORS = ((0.6, 0.025), (0.4, CALIBRATION_PRIOR_SD[3]))
_OFFSET_PRIORS = ((0.985, 7.0), (0.015, 55.0))
# What no number of frames averages out of vision's calibration: slopes, walls and lens distortion.
_VISION_BIAS_SD = np.array([*np.radians([1.5] * 3), 0.025])
_MIN_COMPONENT_WEIGHT = 0.03

_GPS_SD_M, _GPS_TIME_S, _WHITE_SD_M = 1.3, 60.0, 0.6
_SCENE_SHARE = 0.85
_OFFSET_FIELD_SD_M, _OFFSET_FIELD_LENGTH_M = 2.5, 3000.0
_DRIFT_SD_M_S, _DRIFT_LOG_ODDS = 0.6, -5.0
_EARLY_DRIFT_SD_M, _EARLY_DRIFT_LOG_ODDS, _DECISIVE_LOG_ODDS = 100.0, -5.5, 7.0
_DRIFT_AGES_S = np.array([4, 8, 14, 22, 32, 45, 62, 85, 115, 155, 210, 300.0])
_SAMPLE_INTERVAL_S, _MAX_SAMPLE_COUNT = 1.9, 56
_REFRESH_DISTANCE_M = 100.0


@dataclass(frozen=True)
class Comparison:
    """`difference` is `jacobian` times the biases, plus an error of `covariance`."""

    time_s: float
    difference: Array
    jacobian: Array  # (2, BIAS_COUNT)
    covariance: Array
    scene_centre: Array
    scene_size_m: float
    heading_deg: float


@dataclass(frozen=True)
class BiasPosterior:
    best: Gaussian
    """Corrects the fix."""
    conservative: Gaussian
    """Assumes nothing about which biases are small. Only this may mark GPS as suspect."""
    drift_onset_s: float  # infinite unless a drift of GPS is the likeliest explanation


@dataclass(frozen=True)
class _Quadratics:
    """Log densities `constant + vector @ x - x @ matrix @ x / 2`, stacked along the first axis."""

    matrix: Array
    vector: Array
    constant: Array

    @classmethod
    def from_gaussians(cls, components: list[tuple[float, Gaussian]]) -> "_Quadratics":
        weights, means, covariances = (
            np.array(part)
            for part in zip(*((w, g.mean, g.covariance) for w, g in components), strict=True)
        )
        matrix = np.linalg.inv(covariances)
        vector = (matrix @ means[..., None])[..., 0]
        normaliser = (vector * means).sum(axis=1) + np.linalg.slogdet(covariances)[1]
        return cls(matrix, vector, np.log(weights) - normaliser / 2)


class BiasEstimator:
    def __init__(self, centre: Array, learnt: tuple[float, Gaussian] | None = None) -> None:
        """`centre` is the priors' mean, and `learnt` an earlier posterior with its probability."""
        self._centre, self._learnt = centre, learnt
        self._comparisons: list[Comparison] = []
        self._likelihoods: _Quadratics | None = None
        self._onsets_s, self._location = np.array([np.inf]), np.zeros(2)
        self.allows_large_offset = True
        self._priors = self._build_priors()

    @property
    def has_comparisons(self) -> bool:
        return bool(self._comparisons)

    def forbid_large_offset(self) -> None:
        self.allows_large_offset = False
        self._priors = self._build_priors()

    def _build_priors(self) -> _Quadratics:
        """The last component is the widest; the one before differs from it only in the offset."""
        offsets = _OFFSET_PRIORS if self.allows_large_offset else _OFFSET_PRIORS[:1]
        share = 1 - self._learnt[0] if self._learnt else 1
        components = [self._learnt] if self._learnt else []
        for mount, focal, offset in product(_MOUNT_PRIORS, _FOCAL_PRIORS, offsets):
            deviations = np.array([*[mount[1]] * 3, focal[1], *[offset[1]] * 2, mount[2]])
            weight = share * mount[0] * focal[0] * offset[0]
            components.append((weight, Gaussian(self._centre, np.diag(deviations**2))))
        return _Quadratics.from_gaussians(components)

    def add_comparison(self, comparison: Comparison) -> bool:
        """False if it follows the previous one too closely to be kept."""
        comparisons = self._comparisons
        if comparisons and comparison.time_s - comparisons[-1].time_s < _SAMPLE_INTERVAL_S:
            return False
        comparisons.append(comparison)
        if len(comparisons) > _MAX_SAMPLE_COUNT:  # decimate them in proportion to their age
            times_s = np.array([c.time_s for c in comparisons])
            gaps = (times_s[2:] - times_s[:-2]) / (times_s[-1] - times_s[1:-1] + 30)
            del comparisons[1 + int(gaps.argmin())]
        self._likelihoods = None
        return True

    def discard_since(self, time_s: float) -> None:
        self._comparisons = [c for c in self._comparisons if c.time_s < time_s]
        self._likelihoods = None

    def compute_posterior(self, calibration: Gaussian, location: Array) -> BiasPosterior:
        """`calibration` is vision's own estimate, and `location` where the offset is needed."""
        has_moved = np.linalg.norm(location - self._location) > _REFRESH_DISTANCE_M
        if self._likelihoods is None or has_moved:
            self._location, self._likelihoods = location, self._compute_likelihoods(location)
        # Vision's estimate includes the wide prior, which each component replaces.
        weight, wide_weight = np.linalg.inv(calibration.covariance), CALIBRATION_PRIOR_SD**-2
        vision_matrix = weight - np.diag(wide_weight)
        vision_vector = weight @ calibration.mean - wide_weight * self._centre[BIAS_CALIBRATION]
        discount = np.linalg.inv(np.eye(4) + vision_matrix * _VISION_BIAS_SD**2)
        gps, priors = self._likelihoods, self._priors
        matrix = gps.matrix[:, None] + priors.matrix
        vector = gps.vector[:, None] + priors.vector
        matrix[..., BIAS_CALIBRATION, BIAS_CALIBRATION] += discount @ vision_matrix
        vector[..., BIAS_CALIBRATION] += discount @ vision_vector
        covariances = np.linalg.inv(matrix)
        means = (covariances @ vector[..., None])[..., 0]
        log_weights = gps.constant[:, None] + priors.constant
        log_weights += ((vector * means).sum(axis=2) - np.linalg.slogdet(matrix)[1]) / 2

        best, weights = merge_components(
            means.reshape(-1, BIAS_COUNT),
            covariances.reshape(-1, BIAS_COUNT, BIAS_COUNT),
            log_weights.ravel(),
            _MIN_COMPONENT_WEIGHT,
        )
        by_onset = np.logaddexp.reduce(log_weights, axis=1)
        conservative, _ = merge_components(means[:, -1], covariances[:, -1], by_onset, 0.1)
        if by_onset[-1] > max(by_onset[0] + _DECISIVE_LOG_ODDS, by_onset.max() - 2):
            # A large offset that keeps changing is a drift of GPS, not a map offset.
            index = -2 if self.allows_large_offset else -1
            conservative = Gaussian(means[-1, index], covariances[-1, index])
        onset = weights.reshape(log_weights.shape).sum(axis=1).argmax()
        return BiasPosterior(best, conservative, float(self._onsets_s[onset]))

    def _compute_likelihoods(self, location: Array) -> _Quadratics:
        """The comparisons' likelihood of the biases: without drift, then for each onset."""
        comparisons = self._comparisons
        if not comparisons:
            self._onsets_s = np.array([np.inf])
            return _Quadratics(
                np.zeros((1, BIAS_COUNT, BIAS_COUNT)), np.zeros((1, BIAS_COUNT)), np.zeros(1)
            )
        times_s = np.array([c.time_s for c in comparisons])
        ages_s = _DRIFT_AGES_S[: np.searchsorted(_DRIFT_AGES_S, np.ptp(times_s)) + 1]
        onsets_s = np.maximum(times_s[-1] - ages_s, times_s[0])
        self._onsets_s = np.array([np.inf, *onsets_s, times_s[0]])
        # Each hypothesis adds a ramp and a step. Only the last one has a step: its drift began
        # before the first comparison, and must not be taken for the map's offset.
        shapes = np.zeros((len(times_s), len(self._onsets_s), 2))
        shapes[..., 0] = np.maximum(times_s[:, None] - self._onsets_s, 0) * _DRIFT_SD_M_S
        shapes[:, -1, 1] = _EARLY_DRIFT_SD_M
        columns = np.column_stack(
            [
                np.concatenate([c.jacobian for c in comparisons]),
                np.concatenate([c.difference for c in comparisons]),
                np.kron(shapes.reshape(len(times_s), -1), np.eye(2)),
            ]
        )
        root = np.linalg.cholesky(_compute_error_covariance(comparisons, location))
        whitened = solve_triangular(root, columns, lower=True, check_finite=False)
        fixed = whitened[:, : BIAS_COUNT + 1]
        drift = whitened[:, BIAS_COUNT + 1 :].T.reshape(len(self._onsets_s), 4, -1)
        drift_weight = drift @ drift.transpose(0, 2, 1) + np.eye(4)
        cross = drift @ fixed
        gram = fixed.T @ fixed - cross.transpose(0, 2, 1) @ np.linalg.solve(drift_weight, cross)
        constant = -(gram[:, -1, -1] + np.linalg.slogdet(drift_weight)[1]) / 2
        constant[1:-1] += _DRIFT_LOG_ODDS
        constant[-1] += _EARLY_DRIFT_LOG_ODDS
        return _Quadratics(gram[:, :-1, :-1], gram[:, :-1, -1], constant)


def _compute_error_covariance(comparisons: list[Comparison], location: Array) -> Array:
    times_s, sizes_m, headings_deg = np.array(
        [(c.time_s, c.scene_size_m, c.heading_deg) for c in comparisons]
    ).T
    east, north = (np.array([c.scene_centre for c in comparisons]) - location).T
    distances_m = np.hypot(east[:, None] - east, north[:, None] - north)
    turns_deg = np.abs((headings_deg[:, None] - headings_deg + 180) % 360 - 180)
    scene = np.exp(-distances_m / np.median(sizes_m) - turns_deg / 180) * _SCENE_SHARE
    np.fill_diagonal(scene, 1)

    # The offset's variation is relative to its value at `location`.
    to_location = np.exp(-np.hypot(east, north) / _OFFSET_FIELD_LENGTH_M)
    field = np.exp(-distances_m / _OFFSET_FIELD_LENGTH_M) - to_location[:, None] - to_location + 1
    isotropic = (
        _OFFSET_FIELD_SD_M**2 * field
        + _GPS_SD_M**2 * np.exp(-np.abs(times_s[:, None] - times_s) / _GPS_TIME_S)
        + _WHITE_SD_M**2 * np.eye(len(times_s))
    )
    roots = np.linalg.cholesky(np.array([c.covariance for c in comparisons])).reshape(-1, 2)
    covariance = roots @ roots.T * scene.repeat(2, axis=0).repeat(2, axis=1)
    for axis in (0, 1):
        covariance[axis::2, axis::2] += isotropic
    return np.asarray(covariance)
