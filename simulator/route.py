"""A smooth seeded circuit over the town, and the aircraft's true state along it."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import Attitude, make_yaw_rotation

GRAVITY_M_S2 = 9.81
_DRAG_PER_S = 0.12


@dataclass(frozen=True)
class TrueState:
    position: Array
    velocity: Array  # east, north
    body: Attitude


def compute_copter_attitude(yaw_deg: float, velocity: Array, acceleration: Array) -> Attitude:
    """The tilt that gives `acceleration` against the drag at the air-relative `velocity`."""
    right, forward = (
        make_yaw_rotation(-yaw_deg) @ (acceleration + _DRAG_PER_S * velocity) / GRAVITY_M_S2
    )
    roll_deg, pitch_deg = np.degrees(np.arctan([right, -forward]))
    return Attitude(roll_deg, pitch_deg, yaw_deg)


class Route:
    """Starts above take-off, already at cruise height."""

    def __init__(self, seed: int, town_size_m: float, height_m: float, speed_m_s: float) -> None:
        rng = np.random.default_rng([seed, 10])
        angles = np.linspace(0, 2 * np.pi, 9)[:-1] + rng.uniform(0, 2 * np.pi)
        radii_m = 0.3 * town_size_m * rng.uniform(0.7, 1, 8)
        waypoints = radii_m[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])
        waypoints[0] = 0
        loop = np.vstack([waypoints, waypoints[:1]])
        legs_s = np.linalg.norm(np.diff(loop, axis=0), axis=1) / speed_m_s
        self._path = CubicSpline(np.append(0, np.cumsum(legs_s)), loop, bc_type="periodic")
        self._height_m = height_m

    def get_state(self, time_s: float) -> TrueState:
        position, velocity, acceleration = (self._path(time_s, order) for order in range(3))
        yaw_deg = float(np.degrees(np.arctan2(*velocity)))
        height_m = self._height_m + 0.8 * np.sin(time_s / 7)
        return TrueState(
            np.append(position, height_m),
            velocity,
            compute_copter_attitude(yaw_deg, velocity, acceleration),
        )
