"""Detection of images that say nothing about motion: featureless, frozen or fixed in the frame."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid, downscale_image
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import NoFixReason

_WIDTH_PX = 160
_MIN_DETAIL = 1.0  # intensity levels
_DETAIL_LIMIT = 8.0  # keeps an overlay's contrast from dominating a correlation
_STATIC_CORRELATION, _STATIC_SHIFT_PX = 0.9, 0.1
_MIN_EXPECTED_SHIFT_PX, _MIN_VISUAL_SPEED_M_S = 2.5, 1.5
_IDENTICAL_SHIFT_PX, _IDENTICAL_S = 0.015, 2.5  # no camera in flight is as still as this
# Compass, barometer and GPS drift while the camera is still, so only short intervals count.
_TELEMETRY_WINDOW_S = 3.0
_MASK_RATE, _MASK_INTERVAL_S, _MASK_MAX_CORRELATION = 0.12, 0.4, 0.7
_MASK_THRESHOLD = 0.7 * _DETAIL_LIMIT


@dataclass(frozen=True)
class _Reference:
    """The image when it last changed, and the telemetry that later motion is measured from."""

    detail: Array
    sample: TelemetrySample
    gps: Array | None
    visual_speed_m_s: float


def _correlate(first: Array, second: Array) -> float:
    first, second = first.ravel(), second.ravel()
    return float(first @ second / np.sqrt((first @ first) * (second @ second) + 1e-6))


def _estimate_shift_px(reference: Array, detail: Array) -> float:
    """The largest sub-pixel shift of any quadrant; infinite between different images.

    Sensor noise and a small changing overlay do not correlate with the gradient.
    """
    if _correlate(reference, detail) < _STATIC_CORRELATION:
        return np.inf
    difference, shift_px = detail - reference, 0.0
    for gradient in np.gradient(reference + detail):
        numerator, denominator = (
            cv2.resize(values, (2, 2), interpolation=cv2.INTER_AREA)
            for values in (gradient * difference, gradient**2)
        )
        shift_px = max(shift_px, float((2 * np.abs(numerator) / (denominator + 2)).max()))
    return shift_px


class ImageMonitor:
    def __init__(self) -> None:
        self.fixed_mask: Image | None = None
        """Non-zero where an overlay or a part of the aircraft stays while the ground moves."""
        self._reference: _Reference | None = None
        self._is_frozen, self._moved_s = False, 0.0
        self._mean_detail: Array | float = 0.0
        self._mask_sample: tuple[float, Array] | None = None

    def check_image(
        self,
        pyramid: ImagePyramid,
        sample: TelemetrySample,
        gps: Array | None,
        visual_speed_m_s: float,
        range_m: float,
    ) -> NoFixReason | None:
        """`visual_speed_m_s` is a lower bound, and `range_m` the distance to the scene."""
        camera = pyramid.camera
        rows = max(round(_WIDTH_PX * camera.height / camera.width), 8)
        grey = cv2.cvtColor(pyramid.get_level(_WIDTH_PX), cv2.COLOR_BGR2GRAY)
        image = downscale_image(grey, _WIDTH_PX, rows).astype(np.float32)
        detail = np.clip(image - cv2.blur(image, (9, 9)), -_DETAIL_LIMIT, _DETAIL_LIMIT)
        free = (
            None if self.fixed_mask is None else 255 - cv2.dilate(self.fixed_mask, np.ones((5, 5)))
        )
        if cv2.mean(np.abs(detail), free)[0] < _MIN_DETAIL:
            return NoFixReason.NO_DETAIL
        self._update_fixed_mask(sample.time_s, detail)

        reference, current = self._reference, _Reference(detail, sample, gps, visual_speed_m_s)
        shift_px = _estimate_shift_px(reference.detail, detail) if reference else np.inf
        if shift_px > _IDENTICAL_SHIFT_PX:
            self._moved_s = sample.time_s
        if reference is None or shift_px > _STATIC_SHIFT_PX:
            self._reference, self._is_frozen = current, False
            return None
        focal_px = camera.fx * _WIDTH_PX / camera.width
        expected_px = focal_px * _compute_expected_angle(reference, current, range_m)
        coasted_m = reference.visual_speed_m_s * (sample.time_s - reference.sample.time_s)
        has_stopped_abruptly = (
            reference.visual_speed_m_s > _MIN_VISUAL_SPEED_M_S
            and focal_px * coasted_m / range_m > 5 * _STATIC_SHIFT_PX
        )
        # Without the autopilot's velocity, nothing else would reveal a freeze during a hover.
        is_too_still = sample.velocity_m_s is None and sample.time_s - self._moved_s > _IDENTICAL_S
        self._is_frozen |= (
            has_stopped_abruptly or is_too_still or expected_px > _MIN_EXPECTED_SHIFT_PX
        )
        if sample.time_s - reference.sample.time_s > _TELEMETRY_WINDOW_S:
            self._reference = replace(current, detail=reference.detail)
        return NoFixReason.FROZEN_IMAGE if self._is_frozen else None

    def _update_fixed_mask(self, time_s: float, detail: Array) -> None:
        """Moving ground averages to zero; what is fixed in the frame does not."""
        previous_s, previous = self._mask_sample or (-np.inf, -detail)
        if time_s - previous_s < _MASK_INTERVAL_S:
            return
        if _correlate(previous, detail) < _MASK_MAX_CORRELATION:
            self._mask_sample = time_s, detail
            self._mean_detail += _MASK_RATE * (detail - self._mean_detail)
            mask = (np.abs(self._mean_detail) > _MASK_THRESHOLD).astype(np.uint8) * 255
            is_present = cv2.countNonZero(mask) > 0.005 * mask.size
            self.fixed_mask = cv2.dilate(mask, np.ones((3, 3))) if is_present else None


def _compute_expected_angle(reference: _Reference, current: _Reference, range_m: float) -> float:
    """The largest image motion, in radians, that any other sensor implies."""
    first, second = reference.sample, current.sample
    dt_s = second.time_s - first.time_s
    rotation = first.attitude.optical_to_world.T @ second.attitude.optical_to_world
    distances_m = [abs(second.height_m - first.height_m) / 2]
    if first.velocity_m_s and second.velocity_m_s:
        distances_m.append(np.hypot(*np.add(first.velocity_m_s, second.velocity_m_s)) * dt_s / 2)
    if reference.gps is not None and current.gps is not None:
        distances_m.append(np.hypot(*(current.gps - reference.gps)))
    # The first metre is within the sensors' noise.
    translation_rad = max(max(distances_m) - 1, 0) / range_m
    return max(float(np.linalg.norm(cv2.Rodrigues(rotation)[0])), translation_rad)
