"""Point-mass airframes. Each steers by the estimate, so that a wrong fix takes it off course."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import Attitude, wrap_deg
from pilotage.simulator.route import GRAVITY_M_S2, compute_copter_attitude


@dataclass(frozen=True)
class Setpoint:
    """Relative to the estimated position and height."""

    offset: Array  # east, north
    height_offset_m: float
    speed_m_s: float
    is_landing: bool = False
    is_climbing_out: bool = False
    heading_deg: float | None = None  # by default, towards the target


def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def _compute_bearing_deg(vector: Array) -> float:
    return math.degrees(math.atan2(*vector))


class Airframe(ABC):
    vehicle_type: int
    auto_mode: int
    arrival_radius_m: float

    def __init__(self, parameters: dict[str, float]) -> None:
        self._parameters = parameters
        self.position, self.velocity = np.zeros(2), np.zeros(2)
        self.height_m = self.climb_m_s = self.airspeed_m_s = 0.0
        self.attitude = Attitude(0, 0, 0)

    @property
    @abstractmethod
    def cruise_speed_m_s(self) -> float: ...

    @abstractmethod
    def step(self, setpoint: Setpoint, velocity_error: Array, wind: Array, dt_s: float) -> None: ...

    def _integrate(self, climb_m_s: float, dt_s: float) -> None:
        self.climb_m_s += _clip(climb_m_s - self.climb_m_s, 2.5 * dt_s)
        self.height_m += self.climb_m_s * dt_s
        if self.height_m < 0:
            self.height_m = self.climb_m_s = 0.0
        self.position = self.position + self.velocity * dt_s


class Copter(Airframe):
    vehicle_type, auto_mode = mavlink.MAV_TYPE_QUADROTOR, mavlink.COPTER_MODE_AUTO
    arrival_radius_m = 3.0
    _MAX_ACCELERATION_M_S2, _MAX_YAW_RATE_DEG_S, _SLOW_DESCENT_HEIGHT_M = 2.5, 60.0, 10.0

    def __init__(self, parameters: dict[str, float]) -> None:
        super().__init__(parameters)
        self._acceleration = np.zeros(2)

    @property
    def cruise_speed_m_s(self) -> float:
        return self._parameters["WPNAV_SPEED"] / 100

    def step(self, setpoint: Setpoint, velocity_error: Array, wind: Array, dt_s: float) -> None:
        distance_m, yaw_deg = math.hypot(*setpoint.offset), self.attitude.yaw_deg
        speed_m_s = min(setpoint.speed_m_s, math.sqrt(2 * distance_m), 0.6 * distance_m)
        demand = setpoint.offset * (speed_m_s / max(distance_m, 1e-6))
        demand = 1.5 * (demand - self.velocity - velocity_error)
        limit = self._MAX_ACCELERATION_M_S2
        demand *= limit / max(math.hypot(*demand), limit)
        self._acceleration += (demand - self._acceleration) * min(4 * dt_s, 1)
        self.velocity = (self.velocity + self._acceleration * dt_s) * (self.height_m > 0)
        heading_deg = setpoint.heading_deg
        if heading_deg is None and distance_m > 2 * self.arrival_radius_m:
            heading_deg = _compute_bearing_deg(setpoint.offset)
        if heading_deg is not None:
            yaw_deg += _clip(2 * wrap_deg(heading_deg - yaw_deg), self._MAX_YAW_RATE_DEG_S) * dt_s
        self._integrate(self._compute_climb_m_s(setpoint, distance_m), dt_s)
        # The lean builds up over the first metre, as the legs leave the ground.
        airborne = min(self.height_m, 1)
        self.attitude = compute_copter_attitude(
            wrap_deg(yaw_deg), airborne * (self.velocity - wind), airborne * self._acceleration
        )

    def _compute_climb_m_s(self, setpoint: Setpoint, distance_m: float) -> float:
        up_m_s, down_m_s, land_m_s = (
            self._parameters[name] / 100
            for name in ("WPNAV_SPEED_UP", "WPNAV_SPEED_DN", "LAND_SPEED")
        )
        if setpoint.is_landing:
            return -min(max(self.height_m - self._SLOW_DESCENT_HEIGHT_M, land_m_s), down_m_s)
        time_to_go_s = max(distance_m / setpoint.speed_m_s, 1)
        return min(max(setpoint.height_offset_m / time_to_go_s, -down_m_s), up_m_s)


class Plane(Airframe):
    """Coordinated turns at a constant airspeed; it crabs into the wind."""

    vehicle_type, auto_mode = mavlink.MAV_TYPE_FIXED_WING, mavlink.PLANE_MODE_AUTO
    arrival_radius_m = 60.0
    _MAX_ROLL_RATE_DEG_S, _MAX_CLIMB_M_S, _ROTATION_SPEED_M_S = 45.0, 5.0, 10.0

    @property
    def cruise_speed_m_s(self) -> float:
        return self._parameters["AIRSPEED_CRUISE"]

    def step(self, setpoint: Setpoint, velocity_error: Array, wind: Array, dt_s: float) -> None:
        self.airspeed_m_s += _clip(setpoint.speed_m_s - self.airspeed_m_s, 4 * dt_s)
        is_flying = self.airspeed_m_s > self._ROTATION_SPEED_M_S
        course_deg = _compute_bearing_deg(self.velocity + velocity_error)
        course_error_deg = wrap_deg(_compute_bearing_deg(setpoint.offset) - course_deg)
        roll_demand_deg = _clip(1.2 * course_error_deg, self._parameters["ROLL_LIMIT_DEG"])
        roll_demand_deg *= not setpoint.is_climbing_out
        roll_deg, yaw_deg = self.attitude.roll_deg, self.attitude.yaw_deg
        roll_deg += _clip(3 * (roll_demand_deg - roll_deg), self._MAX_ROLL_RATE_DEG_S) * dt_s
        airspeed_m_s = max(self.airspeed_m_s, self._ROTATION_SPEED_M_S)
        yaw_deg += (
            math.degrees(GRAVITY_M_S2 * math.tan(math.radians(roll_deg)) / airspeed_m_s) * dt_s
        )
        yaw = math.radians(yaw_deg)
        self.velocity = self.airspeed_m_s * np.array([math.sin(yaw), math.cos(yaw)])
        self.velocity += wind * min(self.height_m / 10, 1)
        self._integrate(is_flying * _clip(setpoint.height_offset_m / 2, self._MAX_CLIMB_M_S), dt_s)
        pitch_deg = math.degrees(math.asin(self.climb_m_s / airspeed_m_s))
        self.attitude = Attitude(roll_deg, pitch_deg, wrap_deg(yaw_deg))
