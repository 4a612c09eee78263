"""The continuous position that the autopilot is fed, from intermittent measurements.

Positions are east and north in the site's frame.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from pilotage.onboard.arrays import Array

MAX_RADIUS_M = 25.0
_MEASUREMENT_LIFETIME_S = 0.6  # after its arrival; the EKF's velocity then takes over
# The 95% growth of an EKF's position error after position-only aiding with an sd of 3 m.
_VELOCITY_ERROR_M_S, _ACCELERATION_ERROR_M_S2 = 1.0, 0.12
_RELOCK_JUMP_M, _MAX_UNSLEWED_JUMP_M = 2.5, 10.0
_MAX_SLEW_DISTANCE_M = 150.0
_MAX_SLEW_SPEED_M_S, _SLEW_ACCELERATION_M_S2 = 2.0, 0.3


class MeasurementKind(Enum):
    """The sensor or assumption from which a position is derived."""

    MAP = auto()
    ODOMETRY = auto()
    PAD = auto()
    GROUND = auto()  # the vehicle stands still
    INERTIAL = auto()


@dataclass(frozen=True)
class Measurement:
    time_s: float
    position: Array
    velocity_m_s: Array
    radius_m: float
    kind: MeasurementKind

    def predict(self, time_s: float) -> "Measurement":
        position = self.position + self.velocity_m_s * (time_s - self.time_s)
        return replace(self, time_s=time_s, position=position)


class PositionFeed:
    """Dead-reckons between measurements, and turns their jumps into slow ramps."""

    def __init__(self) -> None:
        self.estimate: Measurement | None = None
        """The best position at the last step, or None while the feed is withdrawn."""
        self.last_measurement: Measurement | None = None
        self._received_s = -math.inf
        self._slew_offset = np.zeros(2)
        self.slew_velocity_m_s = np.zeros(2)
        self.reset_count = 0

    @property
    def output(self) -> Measurement | None:
        """`estimate`, less the part of its jumps that the EKF has not been given yet."""
        return self.estimate and replace(
            self.estimate,
            position=self.estimate.position + self._slew_offset,
            velocity_m_s=self.estimate.velocity_m_s + self.slew_velocity_m_s,
        )

    def receive(self, measurement: Measurement, now_s: float, ekf_position: Array | None) -> None:
        """`ekf_position` is given while the EKF navigates on this feed; only then is it slewed."""
        previous = self.estimate and self.estimate.predict(now_s)
        self.estimate = current = measurement.predict(now_s)
        self.last_measurement, self._received_s = measurement, now_s
        if ekf_position is None:
            self._clear_slew()
        elif previous is None:
            self._slew_offset = ekf_position - current.position
        else:
            jump = current.position - previous.position
            is_relock = previous.kind != current.kind
            if np.linalg.norm(jump) > (_RELOCK_JUMP_M if is_relock else _MAX_UNSLEWED_JUMP_M):
                self._slew_offset = self._slew_offset - jump
        if np.linalg.norm(self._slew_offset) > _MAX_SLEW_DISTANCE_M:
            self._clear_slew()
            self.reset_count += 1

    def hold_position(self, position: Array, radius_m: float, now_s: float) -> None:
        """For a vehicle on the ground. If `position` is new, the EKF is reset to it."""
        output = self.output
        if output is None or np.linalg.norm(output.position - position) > _RELOCK_JUMP_M:
            self.reset_count += 1
        self.receive(
            Measurement(now_s, position, np.zeros(2), radius_m, MeasurementKind.GROUND),
            now_s,
            None,
        )

    def withdraw(self) -> None:
        self.estimate = self.last_measurement = None
        self._clear_slew()

    def advance(self, now_s: float, ekf_velocity_m_s: Array | None) -> None:
        """Move `estimate` to `now_s`, and withdraw it if its radius passes `MAX_RADIUS_M`."""
        estimate, measurement = self.estimate, self.last_measurement
        if estimate is None or measurement is None:
            return
        self._advance_slew(now_s - estimate.time_s)
        self.estimate = estimate.predict(now_s)
        if now_s - self._received_s <= _MEASUREMENT_LIFETIME_S:
            return
        radius_m = compute_coasted_radius(measurement.radius_m, now_s - measurement.time_s)
        if ekf_velocity_m_s is None or radius_m > max(MAX_RADIUS_M, measurement.radius_m + 1):
            self.withdraw()
        else:
            position = self.estimate.position
            self.estimate = Measurement(
                now_s, position, ekf_velocity_m_s, radius_m, MeasurementKind.INERTIAL
            )

    def _clear_slew(self) -> None:
        self._slew_offset, self.slew_velocity_m_s = np.zeros(2), np.zeros(2)

    def _advance_slew(self, dt_s: float) -> None:
        """Drive the offset to zero with bounded speed and acceleration."""
        distance_m = float(np.linalg.norm(self._slew_offset))
        braking_speed = min(math.sqrt(_SLEW_ACCELERATION_M_S2 * distance_m), 0.5 * distance_m)
        speed_m_s = min(_MAX_SLEW_SPEED_M_S, braking_speed)
        change = -self._slew_offset * speed_m_s / max(distance_m, 1e-9) - self.slew_velocity_m_s
        limit = _SLEW_ACCELERATION_M_S2 * dt_s
        scale = min(limit / max(float(np.linalg.norm(change)), 1e-9), 1.0)
        self.slew_velocity_m_s = self.slew_velocity_m_s + change * scale
        self._slew_offset = self._slew_offset + self.slew_velocity_m_s * dt_s


def compute_coasted_radius(radius_m: float, duration_s: float) -> float:
    """The 95% radius after `duration_s` on the autopilot's inertial sensors alone."""
    drifts_m = _VELOCITY_ERROR_M_S * duration_s, _ACCELERATION_ERROR_M_S2 * duration_s**2 / 2
    return math.hypot(radius_m, *drifts_m)
