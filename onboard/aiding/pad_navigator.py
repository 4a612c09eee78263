"""The pad's position during one flight, and measurements that lead back onto it.

Positions are east and north in the site's frame.
"""

import math
from dataclasses import replace

import numpy as np

from pilotage.onboard.aiding.feed import Measurement, MeasurementKind
from pilotage.onboard.arrays import Array
from pilotage.onboard.observation import TelemetrySample

ANCHORED_RADIUS_M = 5.0
"""The feed's radius relative to a stated launch point, whose own error the EKF need not know."""
_PAD_PRIORITY_HEIGHT_M = 30.0  # below this, the pad's keyframes are more accurate than the map
_HANDOVER_HEIGHT_M = 45.0  # leaves the EKF time to converge before `_PAD_PRIORITY_HEIGHT_M`
_AGREEMENT_M = 4.0
_SEARCH_RADIUS_M = 30.0
_GATE_M, _GATE_PER_HEIGHT = 10.0, 0.4
_MIN_RADIUS_M, _OFFSET_ERROR_PER_HEIGHT = 0.5, 0.1
_MAX_REFINEMENT_COUNT = 50


class PadNavigator:
    def __init__(self, pad: Array, is_anchored: bool) -> None:
        self.pad = pad
        self.is_anchored = is_anchored
        """Whether all positions still share the unknown error of a stated launch point."""
        self._correction = np.zeros(2)
        self._pad_weight = 0.0
        self._refinement_count = 0 if is_anchored else _MAX_REFINEMENT_COUNT
        self._is_map_sufficient = False
        self.is_near_pad = True

    @property
    def is_offset_needed(self) -> bool:
        """Matching a keyframe costs more than matching the map, so it is done only on demand."""
        is_refining = self._refinement_count < _MAX_REFINEMENT_COUNT
        return self.is_near_pad and (is_refining or not self._is_map_sufficient)

    def release_anchor(self, position: Array, anchored_position: Array) -> None:
        """The first absolute `position` shows the launch point's error, which the pad shares."""
        self.pad = self.pad + position - anchored_position
        self.is_anchored, self._correction = False, np.zeros(2)

    def make_measurement(
        self,
        fix: Measurement | None,
        pad_offset: Array | None,
        sensors: TelemetrySample,
        estimate: Measurement | None,
    ) -> Measurement | None:
        """Combine a frame's `fix` and `pad_offset`. `estimate` is the feed's previous position."""
        estimate = estimate and estimate.predict(sensors.time_s)
        is_map_fix = fix is not None and fix.kind == MeasurementKind.MAP
        self._is_map_sufficient = is_map_fix and sensors.height_m > _HANDOVER_HEIGHT_M
        if fix and is_map_fix and self.is_anchored:
            self.release_anchor(fix.position, (estimate or fix).position)
            estimate = fix
        if reference := estimate or fix:
            expected_offset = reference.position - self.pad
            distance_m = np.linalg.norm(expected_offset)
            self.is_near_pad = bool(distance_m < _SEARCH_RADIUS_M + sensors.height_m / 2)
            gate_m = _GATE_M + reference.radius_m + _GATE_PER_HEIGHT * sensors.height_m
            if pad_offset is not None and np.linalg.norm(pad_offset - expected_offset) > gate_m:
                pad_offset = None
        if fix and is_map_fix:
            self._refine_pad(fix, pad_offset, sensors.height_m)
        is_low = sensors.height_m <= _PAD_PRIORITY_HEIGHT_M and self.is_near_pad
        if pad_offset is not None:
            # Higher up, a mount error may bias the keyframes, so the fix must confirm them.
            is_confirmed = not fix or math.dist(self.pad + pad_offset, fix.position) < _AGREEMENT_M
            if self.is_anchored or is_low or is_confirmed:
                return self._measure_from_pad(fix, pad_offset, sensors)
        if is_map_fix and not is_low:
            self._correction = np.zeros(2)
        if fix is None:
            return None
        radius_m = min(fix.radius_m, ANCHORED_RADIUS_M) if self.is_anchored else fix.radius_m
        return replace(fix, position=fix.position + self._correction, radius_m=radius_m)

    def _measure_from_pad(
        self, fix: Measurement | None, pad_offset: Array, sensors: TelemetrySample
    ) -> Measurement:
        position = self.pad + pad_offset
        error_m = _MIN_RADIUS_M + _OFFSET_ERROR_PER_HEIGHT * sensors.height_m
        radius_m = min(error_m, ANCHORED_RADIUS_M)
        if fix:
            self._correction = position - fix.position
            return replace(fix, position=position, radius_m=radius_m, kind=MeasurementKind.PAD)
        velocity_m_s = np.array(sensors.velocity_m_s or (0.0, 0.0))
        return Measurement(sensors.time_s, position, velocity_m_s, radius_m, MeasurementKind.PAD)

    def _refine_pad(self, fix: Measurement, pad_offset: Array | None, height_m: float) -> None:
        """Average the first map fixes that see the pad. Later ones would move a landing target."""
        if not self.is_near_pad:
            self._refinement_count = _MAX_REFINEMENT_COUNT
        if pad_offset is None or self._refinement_count >= _MAX_REFINEMENT_COUNT:
            return
        weight = 1 / (fix.radius_m**2 + (_OFFSET_ERROR_PER_HEIGHT * height_m) ** 2)
        self._pad_weight += weight
        self._refinement_count += 1
        self.pad = self.pad + weight / self._pad_weight * (fix.position - pad_offset - self.pad)
