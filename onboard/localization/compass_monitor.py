"""Tells a compass error from a rotated map, which match equally well.

Image motion against GPS gives the compass error without the map.
"""

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.priors import PositionPrior
from pilotage.onboard.localization.view_parameters import POSITION, YAW_OFFSET

_MIN_STEP_M, _MIN_DISTANCE_M, _MIN_COHERENCE = 0.7, 30.0, 0.85
_MAX_DEVIATION_RAD = np.radians(35)
_NEAR_PRIOR_M, _PIVOT_DIAMETER_M = 35.0, 120.0


class CompassMonitor:
    def __init__(self) -> None:
        self.is_map_proven = False
        """Set once a track was confirmed. Any later change of heading error is the compass's."""
        self._resultant, self._distance_m = 0j, 0.0
        self._first_agreement: Array | None = None

    @property
    def yaw_offset_rad(self) -> float | None:
        """To add to the logged yaw; None until it is measured."""
        is_measured = abs(self._resultant) > max(_MIN_DISTANCE_M, _MIN_COHERENCE * self._distance_m)
        return float(np.angle(self._resultant)) if is_measured else None

    @property
    def is_measuring(self) -> bool:
        return not self.is_map_proven and self.yaw_offset_rad is None

    def add_step(self, gps_shift: Array, image_shift: Array) -> None:
        """East and north over one interval; `image_shift` is in the logged compass's axes."""
        length_m = float(np.linalg.norm(gps_shift))
        if self.is_measuring and length_m > _MIN_STEP_M:
            angle_rad = np.arctan2(*gps_shift) - np.arctan2(*image_shift)
            self._resultant += length_m * np.exp(1j * angle_rad)
            self._distance_m += length_m

    def check_heading(self, parameters: Array, prior: PositionPrior | None) -> bool:
        """Whether a first match's heading can be believed."""
        measured_rad = self.yaw_offset_rad
        deviation_rad = np.angle(np.exp(1j * (parameters[YAW_OFFSET] - (measured_rad or 0))))
        if self.is_map_proven or abs(deviation_rad) < _MAX_DEVIATION_RAD:
            return True
        if measured_rad is not None or prior is None:
            return measured_rad is None
        distance_m = float(np.linalg.norm(parameters[POSITION] - prior.position))
        if prior.age_s or distance_m > _NEAR_PRIOR_M:
            return distance_m < _NEAR_PRIOR_M + prior.max_travel_m
        # A rotated map agrees with GPS only around its pivot, which may be the launch point.
        if self._first_agreement is None:
            self._first_agreement = prior.position
        return float(np.linalg.norm(prior.position - self._first_agreement)) > _PIVOT_DIAMETER_M
