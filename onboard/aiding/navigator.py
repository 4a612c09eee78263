"""The feed's input in each phase of a flight: launch point, fixes, pad keyframes or standstill."""

import math
from typing import Any

import numpy as np

from pilotage.onboard.aiding.feed import Measurement, MeasurementKind, PositionFeed
from pilotage.onboard.aiding.home import HomeManager
from pilotage.onboard.aiding.launch_observer import LaunchRequest
from pilotage.onboard.aiding.launch_point import LaunchPointManager, LaunchState
from pilotage.onboard.aiding.pad_navigator import ANCHORED_RADIUS_M, PadNavigator
from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.aiding.state_store import NavigatorSnapshot
from pilotage.onboard.arrays import Array
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.link import Address
from pilotage.onboard.mavlink.vehicle_state import VehicleState

_MAX_MEASURED_AGE_S = 1.0
_MAX_STANDSTILL_SPEED_M_S = 1.0
_MAX_RELAUNCH_DISTANCE_M = 30.0
_LOW_HEIGHT_M = 10.0
_HOME_ON_PAD_M = 3.0
_TOUCHDOWN_HEIGHT_M, _TOUCHDOWN_COASTED_S = 1.5, 0.5
_CAMERA_TIMEOUT_S = 3.0


class FeedNavigator:
    """One instance serves one boot of the autopilot."""

    def __init__(self, site: Site, vehicle: VehicleState, now_s: float) -> None:
        self._frame, self._vehicle = site.frame, vehicle
        self.feed = PositionFeed()
        self.launch = LaunchPointManager(site, vehicle, now_s)
        self.request = LaunchRequest()
        self.is_gps_untested = False
        """Whether this flight began without GPS and has not used it since."""
        self._home_manager = HomeManager(site, vehicle)
        self._pad: PadNavigator | None = None
        self._liftoff_time_s: float | None = None
        self._is_home_correctable = self._was_armed = self._is_from_fix = False
        self._has_seen_liftoff = False
        self._last_stamped: StampedResult | None = None
        self._camera_alive_s = -math.inf
        self._resumed_radius_m: float | None = None

    @property
    def is_anchored(self) -> bool:
        return self._pad.is_anchored if self._pad else self.launch.state == LaunchState.HOLDING

    def step(
        self, autopilot: Address, stamped: StampedResult | None, source: EkfSource, now_s: float
    ) -> list[Any]:
        """Advance `feed` to `now_s`, and return the messages that set origin and home."""
        vehicle, ekf = self._vehicle, self._vehicle.get_estimate(now_s)
        is_on_vision = source == EkfSource.VISION
        if stamped and not stamped.blocking_reason:
            self._camera_alive_s = now_s
        is_moving = ekf and np.linalg.norm(ekf.velocity_m_s) > _MAX_STANDSTILL_SPEED_M_S
        is_standing = vehicle.is_landed(now_s) and not (vehicle.is_armed and is_moving)
        messages = self._follow_flight_phase(autopilot, is_standing, is_on_vision, now_s)
        if self.is_gps_untested and source == EkfSource.GPS:
            self._adopt_gps()
        self.feed.advance(now_s, ekf.velocity_m_s - self.feed.slew_velocity_m_s if ekf else None)
        is_before_liftoff = self._liftoff_time_s is None
        is_launching = is_before_liftoff and self.launch.state != LaunchState.UNUSED
        held_point = self._hold_launch_point(now_s) if is_launching else None
        if is_launching:
            messages += self.launch.make_origin_messages(autopilot, now_s)
        elif (
            (is_standing or self._is_touching_down(stamped, now_s))
            and vehicle.is_armed
            and is_on_vision
            and ekf
            and (output := self.feed.output)
        ):
            self.feed.hold_position(output.position, output.radius_m, now_s)
            self._is_from_fix = False
        else:
            if not (vehicle.is_armed or self._is_from_fix):
                self.feed.withdraw()  # a launch point or a landing no longer holds
            self._measure_in_flight(stamped, is_on_vision, now_s)
        vehicle.velocity_bias_m_s = self.feed.slew_velocity_m_s
        pad = self._pad
        if pad and self._is_home_correctable:
            messages += self._home_manager.move_home(
                autopilot, self._frame.to_lat_lon(pad.pad), now_s
            )
        is_offset_needed = bool(pad and pad.is_offset_needed and is_on_vision)
        liftoff_time_s = self._liftoff_time_s if pad and self._has_seen_liftoff else None
        self.request = LaunchRequest(held_point, liftoff_time_s, is_offset_needed)
        return messages

    def _is_touching_down(self, stamped: StampedResult | None, now_s: float) -> bool:
        """Whether a landing has reached the pad's level, where the camera measures nothing.

        A feed that coasted on the EKF's velocity would then drift. A copter leans against that
        drift, and ArduCopter detects no landing while it demands over 15 degrees of lean.
        """
        fix = stamped.result.fix if stamped else None
        is_measured = (fix is not None and fix.coasted_s < _TOUCHDOWN_COASTED_S) or (
            stamped is not None and stamped.pad_offset is not None
        )
        is_at_pad_level = abs(self._vehicle.height_m) < _TOUCHDOWN_HEIGHT_M
        return self._vehicle.is_landing(now_s) and is_at_pad_level and not is_measured

    def _get_ekf_position(self, now_s: float) -> Array | None:
        if (ekf := self._vehicle.get_estimate(now_s)) is None:
            return None
        return self._frame.to_local(ekf.position) + ekf.velocity_m_s * (now_s - ekf.time_s)

    def _follow_flight_phase(
        self, autopilot: Address, is_standing: bool, is_on_vision: bool, now_s: float
    ) -> list[Any]:
        is_armed, was_armed = self._vehicle.is_armed, self._was_armed
        self._was_armed = is_armed
        if self._liftoff_time_s is None and not is_standing:
            self._start_flight(now_s)
        elif self._liftoff_time_s is not None and not is_armed:
            self._end_flight(is_on_vision)
        is_arming = is_armed and not was_armed
        return self._home_manager.reset_locked_home(autopilot, now_s) if is_arming else []

    def _start_flight(self, now_s: float) -> None:
        self._liftoff_time_s, self._has_seen_liftoff = now_s, True
        point, home = self.launch.point, self._vehicle.home
        if point and self.launch.state == LaunchState.HOLDING:
            self._pad = PadNavigator(self._frame.to_local(point), is_anchored=True)
            self._home_manager.start_flight(point)
            self.is_gps_untested = self._is_home_correctable = True
        elif home and (position := self._get_ekf_position(now_s)) is not None:
            pad = self._frame.to_local(home.position)
            is_on_pad = max(math.dist(pad, position), abs(self._vehicle.height_m)) < _HOME_ON_PAD_M
            self._pad = PadNavigator(pad, is_anchored=False) if is_on_pad else None

    def _end_flight(self, is_on_vision: bool) -> None:
        """Far from the pad, the vehicle is likely to be carried before its next flight."""
        output, point = self.feed.output, None
        if self.launch.point and is_on_vision and output and self._pad:
            is_on_pad = math.dist(output.position, self._pad.pad) < _MAX_RELAUNCH_DISTANCE_M
            point = self._frame.to_lat_lon(output.position) if is_on_pad else None
        self.launch.resume_holding(point)
        self._pad = self._liftoff_time_s = None
        self.is_gps_untested = self._is_home_correctable = False

    def _adopt_gps(self) -> None:
        gps, estimate = self._vehicle.gps, self.feed.estimate
        if gps is None:
            return
        self.is_gps_untested = False
        if self._pad and self._pad.is_anchored and estimate:
            self._pad.release_anchor(self._frame.to_local(gps), estimate.position)
            self.feed.withdraw()

    def _hold_launch_point(self, now_s: float) -> LatLon | None:
        """Without a feed the autopilot refuses to arm, as it should while the camera is out."""
        point = self.launch.point if self.launch.state == LaunchState.HOLDING else None
        is_camera_alive = now_s - self._camera_alive_s < _CAMERA_TIMEOUT_S
        if point and (is_camera_alive or self._vehicle.is_armed):
            self.feed.hold_position(self._frame.to_local(point), ANCHORED_RADIUS_M, now_s)
        else:
            self.feed.withdraw()
        self._is_from_fix = False
        return point

    def _measure_in_flight(
        self, stamped: StampedResult | None, is_on_vision: bool, now_s: float
    ) -> None:
        is_new = stamped is not None and stamped is not self._last_stamped
        if not is_new and self._resumed_radius_m is None:
            return
        ekf_position = self._get_ekf_position(now_s) if is_on_vision else None
        ekf = self._vehicle.get_estimate(now_s)
        if self._resumed_radius_m is not None and ekf and ekf_position is not None:
            state = ekf_position, ekf.velocity_m_s, self._resumed_radius_m
            self.feed.receive(
                Measurement(now_s, *state, MeasurementKind.INERTIAL), now_s, ekf_position
            )
            self._resumed_radius_m, self._is_from_fix = None, False
        if not (stamped and is_new):
            return
        self._last_stamped, measurement = stamped, self._read_fix(stamped)
        if self._pad:
            measurement = self._pad.make_measurement(
                measurement, stamped.pad_offset, stamped.sensors, self.feed.estimate
            )
        if measurement and not self._is_own_estimate_better(measurement):
            self.feed.receive(measurement, now_s, ekf_position)
            self._resumed_radius_m, self._is_from_fix = (
                None,
                measurement.kind != MeasurementKind.PAD,
            )
        elif self._is_from_fix and not (is_on_vision and self._is_near_pad_level()):
            self.feed.withdraw()  # the localizer has retracted what the feed rests on

    def _is_own_estimate_better(self, measurement: Measurement) -> bool:
        """A restarted localizer distrusts the EKF's velocity, so it coasts only briefly."""
        estimate = None if self._is_from_fix else self.feed.estimate
        is_coasted = measurement.kind == MeasurementKind.INERTIAL
        return is_coasted and estimate is not None and estimate.radius_m < measurement.radius_m

    def _is_near_pad_level(self) -> bool:
        return bool(self._pad and self._pad.is_near_pad and self._vehicle.height_m < _LOW_HEIGHT_M)

    def _read_fix(self, stamped: StampedResult) -> Measurement | None:
        if (fix := stamped.result.fix) is None:
            return None
        kind = MeasurementKind.MAP if fix.source == "map" else MeasurementKind.ODOMETRY
        is_measured = fix.coasted_s < _MAX_MEASURED_AGE_S
        return Measurement(
            stamped.result.time_s,
            self._frame.to_local(LatLon(fix.lat, fix.lon)),
            np.array([fix.east_m_s, fix.north_m_s]),
            fix.radius_m,
            kind if is_measured else MeasurementKind.INERTIAL,
        )

    def take_snapshot(self) -> NavigatorSnapshot:
        estimate, output = self.feed.estimate, self.feed.output
        radius_m = self._resumed_radius_m
        if estimate and output:
            radius_m = estimate.radius_m + math.dist(estimate.position, output.position)
        return NavigatorSnapshot(
            feed_radius_m=radius_m,
            held_point=self.launch.point if self.launch.state == LaunchState.HOLDING else None,
            has_lifted_off=self._liftoff_time_s is not None,
            pad=self._frame.to_lat_lon(self._pad.pad) if self._pad else None,
            is_anchored=self.is_anchored,
            is_gps_untested=self.is_gps_untested,
            locked_home=self._home_manager.locked_home,
        )

    def resume(
        self, snapshot: NavigatorSnapshot, feed_radius_m: float | None, now_s: float
    ) -> None:
        """Continue an earlier daemon's flight. The feed restarts from the EKF's own position."""
        self._home_manager.locked_home, self._was_armed = (
            snapshot.locked_home,
            self._vehicle.is_armed,
        )
        if snapshot.held_point or snapshot.has_lifted_off:
            self.launch.resume_holding(snapshot.held_point)
        if not snapshot.has_lifted_off:
            return
        self._liftoff_time_s, self._resumed_radius_m = now_s, feed_radius_m
        self.is_gps_untested = snapshot.is_gps_untested
        if snapshot.pad:
            self._pad = PadNavigator(self._frame.to_local(snapshot.pad), snapshot.is_anchored)
            self._home_manager.start_flight(snapshot.pad)
            self._is_home_correctable = snapshot.held_point is not None
