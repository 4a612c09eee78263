"""Teach and repeat over the launch pad: keyframes of the climb locate the descent.

Each keyframe is registered to the one below it, so the chain's error vanishes toward the ground,
and so does any error of the lens or the mount that both directions share.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.observation import TelemetrySample

_WIDTH_PX = 400
_MAX_FEATURE_COUNT = 400
_CONTRAST_THRESHOLD = 0.01
_MAX_SLANT = 3.0  # horizontal metres per metre of height
_MIN_HEIGHT_M, _MAX_HEIGHT_M = 0.7, 150.0
_KEYFRAME_HEIGHT_RATIO = 1.3
_MAX_MATCH_HEIGHT_RATIO = 2.0
_MAX_UNMATCHED_S = 12.0  # of dead reckoning within the chain
_MAX_DESCRIPTOR_RATIO = 0.8
_FIXED_PIXEL_TOLERANCE_PX = 1.0
_INLIER_TOLERANCE = 0.03  # times the keyframe's height
_MIN_INLIER_COUNT = 12
_MIN_INLIER_SPREAD = 0.1  # times the keyframe's height; the aircraft's shadow is smaller
_MAX_ROTATION_DEG = 20.0
_MAX_SCALE_ERROR, _BAROMETER_ERROR_M = 0.2, 1.5


@dataclass(frozen=True)
class _Features:
    height_m: float
    pixels: Array
    ground_points: Array  # east and north of the camera, on the plane of the pad
    descriptors: Array


@dataclass(frozen=True)
class _Keyframe:
    features: _Features
    offset: Array  # of the camera, east and north of the pad


class PadTracker:
    """One instance serves one flight, from lift-off on."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera.scale_to_size(
            _WIDTH_PX, round(_WIDTH_PX * camera.height / camera.width)
        )
        self._detector = cv2.SIFT.create(_MAX_FEATURE_COUNT, contrastThreshold=_CONTRAST_THRESHOLD)
        self._keyframes: list[_Keyframe] = []
        self._offset = np.zeros(2)
        self._time_s: float | None = None
        self._unmatched_s = 0.0
        self.is_recording = True

    def update(
        self, image: Image, sensors: TelemetrySample, is_offset_needed: bool
    ) -> Array | None:
        """The camera's offset east and north of the pad, if this frame measures it.

        Without `is_offset_needed`, only frames that become keyframes are processed.
        """
        if self.is_recording:
            self._dead_reckon(sensors)
        top_height_m = self._keyframes[-1].features.height_m if self._keyframes else 0.0
        is_keyframe_due = (
            self.is_recording and sensors.height_m >= _KEYFRAME_HEIGHT_RATIO * top_height_m
        )
        if sensors.height_m < _MIN_HEIGHT_M:
            return None
        candidates = self._select_keyframes(sensors.height_m)
        if not (is_keyframe_due or (is_offset_needed and candidates)):
            return None
        if (features := self._extract_features(image, sensors)) is None:
            return None
        offset = _locate_features(features, candidates)
        if offset is not None:
            self._offset, self._unmatched_s = offset, 0.0
        if is_keyframe_due:
            self._keyframes.append(_Keyframe(features, self._offset))
        return offset

    def _dead_reckon(self, sensors: TelemetrySample) -> None:
        dt_s = 0.0 if self._time_s is None else sensors.time_s - self._time_s
        self._time_s = sensors.time_s
        self._offset = self._offset + np.array(sensors.velocity_m_s or (0.0, 0.0)) * dt_s
        # With GPS, the EKF's velocity does not drift.
        self._unmatched_s += 0.0 if sensors.gps else dt_s
        self.is_recording = bool(
            self._unmatched_s < _MAX_UNMATCHED_S
            and sensors.height_m < _MAX_HEIGHT_M
            and np.linalg.norm(self._offset) < 5 + sensors.height_m / 2
        )

    def _extract_features(self, image: Image, sensors: TelemetrySample) -> _Features | None:
        camera = self._camera
        small = downscale_image(image, camera.width, camera.height)
        keypoints, descriptors = self._detector.detectAndCompute(small, None)
        if len(keypoints) < _MIN_INLIER_COUNT:
            return None
        pixels = np.array([keypoint.pt for keypoint in keypoints])
        rays = camera.unproject(pixels) @ sensors.attitude.optical_to_world.T
        is_ground = np.hypot(rays[:, 0], rays[:, 1]) < -_MAX_SLANT * rays[:, 2]
        if is_ground.sum() < _MIN_INLIER_COUNT:
            return None
        points = sensors.height_m * rays[is_ground, :2] / -rays[is_ground, 2:]
        return _Features(sensors.height_m, pixels[is_ground], points, descriptors[is_ground])

    def _select_keyframes(self, height_m: float) -> list[_Keyframe]:
        """The two that are nearest in height."""

        def get_ratio(keyframe: _Keyframe) -> float:
            ratio = keyframe.features.height_m / height_m
            return max(ratio, 1 / ratio)

        nearest = sorted(self._keyframes, key=get_ratio)[:2]
        return [keyframe for keyframe in nearest if get_ratio(keyframe) < _MAX_MATCH_HEIGHT_RATIO]


def _locate_features(features: _Features, keyframes: list[_Keyframe]) -> Array | None:
    for keyframe in keyframes:
        if (translation := _register_features(features, keyframe.features)) is not None:
            return np.asarray(keyframe.offset + translation)
    return None


def _register_features(current: _Features, reference: _Features) -> Array | None:
    """The current camera's position relative to the reference's, by a similarity transform.

    Scale and rotation are free, so barometer and compass drift do not affect the result.
    """
    candidates = cv2.BFMatcher().knnMatch(current.descriptors, reference.descriptors, k=2)
    # Keyed by the reference feature, so that no feature counts twice.
    matches = {
        best.trainIdx: best.queryIdx
        for best, second in candidates
        if best.distance < _MAX_DESCRIPTOR_RATIO * second.distance
    }
    reference_indices, indices = np.array(list(matches.items()), int).reshape(-1, 2).T
    # Landing legs, an on-screen display and a frozen frame match at the same pixels.
    shifts_px = np.linalg.norm(
        current.pixels[indices] - reference.pixels[reference_indices], axis=1
    )
    has_moved = shifts_px > _FIXED_PIXEL_TOLERANCE_PX
    if has_moved.sum() < _MIN_INLIER_COUNT:
        return None
    targets = reference.ground_points[reference_indices[has_moved]]
    transform, inlier_mask = cv2.estimateAffinePartial2D(
        current.ground_points[indices[has_moved]],
        targets,
        ransacReprojThreshold=_INLIER_TOLERANCE * reference.height_m,
    )
    if transform is None or inlier_mask.sum() < _MIN_INLIER_COUNT:
        return None
    spread_m = float(np.linalg.norm(targets[inlier_mask.ravel() > 0].std(axis=0)))
    cosine, sine = transform[:, 0].tolist()
    scale_tolerance = _MAX_SCALE_ERROR + _BAROMETER_ERROR_M / current.height_m
    is_plausible = (
        spread_m > _MIN_INLIER_SPREAD * reference.height_m
        and abs(math.degrees(math.atan2(sine, cosine))) < _MAX_ROTATION_DEG
        and abs(math.log(max(math.hypot(cosine, sine), 1e-9))) < scale_tolerance
    )
    return np.asarray(transform[:, 2]) if is_plausible else None
