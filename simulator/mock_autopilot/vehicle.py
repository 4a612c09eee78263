"""A mock vehicle: an airframe, an EKF, and ArduPilot's rules for arming, home and failsafe."""

import math
from collections.abc import Callable

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.simulator.mock_autopilot import streams
from pilotage.simulator.mock_autopilot.airframes import Airframe, Plane, Setpoint
from pilotage.simulator.mock_autopilot.ekf import MockEkf, NavigationState
from pilotage.simulator.mock_autopilot.gps import GpsMeasurement, MockGps
from pilotage.simulator.mock_autopilot.navigator import MissionNavigator
from pilotage.simulator.mock_autopilot.streams import Location

_MAX_STEP_S = 0.2
_FAILSAFE_DELAY_S = 1.0
_VISION_HEALTH_TIMEOUT_S = 0.3
_CHECK_ALL, _CHECK_GPS, _CHECK_VISION = 1, 1 << 3, 1 << 18
_DISABLE_DCM_FALLBACK = 1
_EKF_FLAGS = {
    NavigationState.NAVIGATING: streams.EKF_FLAGS_NAVIGATING,
    NavigationState.TIMED_OUT: streams.EKF_FLAGS_TIMED_OUT,
    NavigationState.NOT_AIDING: streams.EKF_FLAGS_NOT_AIDING,
}


class MockVehicle:
    def __init__(
        self,
        airframe: Airframe,
        start: Location,
        parameters: dict[str, float],
        rng: np.random.Generator,
        send_text: Callable[[str], None],
    ) -> None:
        self.airframe, self._start, self._parameters = airframe, start, parameters
        self._frame, self._send_text = LocalFrame(start.position), send_text
        self.ekf, self._gps = MockEkf(parameters, rng), MockGps(parameters, rng)
        self.navigator = MissionNavigator(airframe, self._frame, parameters)
        self.origin: Location | None = None
        self.home: Location | None = None
        self._home_position = np.zeros(2)
        self._is_home_locked = self._has_failsafed = False
        self.is_armed, self.mode = False, 0
        self._time_s: float | None = None
        self._measurement: GpsMeasurement | None = None
        self._vision_time_s, self._unhealthy_s = -math.inf, 0.0
        self._last_estimate = Location(LatLon(0, 0), 0)

    @property
    def _estimated_amsl_m(self) -> float:
        """The EKF's height starts at zero, at whatever altitude the origin was given."""
        height_m = self.airframe.height_m + self.ekf.height_error_m
        return height_m + (self.origin.amsl_m if self.origin else 0)

    @property
    def _estimated_height_m(self) -> float:
        reference = self.home or self.origin
        return self._estimated_amsl_m - (reference.amsl_m if reference else 0)

    @property
    def _estimated_position(self) -> Array:
        """A plane whose EKF rejects a GPS fix falls back to DCM, which follows that fix."""
        gps, ekf = self._measurement, self.ekf
        follows_gps = (
            isinstance(self.airframe, Plane)
            and not round(self._parameters["AHRS_OPTIONS"]) & _DISABLE_DCM_FALLBACK
            and ekf.position_source == "gps"
            and ekf.is_velocity_rejected
        )
        error = gps.position_error if follows_gps and gps and gps.has_fix else ekf.position_error
        return np.asarray(self.airframe.position + error)

    def set_origin(self, origin: Location) -> None:
        """The first origin lasts until reboot."""
        self.origin = self.origin or origin

    def set_home(self, home: Location | None, is_locked: bool) -> bool:
        """None selects the current estimate. Return whether home was set."""
        if home is None and self.ekf.state == NavigationState.NAVIGATING:
            position = self._frame.to_lat_lon(self._estimated_position)
            home = Location(position, self._estimated_amsl_m)
        if home is None or self.origin is None:
            return False
        self.home, self._home_position = home, self._frame.to_local(home.position)
        self._is_home_locked |= is_locked
        return True

    def arm(self, now_s: float) -> bool:
        checks = round(self._parameters["ARMING_CHECK"])
        has_vision = now_s - self._vision_time_s < _VISION_HEALTH_TIMEOUT_S
        has_gps = bool(self._measurement and self._measurement.has_fix)
        if self.ekf.state != NavigationState.NAVIGATING or not self.home:
            refusal = "Need Position Estimate"
        elif checks & (_CHECK_ALL | _CHECK_GPS) and not has_gps:
            refusal = "GPS 1: Bad fix"
        elif checks & (_CHECK_ALL | _CHECK_VISION) and not has_vision:
            refusal = "VisOdom: not healthy"
        else:
            if not self._is_home_locked and not self.is_armed:
                self.set_home(None, is_locked=False)
            self.is_armed = True
            return True
        self._send_text(f"Arm: {refusal}")
        return False

    def set_mode(self, mode: int) -> None:
        if mode == self.airframe.auto_mode and not self.is_armed:
            self.navigator.start_item(1)
        self.mode = mode

    def receive_vision_position(
        self, position: LatLon, height_m: float, sd_m: float, reset_counter: int, now_s: float
    ) -> None:
        """`height_m` is above the origin. The sample is taken to be VISO_DELAY_MS old."""
        airframe, self._vision_time_s = self.airframe, now_s
        truth = airframe.position - airframe.velocity * self._parameters["VISO_DELAY_MS"] / 1000
        error = self._frame.to_local(position) - truth
        self.ekf.fuse_vision_position(error, height_m - airframe.height_m, sd_m, reset_counter)

    def advance(self, now_s: float) -> streams.Status:
        dt_s = 0.0 if self._time_s is None else min(now_s - self._time_s, _MAX_STEP_S)
        self._time_s = now_s
        is_plane = isinstance(self.airframe, Plane)
        self.ekf.predict(now_s, dt_s, is_plane and self.airframe.height_m > 0)
        measurement = self._gps.measure(now_s)
        if measurement is not self._measurement and measurement.has_fix:
            self.set_origin(self._start)
            self.ekf.fuse_gps(measurement)
        self._measurement = measurement
        if self.home is None:  # in flight, this lies under the aircraft
            self.set_home(None, is_locked=False)
        if self.is_armed:
            if not is_plane:
                self._check_ekf_failsafe(dt_s)
            self._fly(now_s, dt_s)
        return self._get_status(measurement)

    def _check_ekf_failsafe(self, dt_s: float) -> None:
        is_unhealthy = self.ekf.state != NavigationState.NAVIGATING or self.ekf.is_velocity_rejected
        self._unhealthy_s = max(self._unhealthy_s + (dt_s if is_unhealthy else -dt_s), 0)
        if self._unhealthy_s > _FAILSAFE_DELAY_S and not self._has_failsafed:
            self.mode, self._has_failsafed = mavlink.COPTER_MODE_LAND, True
            self._send_text("EKF Failsafe: changed to LAND Mode")

    def _fly(self, now_s: float, dt_s: float) -> None:
        airframe, navigator = self.airframe, self.navigator
        is_landing = self.mode == mavlink.COPTER_MODE_LAND
        setpoint = Setpoint(np.zeros(2), 0, airframe.cruise_speed_m_s, is_landing)
        if self.mode in (airframe.auto_mode, mavlink.PLANE_MODE_RTL) and navigator.items:
            setpoint = navigator.compute_setpoint(
                self._estimated_position, self._estimated_height_m, self._home_position, now_s
            )
            if navigator.is_returning and isinstance(airframe, Plane):
                self.mode = mavlink.PLANE_MODE_RTL
        direction = math.radians(self._parameters["SIM_WIND_DIR"])  # whence it blows
        wind = -self._parameters["SIM_WIND_SPD"] * np.array([np.sin(direction), np.cos(direction)])
        airframe.step(setpoint, self.ekf.velocity_error, wind, dt_s)
        if setpoint.is_landing and airframe.height_m == 0:
            self.is_armed = False

    def _get_status(self, gps: GpsMeasurement) -> streams.Status:
        airframe, to_lat_lon = self.airframe, self._frame.to_lat_lon
        true_amsl_m = self._start.amsl_m + airframe.height_m
        gps_location = Location(
            to_lat_lon(airframe.position + gps.position_error), true_amsl_m + gps.altitude_error_m
        )
        is_aiding = self.ekf.state != NavigationState.NOT_AIDING
        if is_aiding:
            position = to_lat_lon(self._estimated_position)
            self._last_estimate = Location(position, self._estimated_amsl_m)
        reported = gps_location if gps.has_fix and not is_aiding else self._last_estimate
        return streams.Status(
            airframe.attitude,
            self._estimated_height_m,
            (airframe.velocity + self.ekf.velocity_error) * is_aiding,
            to_lat_lon(airframe.position),
            reported.position,
            gps_location.position,
            gps.has_fix,
            self.is_armed,
            self.mode,
            self.navigator.index,
            airframe.vehicle_type,
            _EKF_FLAGS[self.ekf.state],
            reported.amsl_m,
            true_amsl_m,
            airframe.climb_m_s,
            airframe.airspeed_m_s,
            gps.accuracy_m,
            gps_location.amsl_m,
            self.ekf.position_test_ratio,
            self.home,
            mavlink.MAV_LANDED_STATE_IN_AIR
            if airframe.height_m > 0
            else mavlink.MAV_LANDED_STATE_ON_GROUND,
        )
