"""Operator texts for what self-calibration finds to differ from the settings."""

import numpy as np

from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, wrap_deg
from pilotage.onboard.localization.bias_estimator import BIAS_OFFSET
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.view_parameters import YAW_OFFSET, scale_focal_length

_SIGNIFICANCE_SD = 3.0
_MIN_LOG_FOCAL, _MIN_MOUNT_DEG, _MIN_OFFSET_M, _MIN_YAW_DEG = 0.05, 3.0, 18.0, 25.0


class Advisor:
    """A text is rewritten only when its value has changed by the amount that is worth a text."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._findings: dict[str, tuple[float, str]] = {}

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(text for _, text in self._findings.values())

    def update(self, biases: Gaussian, log_zoom: float, logged: Attitude, match: MapMatch) -> None:
        camera, mean, deviations = self._camera, biases.mean, biases.standard_deviations
        log_focal = mean[3] + log_zoom
        if self._has_changed("focal", log_focal, deviations[3], _MIN_LOG_FOCAL):
            found_deg = scale_focal_length(camera, log_focal).hfov_deg
            text = f"field of view is {found_deg:.0f}°, calibration says {camera.hfov_deg:.0f}°"
            self._findings["focal"] = log_focal, text
        # A rotation about the vertical cannot be told from a compass error, so it is left out.
        up = logged.optical_to_world[2]
        is_oblique = abs(up[1]) > 0.4
        sideways = np.array([0, -up[2] / up[1], 1] if is_oblique else [0, 1, -up[1] / up[2]])
        mount = biases.marginalise(slice(0, 3))
        for name, axis in (("pitch", np.eye(3)[0]), ("roll" if is_oblique else "pan", sideways)):
            angle = mount.transform(axis[None])
            angle_deg, sd_deg = np.degrees([angle.mean[0], angle.standard_deviations[0]])
            if self._has_changed(name, angle_deg, sd_deg, _MIN_MOUNT_DEG):
                self._findings[name] = angle_deg, f"add {angle_deg:+.0f}° to the mount's {name}"
        offset_m = float(np.linalg.norm(mean[BIAS_OFFSET]))
        if self._has_changed("offset", offset_m, deviations[BIAS_OFFSET].max(), _MIN_OFFSET_M):
            self._findings["offset"] = offset_m, f"the map lies {offset_m:.0f} m off GPS"
        error_deg = wrap_deg(-float(np.degrees(match.parameters[YAW_OFFSET])))
        if self._has_changed("compass", abs(error_deg), 0, _MIN_YAW_DEG):
            text = f"compass is {error_deg:+.0f}° off; heading from vision"
            self._findings["compass"] = abs(error_deg), text

    def _has_changed(self, name: str, value: float, sd: float, threshold: float) -> bool:
        if abs(value) < threshold / 2:
            self._findings.pop(name, None)
        if name in self._findings:
            return abs(value - self._findings[name][0]) > max(threshold / 2, 2 * sd)
        return abs(value) > max(threshold, _SIGNIFICANCE_SD * sd)
