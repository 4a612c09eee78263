"""The policy: which source the EKF should navigate on in flight."""

import math
from dataclasses import dataclass

from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.result import GpsState

MAX_PLAUSIBLE_DISTANCE_M = 100.0
_MIN_TOLERANCE_M = 10.0
_DEBOUNCE_S = 2.0  # the EKF's failsafe acts 7 s after its last position
_AGREEMENT_DURATION_S = 10.0
_DISAGREEMENT_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class VisionStatus:
    radius_m: float
    is_measured: bool  # false while it is dead-reckoned
    gps_distance_m: float | None


class SourceSelector:
    def __init__(self, now_s: float) -> None:
        self._fed_s = self._gps_failed_s = self._disagreed_s = now_s
        self._gps_good_s, self._implausible_s = now_s, -math.inf
        self._last_failure = GpsState.ABSENT

    def select_source(
        self, now_s: float, source: EkfSource, gps: GpsState, vision: VisionStatus | None
    ) -> EkfSource:
        """`source` is the current one; `vision` is None while the feed is withdrawn."""
        if vision:
            self._fed_s = now_s
            distance_m = vision.gps_distance_m or 0.0
            if distance_m > max(_MIN_TOLERANCE_M, 2 * vision.radius_m):
                self._disagreed_s = now_s
            if distance_m > MAX_PLAUSIBLE_DISTANCE_M:
                self._implausible_s = now_s
        elif self._implausible_s >= self._gps_failed_s:
            self._disagreed_s = now_s
        if gps != GpsState.GOOD:
            self._gps_failed_s = self._disagreed_s = now_s
            self._last_failure = gps
            # Switching resets the EKF's position, which a brief dropout does not justify for a
            # dead-reckoned one. With neither source, the failsafe is safer than a suspect GPS.
            is_lasting = now_s - self._gps_good_s >= _DEBOUNCE_S
            return EkfSource.VISION if vision and (vision.is_measured or is_lasting) else source
        self._gps_good_s = now_s
        return EkfSource.GPS if self._has_gps_passed(now_s) else source

    def _has_gps_passed(self, now_s: float) -> bool:
        good_for_s = now_s - self._gps_failed_s
        has_suspicion_ended = self._last_failure == GpsState.SUSPECT
        is_only_source = (
            now_s - self._fed_s >= _DEBOUNCE_S and self._implausible_s < self._gps_failed_s
        )
        return (
            ((has_suspicion_ended or is_only_source) and good_for_s >= _DEBOUNCE_S)
            or now_s - self._disagreed_s >= _AGREEMENT_DURATION_S
            # A disagreement that nothing attributes to GPS cannot block the return for ever.
            or good_for_s >= _DISAGREEMENT_TIMEOUT_S
        )
