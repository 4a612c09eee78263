"""Correction of a logged pose over the flight, without a map.

A grid filter holds the yaw and pitch offsets. Motion stereo measures the yaw offset without the
compass and triangulates the scene; the constellation of boxes then ties both offsets to the list.
"""

from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.ndimage import convolve1d
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.pose import Attitude, Pose, wrap_deg
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.constellation import (
    YAW_OFFSETS_DEG,
    YAW_STEP_DEG,
    score_constellation,
)
from pilotage.onboard.identification.motion_stereo import (
    Keyframe,
    StereoMeasurement,
    make_keyframe,
    measure_stereo,
    rotate_offsets,
)
from pilotage.onboard.identification.proposals import Proposals
from pilotage.onboard.identification.view import View

_PITCH_STEP_DEG = 1.5
_PITCH_OFFSETS_DEG = np.arange(-12, 13) * _PITCH_STEP_DEG
_COMPASS_FAULT_PROBABILITY = 0.05
# Per independent view: the random walk of (pitch, yaw), and the probability of a compass jump.
_DRIFT_DEG, _JUMP_PROBABILITY = np.array([0.7, 1.9]), 1e-3
_CONSTELLATION_WEIGHT = 0.8
_STEREO_BIAS_DEG, _STEREO_OUTLIER_PROBABILITY = np.array([1.5, 3.0]), 0.02
_MODE_HALF_WIDTH_DEG = (4.0, 6.0)
_MIN_ATTITUDE_SD_DEG = 1.2
_BASELINE_RANGE = (0.08, 0.6)  # of the clearance
_MIN_BASELINE_M = 4.0
_MAX_DIRECT_YAW_SD_DEG = 10.0  # a climb measures range but not heading
_KEYFRAME_COUNT, _POINTS_PER_KEYFRAME = 8, 40
_MAX_SURFACE_POINTS, _MEDIAN_NEIGHBOURS, _MIN_RELIEF_M = 120, 13, 3.0
_SURFACE_SCALE = 0.2  # the interpolation length, of the clearance


class PoseRefiner:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._posterior: Array | None = None  # (pitches, yaws)
        self._keyframe: Keyframe | None = None
        # East, north and height above the unrefined scene, of each keyframe's corners.
        self._scene_points: deque[Array] = deque(maxlen=_KEYFRAME_COUNT)
        self._surface: Array | None = None
        self._yaw_offset_deg = 0.0
        self.has_changed_mode = False
        """Whether the last `refine` abandoned the yaw offset of the one before."""

    def refine(
        self,
        logged: View,
        pyramid: ImagePyramid | None,
        proposals: Proposals,
        novelty: float,
        scatter_m: float,
    ) -> View:
        """`novelty` is the weight, 0 to 1, of this frame's boxes as new evidence."""
        if self._posterior is None:
            self._posterior = _make_prior(logged)
        elif novelty:
            variances = novelty * (_DRIFT_DEG / [_PITCH_STEP_DEG, YAW_STEP_DEG]) ** 2
            for axis, (variance, mode) in enumerate(
                zip(variances, ("reflect", "wrap"), strict=True)
            ):
                kernel = [variance / 2, 1 - variance, variance / 2]
                self._posterior = convolve1d(self._posterior, kernel, axis, mode=mode)
            self._posterior += novelty * _JUMP_PROBABILITY * self._posterior.mean(axis=1)[:, None]
        if pyramid and (measurement := self._measure(logged, pyramid)):
            likelihood = _compute_likelihood(measurement)
            self._posterior = _normalize(self._posterior * likelihood)
            self._add_scene_points(logged, measurement, self._posterior)
        view = self._apply_surface(logged)
        if novelty:
            marginal = self._posterior.sum(axis=1)
            rows = np.flatnonzero(marginal > 1e-3 * marginal.max())
            scores = score_constellation(
                self._catalogue, view, proposals, _PITCH_OFFSETS_DEG[rows], scatter_m
            )
            log_likelihood = np.full(self._posterior.shape, scores.min())
            log_likelihood[rows] = scores
            weight = _CONSTELLATION_WEIGHT * novelty
            self._posterior = _normalize(
                self._posterior * np.exp(weight * (log_likelihood - scores.max()))
            )
        view = _apply_mode(view, self._posterior)
        yaw_offset_deg = view.pose.attitude.yaw_deg - logged.pose.attitude.yaw_deg
        step_deg = abs(wrap_deg(yaw_offset_deg - self._yaw_offset_deg))
        self.has_changed_mode = step_deg > 2 * _MODE_HALF_WIDTH_DEG[1]
        self._yaw_offset_deg = yaw_offset_deg
        return view

    def _measure(self, logged: View, pyramid: ImagePyramid) -> StereoMeasurement | None:
        """Make a keyframe once the baseline is long enough, and compare it with the last one."""
        earlier, baseline_m = self._keyframe, np.inf
        if earlier:
            baseline_m = float(np.linalg.norm(logged.pose.position - earlier.pose.position))
            if baseline_m < max(_BASELINE_RANGE[0] * earlier.clearance_m, _MIN_BASELINE_M):
                return None
        self._keyframe = later = make_keyframe(pyramid, self._apply_surface(logged))
        if not earlier or not later or baseline_m > _BASELINE_RANGE[1] * earlier.clearance_m:
            return None
        return measure_stereo(earlier, later)

    def _add_scene_points(
        self, logged: View, measurement: StereoMeasurement, posterior: Array
    ) -> None:
        yaw_deg = YAW_OFFSETS_DEG[posterior.sum(axis=0).argmax()]
        if measurement.yaw_sd_deg < _MAX_DIRECT_YAW_SD_DEG:
            yaw_deg = measurement.yaw_offset_deg
        stride = -(-len(measurement.offsets) // _POINTS_PER_KEYFRAME)
        pitch_deg = posterior.sum(axis=1) @ _PITCH_OFFSETS_DEG
        (offsets,) = logged.tilt_vectors(measurement.offsets[::stride], np.array([pitch_deg]))
        points = logged.pose.position + rotate_offsets(offsets, yaw_deg)
        points[:, 2] -= logged.get_heights(points[:, :2])
        self._scene_points.append(points)
        self._surface = _filter_heights(np.vstack(self._scene_points))

    def _apply_surface(self, logged: View) -> View:
        if self._surface is None or not self._keyframe:
            return logged
        length_m = _SURFACE_SCALE * self._keyframe.clearance_m
        return replace(
            logged,
            get_heights=partial(_interpolate_heights, logged, self._surface, length_m),
            includes_roofs=True,
            height_sd_m=float(np.hypot(3.0, 0.04 * self._keyframe.clearance_m)),
        )


def _filter_heights(samples: Array) -> Array:
    """Replace heights by local medians: repeated windows give corners a wrong parallax."""
    subset = samples[:: 1 + len(samples) // _MAX_SURFACE_POINTS].copy()
    neighbour_count = min(_MEDIAN_NEIGHBOURS, len(samples))
    neighbours = KDTree(samples[:, :2]).query(subset[:, :2], neighbour_count)[1]
    subset[:, 2] = np.median(samples[neighbours, 2], axis=1)
    median_m = np.median(samples[:, 2])
    limit_m = 3 * np.median(np.abs(samples[:, 2] - median_m)) + _MIN_RELIEF_M
    subset[:, 2] = np.clip(subset[:, 2], median_m - limit_m, median_m + limit_m)
    return subset


def _interpolate_heights(logged: View, samples: Array, length_m: float, points: Array) -> Array:
    """Weight the (k, 3) `samples` by inverse distance, and add them to the logged heights."""
    weights = 1 / (1 + cdist(points, samples[:, :2], "sqeuclidean") / length_m**2)
    weights *= weights
    return np.asarray(logged.get_heights(points) + weights @ samples[:, 2] / weights.sum(axis=1))


def _normalize(weights: Array) -> Array:
    return np.asarray(weights / weights.sum() + 1e-30)


def _mix_uniform(residuals_deg: Array, sd_deg: float, outlier_probability: float) -> Array:
    density = _normalize(np.exp(-0.5 * (residuals_deg / sd_deg) ** 2) + 1e-30)
    return np.asarray((1 - outlier_probability) * density + outlier_probability / len(density))


def _make_prior(logged: View) -> Array:
    yaw_sd_deg = max(logged.yaw_sd_deg, YAW_STEP_DEG)
    pitch_sd_deg = max(logged.pitch_sd_deg, _PITCH_STEP_DEG)
    return np.outer(
        _mix_uniform(_PITCH_OFFSETS_DEG, pitch_sd_deg, 0.02),
        _mix_uniform(wrap_deg(YAW_OFFSETS_DEG), yaw_sd_deg, _COMPASS_FAULT_PROBABILITY),
    )


def _compute_likelihood(measurement: StereoMeasurement) -> Array:
    sds_deg = np.hypot(measurement.yaw_sd_deg, _STEREO_BIAS_DEG)
    climbs_deg = measurement.climb_sensitivity * _PITCH_OFFSETS_DEG
    residuals_deg = (
        np.clip(climbs_deg - measurement.climb_error_deg, -60, 60),
        wrap_deg(YAW_OFFSETS_DEG - measurement.yaw_offset_deg),
    )
    return np.outer(*map(_mix_uniform, residuals_deg, sds_deg, [_STEREO_OUTLIER_PROBABILITY] * 2))


def _add_offsets(pose: Pose, pitch_deg: float, yaw_deg: float) -> Pose:
    logged = pose.attitude
    return Pose(
        pose.position,
        Attitude(logged.roll_deg, logged.pitch_deg + pitch_deg, logged.yaw_deg + yaw_deg),
    )


def _apply_mode(view: View, posterior: Array) -> View:
    """Correct the attitude by the mean of the posterior's strongest mode."""
    row, column = np.unravel_index(posterior.argmax(), posterior.shape)
    pitches = _PITCH_OFFSETS_DEG - _PITCH_OFFSETS_DEG[row]
    yaws = wrap_deg(YAW_OFFSETS_DEG - YAW_OFFSETS_DEG[column])
    rows = np.abs(pitches) <= _MODE_HALF_WIDTH_DEG[0]
    columns = np.abs(yaws) <= _MODE_HALF_WIDTH_DEG[1]
    mode = posterior[rows][:, columns]
    means, sds = [], []
    for values, weights in ((pitches[rows], mode.sum(axis=1)), (yaws[columns], mode.sum(axis=0))):
        means.append(float(np.average(values, weights=weights)))
        variance = np.average((values - means[-1]) ** 2, weights=weights)
        sds.append(float(np.sqrt(variance + _MIN_ATTITUDE_SD_DEG**2)))
    pitch_deg, yaw_deg = _PITCH_OFFSETS_DEG[row] + means[0], YAW_OFFSETS_DEG[column] + means[1]
    # Registration absorbs any error within the mode, so no tolerance is narrower than it.
    ratio = _MODE_HALF_WIDTH_DEG[1] / _MODE_HALF_WIDTH_DEG[0]
    errors_deg = np.maximum(np.abs(yaws), ratio * np.abs(pitches)[:, None])
    tolerances_deg = _MODE_HALF_WIDTH_DEG[1] * np.array([1, 2, 4])
    probabilities = [posterior[errors_deg <= t].sum() / posterior.sum() for t in tolerances_deg]
    return replace(
        view,
        pose=_add_offsets(view.pose, pitch_deg, yaw_deg),
        pitch_sd_deg=sds[0],
        yaw_sd_deg=sds[1],
        get_attitude_probability=lambda angles_deg: np.interp(
            angles_deg, tolerances_deg, probabilities
        ),
    )
