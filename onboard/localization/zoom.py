"""A change of focal length between two frames, from matched keypoints.

The map alone confuses a gradual zoom with a move towards rising ground. Two frames do not:
relief displaces a point only along the direction of travel, but a zoom also across it.
"""

from math import hypot, sqrt
from typing import NamedTuple

import cv2
import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.position_filter import PositionFilter
from pilotage.onboard.localization.view_parameters import MatchQuery

_WIDTH_PX = 320
_INTERVAL_S, _WINDOW_S = 0.45, 5.0
_THRESHOLD_SD, _MISCALIBRATION_FACTOR, _AMBIGUOUS_SD = 3.0, 2.5, 0.1
_DRIFT_HOLD_S, _DRIFT_SD_PER_ROOT_S = 25.0, 0.03
_KEYPOINT_COUNT, _MIN_MATCH_COUNT, _MAX_DISTANCE_RATIO = 300, 12, 0.8
_CORNER_THRESHOLDS = 35, 8  # the first is twice as fast, and suffices where contrast is high
_MIN_DESCENT = 0.25  # of a unit ray
_POINT_SD_PX, _YAW_SD_RAD = 0.8, 0.05
_RELIEF_SD = 0.3  # in heights of the camera
_LOSS_SCALES, _DERIVATIVE_STEP = (12, 8, 5, 3, 3, 3), 0.01
_MAX_FIT_SD, _SMALL_LOG_ZOOM, _MIN_INLIER_GAIN = 0.02, 0.06, 1.15
# What else scales the image, in log zoom: noise, and errors that grow with the camera's motion.
_BASE_SD, _HEIGHT_SD_M = 0.003, 0.25
_SD_PER_TRAVEL, _SD_PER_CLIMB, _SD_PER_TILT, _SD_PER_TURN = 0.02, 0.2, 0.25, 0.03


class Zoom(NamedTuple):
    log_scale: float  # of the focal length
    random_sd: float
    systematic_sd: float = 0.0

    @property
    def sd(self) -> float:
        return hypot(self.random_sd, self.systematic_sd)

    def compute_significance(self, systematic_factor: float) -> float:
        return abs(self.log_scale) / hypot(self.random_sd, systematic_factor * self.systematic_sd)


class _Features(NamedTuple):
    time_s: float
    query: MatchQuery
    log_zoom: float  # as estimated at `time_s`
    pixels: Array  # (n, 2) at the calibrated frame size
    descriptors: Array


class ZoomMonitor:
    def __init__(self) -> None:
        self._reference: _Features | None = None
        self._pending: list[tuple[float, Zoom]] = []  # recent steps that were not significant
        self._suspected_s = -np.inf

    def compute_drift_sd(self, time_s: float, dt_s: float) -> float:
        """Of the log zoom over `dt_s`, while a zoom that is too slow to measure is suspected.

        The error of focal length that such a zoom causes soon cancels it in `detect_zoom`.
        """
        is_suspected = time_s - self._suspected_s < _DRIFT_HOLD_S
        return _DRIFT_SD_PER_ROOT_S * sqrt(min(dt_s, _DRIFT_HOLD_S)) if is_suspected else 0.0

    def detect_zoom(
        self, time_s: float, query: MatchQuery, estimate: PositionFilter, scene_height_m: float
    ) -> Zoom | None:
        """A significant recent zoom that `estimate` lacks. The caller must apply it."""
        reference = self._reference
        if reference and time_s - reference.time_s < _INTERVAL_S:
            return None
        self._reference = current = _detect_features(time_s, query, estimate.log_zoom)
        parameters = estimate.parameters.mean
        step = reference and _measure_zoom(reference, current, parameters, scene_height_m)
        if reference is None or step is None:
            return None
        # The estimate may have followed this step already. Any other change of it is a correction.
        followed = np.median([0, step.log_scale, current.log_zoom - reference.log_zoom])
        step = step._replace(log_scale=step.log_scale - float(followed))
        self._pending = [(t, zoom) for t, zoom in self._pending if time_s - t < _WINDOW_S]
        self._pending.append((time_s, step))
        steps = [zoom for _, zoom in self._pending]
        totals = [_sum_steps(steps[first:]) for first in range(len(steps))]
        best = max(totals, key=lambda total: total.compute_significance(_MISCALIBRATION_FACTOR))
        if best.compute_significance(_MISCALIBRATION_FACTOR) > _THRESHOLD_SD:
            self._pending = []
            self._reference = current._replace(log_zoom=current.log_zoom + best.log_scale)
            return best
        if max(total.compute_significance(1) for total in totals) > _THRESHOLD_SD:
            # Travel with a wrong focal length looks the same, and following it would increase
            # that error. Either way, the focal length is now uncertain.
            self._pending, self._suspected_s = [], time_s
            return Zoom(0.0, _AMBIGUOUS_SD)
        return None


def _sum_steps(steps: list[Zoom]) -> Zoom:
    log_scales, random_sds, systematic_sds = zip(*steps, strict=True)
    return Zoom(sum(log_scales), hypot(*random_sds), sum(systematic_sds))


def _detect_features(time_s: float, query: MatchQuery, log_zoom: float) -> _Features:
    image, mask = cv2.cvtColor(query.pyramid.get_level(_WIDTH_PX), cv2.COLOR_BGR2GRAY), None
    if query.fixed_mask is not None:
        mask = (cv2.resize(query.fixed_mask, image.shape[::-1]) == 0).astype(np.uint8) * 255
    for threshold in _CORNER_THRESHOLDS:
        orb = cv2.ORB.create(_KEYPOINT_COUNT, nlevels=4, edgeThreshold=15, fastThreshold=threshold)
        keypoints, descriptors = orb.detectAndCompute(image, mask)
        if len(keypoints) >= _KEYPOINT_COUNT:
            break
    points = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))
    pixels = (points + 0.5) * query.pyramid.camera.width / image.shape[1] - 0.5
    return _Features(time_s, query, log_zoom, pixels, descriptors)


def _measure_zoom(
    previous: _Features, current: _Features, parameters: Array, scene_height_m: float
) -> Zoom | None:
    if min(len(previous.pixels), len(current.pixels)) < _MIN_MATCH_COUNT:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(previous.descriptors, current.descriptors, 2)
    matches = [a for a, b in pairs if a.distance < _MAX_DISTANCE_RATIO * b.distance]
    camera = current.query.correct_camera(parameters)
    previous_rays = camera.unproject(previous.pixels[[match.queryIdx for match in matches]])
    rays = camera.unproject(current.pixels[[match.trainIdx for match in matches]])
    first, second = (
        features.query.correct_attitude(parameters).optical_to_world
        for features in (previous, current)
    )
    is_usable = _is_descending(previous_rays, first) & _is_descending(rays, second)
    if is_usable.sum() < _MIN_MATCH_COUNT:
        return None
    climb = (current.query.height_m - previous.query.height_m) / scene_height_m
    targets = _intersect_ground(previous_rays[is_usable], first, 0) * (1 - climb)
    point_sd_rad = _POINT_SD_PX * camera.width / _WIDTH_PX / camera.fx
    fit = _fit_zoom(rays[is_usable], second, targets, point_sd_rad)
    if fit is None:
        return None
    zoom, travel = fit
    random_sd = hypot(
        zoom.random_sd,
        _BASE_SD,
        _HEIGHT_SD_M / scene_height_m,
        _SD_PER_TILT * float(np.linalg.norm(second[2] - first[2])),
        _SD_PER_TURN * float(np.linalg.norm(second[0] - first[0])),
    )
    return Zoom(zoom.log_scale, random_sd, hypot(_SD_PER_TRAVEL * travel, _SD_PER_CLIMB * climb))


def _is_descending(rays: Array, optical_to_world: Array) -> Array:
    return np.asarray(rays @ optical_to_world[2] < -_MIN_DESCENT * np.linalg.norm(rays, axis=1))


def _intersect_ground(rays: Array, optical_to_world: Array, log_zoom: float) -> Array:
    """East plus i times north, in heights of the camera."""
    world = rays * np.exp([-log_zoom, -log_zoom, 0]) @ optical_to_world.T
    return np.asarray((world[:, 0] + 1j * world[:, 1]) / np.maximum(-world[:, 2], 0.05))


def _fit_zoom(
    rays: Array, optical_to_world: Array, targets: Array, point_sd_rad: float
) -> tuple[Zoom, float] | None:
    """The zoom that makes `rays` meet `targets`, and the travel; None if no zoom fits as well."""
    points = _intersect_ground(rays, optical_to_world, 0)
    source, target = (np.column_stack([z.real, z.imag]) for z in (points, targets))
    similarity, _ = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=0.04)
    if similarity is None:
        return None
    point_sd = point_sd_rad * (1 + np.abs(targets) ** 2)

    def fit_motion(log_zoom: float, zoom_sd: float) -> tuple[float, Zoom, float]:
        """Fit zoom, yaw and shift. The first result is a soft count of the inliers."""
        offsets = targets - _intersect_ground(rays, optical_to_world, log_zoom)
        rotation, shift = 1 + 0j, complex(np.median(offsets.real), np.median(offsets.imag))
        prior_weight = np.diag([zoom_sd**-2, _YAW_SD_RAD**-2, 1, 1])
        for loss_scale in _LOSS_SCALES:
            points, stepped = (
                rotation * _intersect_ground(rays, optical_to_world, log_zoom + step)
                for step in (0, _DERIVATIVE_STEP)
            )
            columns = np.broadcast_arrays(
                (stepped - points) / _DERIVATIVE_STEP, 1j * points, 1, 1j, targets - points - shift
            )
            aligned = np.array(columns) * np.exp(-1j * np.angle(shift))
            along_sd = np.hypot(point_sd, _RELIEF_SD * abs(shift))
            rows = np.hstack([aligned.real / along_sd, aligned.imag / point_sd])
            squared = (rows[-1] ** 2).reshape(2, -1).sum(axis=0)
            rows = rows / np.tile(1 + squared / loss_scale**2, 2)
            covariance = np.linalg.inv(rows[:-1] @ rows[:-1].T + prior_weight)
            update = covariance @ rows[:-1] @ rows[-1]
            log_zoom, rotation = log_zoom + update[0], rotation * np.exp(1j * update[1])
            shift += complex(*update[2:])
        zoom = Zoom(float(log_zoom), float(np.sqrt(covariance[0, 0])))
        return float(np.exp(-squared / 4).sum()), zoom, abs(shift)

    count, zoom, travel = fit_motion(-np.log(np.hypot(*similarity[:, 0]) + 1e-3), 1)
    if zoom.sd > _MAX_FIT_SD or count < _MIN_MATCH_COUNT:
        return None
    # Walls and slopes give local minima at large zooms.
    is_small = abs(zoom.log_scale) < _SMALL_LOG_ZOOM
    return (zoom, travel) if is_small or count > _MIN_INLIER_GAIN * fit_motion(0, 1e-6)[0] else None
