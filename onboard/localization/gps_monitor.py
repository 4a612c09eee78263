"""Whether GPS can be trusted: jamming, jumps, and disagreement that vision cannot have caused."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.result import GpsState

_DISAGREEMENT_M, _DISAGREEMENT_SD, _DISAGREEMENT_S = 14.0, 3.5, 1.5
_AGREEMENT_M, _AGREEMENT_SD, _AGREEMENT_S = 9.0, 2.0, 10.0
_MAX_AGREEMENT_M = 18.0
_MAX_GAP_S = 7.0
_MAX_SPEED_M_S, _JUMP_M = 60.0, 25.0
_JAMMING_DROPOUT_COUNT, _JAMMING_WINDOW_S = 2, 15.0
_UNSTEADY_S = 30.0


@dataclass(frozen=True)
class Residual:
    """A map fix minus GPS, with the covariance of everything that vision could have wrong."""

    difference: Gaussian
    is_vision_steady: bool  # its position and calibration have not jumped recently

    @property
    def distance_m(self) -> float:
        return float(np.linalg.norm(self.difference.mean))

    @property
    def is_disagreement(self) -> bool:
        is_large = self.distance_m > _DISAGREEMENT_M
        return is_large and self.difference.compute_distance() > _DISAGREEMENT_SD

    @property
    def is_agreement(self) -> bool:
        return self.distance_m < _AGREEMENT_M or (
            self.distance_m < _MAX_AGREEMENT_M
            and self.difference.compute_distance() < _AGREEMENT_SD
        )


class GpsMonitor:
    def __init__(self, is_contradicted: bool = False, unsteady_until_s: float = -np.inf) -> None:
        self.state = GpsState.ABSENT
        self.is_contradicted, self.unsteady_until_s = is_contradicted, unsteady_until_s
        self.is_revalidating = False
        """Whether GPS returned while vision navigated, and has not agreed with it since."""
        self._previous: tuple[float, Array] | None = None
        self._dropouts_s = deque([-np.inf] * _JAMMING_DROPOUT_COUNT, _JAMMING_DROPOUT_COUNT)
        self._compared_s = -np.inf
        self._agreeing_since_s = self._disagreeing_since_s = np.inf

    def update(
        self, time_s: float, gps: Array | None, is_matched: bool, residual: Residual | None
    ) -> GpsState:
        """All transitions. Only a frame that matched the map has a `residual`."""
        if gps is None:
            if self.state is not GpsState.ABSENT:
                self._dropouts_s.append(time_s)
            self.state, self._agreeing_since_s = GpsState.ABSENT, np.inf
            self.is_revalidating |= is_matched
            return self.state
        is_jammed = (
            self.state is GpsState.ABSENT and time_s - self._dropouts_s[0] < _JAMMING_WINDOW_S
        )
        if is_jammed or self._has_jumped(time_s, gps):
            self.unsteady_until_s, self._agreeing_since_s = time_s + _UNSTEADY_S, np.inf
        self._previous = time_s, gps

        if residual:
            self._update_residual_timers(time_s, residual)
            self.is_revalidating &= not residual.is_agreement
            is_clear = self.is_revalidating or residual.distance_m > 3 * _DISAGREEMENT_M
            if time_s - self._disagreeing_since_s >= (0 if is_clear else _DISAGREEMENT_S):
                self.is_contradicted = True
            elif time_s - self._agreeing_since_s >= _AGREEMENT_S:
                self.is_contradicted, self.unsteady_until_s = False, -np.inf
        is_suspect = self.is_contradicted or time_s < self.unsteady_until_s
        self.state = GpsState.SUSPECT if is_suspect else GpsState.GOOD
        return self.state

    def _has_jumped(self, time_s: float, gps: Array) -> bool:
        previous_s, previous = self._previous or (time_s, gps)
        limit_m = _JUMP_M + _MAX_SPEED_M_S * (time_s - previous_s)
        return bool(np.linalg.norm(gps - previous) > limit_m)

    def _update_residual_timers(self, time_s: float, residual: Residual) -> None:
        if time_s - self._compared_s > _MAX_GAP_S and residual.is_agreement:
            self._agreeing_since_s = np.inf
        self._compared_s = time_s
        is_attributed = residual.is_disagreement and residual.is_vision_steady
        self._disagreeing_since_s = (
            min(self._disagreeing_since_s, time_s) if is_attributed else np.inf
        )
        self._agreeing_since_s = (
            min(self._agreeing_since_s, time_s) if residual.is_agreement else np.inf
        )
