"""Compensation for the weight that EKF3, up to 4.6, takes from a jammed GPS.

Those versions weight external positions by the GPS receiver's last reported accuracy. Jamming
raises it to 100 m, the filter's gains fall, and its estimate drifts metres from the feed. The
sd in use follows from the innovation test ratio, innovation / (gate * sd * sqrt(2)). Scaling the
innovation by a factor scales every gain alike, and changes no state of the autopilot.
"""

import math
from collections.abc import Mapping

import numpy as np

from pilotage.onboard.arrays import Array

_DEFAULT_GATE_PERCENT = 500.0
_SMOOTHING = 0.07  # per message: a time constant of 3 s
_TIMING_ERROR_M = 0.5  # of the innovation as computed here
_MIN_TEST_RATIO = 1e-4
_NOMINAL_SD_FACTOR = 2.0  # times EK3_POSNE_M_NSE; up to this the factor is 1
_DEGRADED_EXCESS = 4.0
_MIN_OBSERVABLE_INNOVATION_M = 0.3
_EXPONENT = 0.6
_MAX_FACTOR = 6.0  # keeps the crossover under 1 rad/s, for a loop delay of about 0.6 s
_MAX_FACTOR_STEP = 0.15  # per message
_MAX_LEAD_M = 25.0
# Over the pad, the feed is far more precise than EK3_POSNE_M_NSE lets the filter assume.
_PRECISE_SD_M, _PRECISE_FACTOR = 1.0, 2.0


class GainCompensator:
    def __init__(self) -> None:
        self._test_ratio = 0.0
        self.reset()

    def reset(self) -> None:
        self._mean_innovation_m = self._mean_test_ratio = 0.0
        self.factor = 1.0
        self._is_weight_degraded = False

    def receive_test_ratio(self, test_ratio: float) -> None:
        self._test_ratio = test_ratio if math.isfinite(test_ratio) else 0.0

    def compute_lead(
        self, innovation: Array, feed_sd_m: float, parameters: Mapping[str, float]
    ) -> Array:
        """What to add to a position that is `innovation` from the EKF's estimate."""
        distance_m = float(np.linalg.norm(innovation))
        lead_m = min((self.factor - 1) * distance_m, _MAX_LEAD_M)
        # The margin prevents a false detection. Afterwards it would only create a dead band.
        margin_m = 0.0 if self._is_weight_degraded else _TIMING_ERROR_M * self.factor
        sent_m = max(distance_m + lead_m - margin_m, 0.0)
        self._mean_innovation_m += _SMOOTHING * (sent_m - self._mean_innovation_m)
        self._mean_test_ratio += _SMOOTHING * (self._test_ratio - self._mean_test_ratio)
        target = _PRECISE_FACTOR if feed_sd_m < _PRECISE_SD_M else 1.0
        if self._mean_test_ratio > _MIN_TEST_RATIO:
            gate = max(parameters.get("EK3_POS_I_GATE", _DEFAULT_GATE_PERCENT) / 100, 1.0)
            sd_m = self._mean_innovation_m / (self._mean_test_ratio * gate * math.sqrt(2))
            excess = sd_m / (_NOMINAL_SD_FACTOR * parameters["EK3_POSNE_M_NSE"])
            if excess > _DEGRADED_EXCESS:
                self._is_weight_degraded = True
            elif excess < 1 and self._mean_innovation_m > _MIN_OBSERVABLE_INNOVATION_M:
                self._is_weight_degraded = False
            target = min(target * max(excess**_EXPONENT, 1.0), _MAX_FACTOR)
        self.factor = min(target, self.factor + _MAX_FACTOR_STEP)
        return innovation * (lead_m / max(distance_m, 1e-6))
