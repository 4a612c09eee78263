"""A GPS receiver with the faults of ArduPilot's SITL, under the same parameter names."""

import math
from dataclasses import dataclass

import numpy as np

from pilotage.onboard.aiding.adapters.ardupilot import M_PER_DEGREE
from pilotage.onboard.arrays import Array
from pilotage.simulator.noise import CorrelatedNoise

GPS_FAULT_PARAMETERS = (
    "SIM_GPS_DISABLE",
    "SIM_GPS_JAM",
    "SIM_GPS_GLITCH_X",  # degrees of latitude
    "SIM_GPS_GLITCH_Z",  # metres
)
_PERIOD_S = 0.2
_MAX_SPOOFED_SPEED_M_S = 5.0  # a faster change of the offset is a jump


@dataclass(frozen=True)
class GpsMeasurement:
    """Errors are east and north, relative to the truth."""

    time_s: float
    has_fix: bool
    position_error: Array
    velocity_error: Array
    altitude_error_m: float
    accuracy_m: float


class MockGps:
    def __init__(self, parameters: dict[str, float], rng: np.random.Generator) -> None:
        self._parameters, self._rng = parameters, rng
        self._noise = [CorrelatedNoise(rng, 0.5, 90) for _ in range(2)]
        self._glitch_m = self._glitch_rate_m_s = 0.0
        self._outage_end_s = math.inf
        self._jamming_error = np.zeros(2)
        self._measurement = GpsMeasurement(-math.inf, False, np.zeros(2), np.zeros(2), 0, 0)

    def measure(self, now_s: float) -> GpsMeasurement:
        """Return the same object until the receiver's next update."""
        if now_s - self._measurement.time_s >= _PERIOD_S - 1e-6:
            self._measurement = self._compute_measurement(now_s)
        return self._measurement

    def _compute_measurement(self, now_s: float) -> GpsMeasurement:
        is_disabled, is_jammed, glitch_deg, altitude_error_m = (
            self._parameters[name] for name in GPS_FAULT_PARAMETERS
        )
        # A slow drift comes with a matching velocity, as from a competent spoofer.
        rate_m_s = (glitch_deg * M_PER_DEGREE - self._glitch_m) / _PERIOD_S
        rate_m_s *= abs(rate_m_s) < _MAX_SPOOFED_SPEED_M_S
        self._glitch_rate_m_s += 0.3 * (rate_m_s - self._glitch_rate_m_s)
        self._glitch_m = glitch_deg * M_PER_DEGREE
        position_error = np.array([noise.evaluate(now_s) for noise in self._noise])
        position_error[1] += self._glitch_m
        velocity_error = self._rng.normal([0, self._glitch_rate_m_s], 0.05)
        has_fix, accuracy_m = not is_disabled, 1.0
        if not is_jammed:
            self._outage_end_s, self._jamming_error = math.inf, np.zeros(2)
        else:  # a total outage, then intermittent false fixes
            self._outage_end_s = min(self._outage_end_s, now_s + self._rng.uniform(1, 6))
            has_fix = has_fix and now_s > self._outage_end_s and self._rng.random() < 0.45
            if self._rng.random() < 0.2:
                self._jamming_error = self._jamming_error + self._rng.uniform(-200, 200, 2)
            position_error += self._jamming_error
            velocity_error = self._rng.uniform(-400, 400, 2)
            accuracy_m = self._rng.uniform(0, 300)
        return GpsMeasurement(
            now_s, has_fix, position_error, velocity_error, altitude_error_m, accuracy_m
        )
