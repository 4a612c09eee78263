"""The errors of ArduPilot 4.6's EKF3, with those of its rules that matter to aiding.

The state is the estimate minus the truth, so no inertial sensor has to be simulated.
"""

import math
from enum import Enum, auto

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.simulator.mock_autopilot.gps import GpsMeasurement
from pilotage.simulator.noise import CorrelatedNoise

_POSITION, _VELOCITY = 0, 1
_GATE_SD = 5.0
_ACCELERATION_NOISE_M2_S3 = 0.03
_GPS_VELOCITY_SD_M_S = 0.3
_POSITION_TIMEOUT_S = 7.0
_AIDING_TIMEOUT_S = 15.0
_BAROMETER_RESET_S = 7.0
_AIRSPEED_TIME_CONSTANT_S = 3.0


class NavigationState(Enum):
    NOT_AIDING = auto()  # position and sea-level altitude are stale
    NAVIGATING = auto()
    TIMED_OUT = auto()  # no position is fused, and the estimate is still propagated


class MockEkf:
    def __init__(self, parameters: dict[str, float], rng: np.random.Generator) -> None:
        self._parameters = parameters
        self._acceleration_bias = [CorrelatedNoise(rng, 0.02, 60) for _ in range(2)]
        self._wind_error = [CorrelatedNoise(rng, 0.4, 300) for _ in range(2)]
        self._errors = np.zeros((2, 2))  # position and velocity, by east and north
        self._covariance = np.eye(2)  # the same for both axes
        self._now_s = self._fusion_time_s = self._height_reset_time_s = -math.inf
        self._gps_accuracy_m: float | None = None
        self._reset_counter = 0
        self._needs_position_reset = False
        self.state = NavigationState.NOT_AIDING
        self.source_set = 1
        self.height_error_m = self.position_test_ratio = 0.0
        self.is_velocity_rejected = False

    @property
    def position_error(self) -> Array:
        return np.asarray(self._errors[_POSITION])

    @property
    def velocity_error(self) -> Array:
        return np.asarray(self._errors[_VELOCITY])

    @property
    def position_source(self) -> str | None:
        value = self._parameters.get(f"EK3_SRC{self.source_set}_POSXY", 0)
        return {3: "gps", 6: "vision"}.get(round(value))

    def select_source_set(self, source_set: int) -> None:
        if source_set != self.source_set:
            self.source_set, self._needs_position_reset = source_set, True
            self.is_velocity_rejected = False

    def predict(self, now_s: float, dt_s: float, has_airspeed: bool) -> None:
        """With `has_airspeed`, the filter dead-reckons on the learnt wind and never times out."""
        self._now_s, unaided_s = now_s, now_s - self._fusion_time_s
        transition = np.array([[1, dt_s], [0, 1]])
        self._errors = transition @ self._errors
        self._covariance = transition @ self._covariance @ transition.T
        self._covariance[_VELOCITY, _VELOCITY] += _ACCELERATION_NOISE_M2_S3 * dt_s
        self._errors[_VELOCITY] += [dt_s * bias.evaluate(now_s) for bias in self._acceleration_bias]
        if now_s - self._height_reset_time_s > _BAROMETER_RESET_S:
            self.height_error_m = 0.0
        if self.state == NavigationState.NOT_AIDING:
            self._errors[_VELOCITY] = 0
        elif has_airspeed:
            if unaided_s > 1:
                wind_error = np.array([error.evaluate(now_s) for error in self._wind_error])
                gain = dt_s / _AIRSPEED_TIME_CONSTANT_S
                self._errors[_VELOCITY] += gain * (wind_error - self.velocity_error)
        elif unaided_s > _AIDING_TIMEOUT_S:
            self.state = NavigationState.NOT_AIDING
        elif unaided_s > _POSITION_TIMEOUT_S:
            self.state = NavigationState.TIMED_OUT

    def fuse_gps(self, measurement: GpsMeasurement) -> None:
        # The last reported accuracy is kept whichever source is in use.
        self._gps_accuracy_m = measurement.accuracy_m
        if self.position_source == "gps":
            self._fuse_position(measurement.position_error, self._get_gps_sd_m())
            self.is_velocity_rejected = not self._fuse(
                _VELOCITY, measurement.velocity_error, _GPS_VELOCITY_SD_M_S
            )

    def fuse_vision_position(
        self, error: Array, height_error_m: float, sd_m: float, reset_counter: int
    ) -> None:
        is_reset, self._reset_counter = reset_counter != self._reset_counter, reset_counter
        if self.position_source != "vision":
            return
        if self.state == NavigationState.NOT_AIDING:  # whatever EK3_SRCn_POSZ says
            self.height_error_m, self._height_reset_time_s = height_error_m, self._now_s
        self._needs_position_reset |= is_reset
        sd_m = max(sd_m, self._parameters["VISO_POS_M_NSE"])
        self._fuse_position(error, sd_m if self._gps_accuracy_m is None else self._get_gps_sd_m())

    def fuse_vision_velocity(self, error: Array) -> None:
        if self._parameters.get(f"EK3_SRC{self.source_set}_VELXY") == 6:
            sd_m_s = self._parameters["VISO_VEL_M_NSE"]
            self.is_velocity_rejected = not self._fuse(_VELOCITY, error, sd_m_s)

    def _get_gps_sd_m(self) -> float:
        return min(max(self._gps_accuracy_m or 0, self._parameters["EK3_POSNE_M_NSE"]), 100)

    def _fuse_position(self, error: Array, sd_m: float) -> None:
        """An outlier is rejected, but one that lasts until the timeout is adopted."""
        is_timed_out = self._now_s - self._fusion_time_s > _POSITION_TIMEOUT_S - 0.5
        if self._needs_position_reset or is_timed_out or self.state != NavigationState.NAVIGATING:
            self._errors[_POSITION] = error
            self._covariance = np.diag([sd_m**2, min(self._covariance[_VELOCITY, _VELOCITY], 1)])
        elif not self._fuse(_POSITION, error, sd_m):
            return
        self.state, self._needs_position_reset = NavigationState.NAVIGATING, False
        self._fusion_time_s = self._now_s

    def _fuse(self, row: int, error: Array, sd: float) -> bool:
        """Return whether the measurement passed the innovation gate."""
        innovation, variance = error - self._errors[row], self._covariance[row, row] + sd**2
        test_ratio = math.sqrt(innovation @ innovation / (2 * variance)) / _GATE_SD
        if row == _POSITION:
            self.position_test_ratio = test_ratio
        if test_ratio > 1:
            return False
        gain = self._covariance[row] / variance
        self._errors += np.outer(gain, innovation)
        self._covariance -= np.outer(gain, self._covariance[row])
        return True
