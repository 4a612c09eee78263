"""Aiding during one boot of one autopilot: check its set-up, feed it, and switch its source."""

import math
from typing import Any

from pilotage.onboard.aiding.adapters.protocol import AutopilotAdapter, FeedSample
from pilotage.onboard.aiding.announcer import Announcer
from pilotage.onboard.aiding.feed import MeasurementKind, compute_coasted_radius
from pilotage.onboard.aiding.gimbal_pointer import GimbalPointer
from pilotage.onboard.aiding.launch_point import MAX_LAUNCH_ERROR_M, LaunchState
from pilotage.onboard.aiding.navigator import FeedNavigator
from pilotage.onboard.aiding.parameters import ParameterValidator
from pilotage.onboard.aiding.source_selector import (
    MAX_PLAUSIBLE_DISTANCE_M,
    SourceSelector,
    VisionStatus,
)
from pilotage.onboard.aiding.source_switch import SourceSwitch
from pilotage.onboard.aiding.state import AidingState, EkfSource, determine_aiding_state
from pilotage.onboard.aiding.state_store import StateRecord, StateStore
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.settings import AidingSettings, Settings
from pilotage.onboard.formats.site import Site
from pilotage.onboard.localization.snapshot import LocalizerSnapshot
from pilotage.onboard.mavlink.link import Address
from pilotage.onboard.mavlink.vehicle_state import VehicleState
from pilotage.onboard.result import RADIUS_IN_SD, GpsState
from pilotage.onboard.utils.timers import Timers

_LINK_TIMEOUT_S = 3.0
_GPS_REPORT_TIMEOUT_S = 3.0  # long enough to request the stream again
_SUSPICION_LIFETIME_S = 30.0  # after the last result that held it
_RESULT_TIMEOUT_S = 5.0
_STATUS_DEBOUNCE_S = 3.0
_STORE_INTERVAL_S = 0.5
_TIMER_SLACK_S = 0.005


class AidingSession:
    def __init__(
        self,
        adapter: AutopilotAdapter,
        settings: Settings,
        site: Site,
        vehicle: VehicleState,
        state_store: StateStore,
        announcer: Announcer,
        now_s: float,
    ) -> None:
        self._adapter, self._frame, self._vehicle = adapter, site.frame, vehicle
        self._state_store, self._announcer = state_store, announcer
        self._validator = ParameterValidator(adapter)
        self._selector, self.switch = SourceSelector(now_s), SourceSwitch(adapter, announcer)
        self.navigator = FeedNavigator(site, vehicle, now_s)
        self.state = AidingState.NOT_READY
        self.uptime_s: float | None = None
        self._timers = Timers()
        self._timers.mark("message", now_s)
        self._timers.mark("gps", now_s)
        self._snapshot: LocalizerSnapshot | None = None
        self._stored_source: EkfSource | None = None
        self._suspect_until_s = -math.inf
        self._was_armed = vehicle.is_armed
        self._has_fed = False
        aiding = settings.aiding or AidingSettings()
        self._gimbal_pointer = None
        if aiding.gimbal_pitch_deg is not None:
            gimbal_id = settings.camera.gimbal_id
            self._gimbal_pointer = GimbalPointer(aiding.gimbal_pitch_deg, gimbal_id, announcer)
        if (point := aiding.launch_point) and adapter.can_launch_without_gps:
            self.navigator.launch.set_point(*point, is_from_operator=False)
        elif point:
            announcer.warn(self._get_launch_refusal())

    def _get_launch_refusal(self) -> str:
        return f"{self._adapter.name} needs GPS to take off"

    def set_launch_point(self, lat: float, lon: float, amsl_m: float | None) -> str | None:
        """Take the operator's point. If it is refused, return the fault."""
        launch, fault = self.navigator.launch, None
        if not self._adapter.can_launch_without_gps:
            self._announcer.warn(fault := self._get_launch_refusal())
        elif launch.set_point(lat, lon, amsl_m, is_from_operator=True):
            self._announcer.inform("launch point accepted")
        self._announcer.repeat_statuses("launch")
        return fault or launch.fault

    def recover(self, uptime_s: float, now_s: float) -> LocalizerSnapshot | None:
        """Continue from the state store. Return the localizer's state if the flight continues."""
        previous, is_armed = self._state_store.previous, self._vehicle.is_armed
        record = self._state_store.get_current_record(uptime_s)
        switch = self.switch
        switch.has_left_gps = bool(previous and previous.source != EkfSource.GPS)
        if self._adapter.has_source_sets and (is_armed or switch.has_left_gps):
            switch.source = EkfSource.UNKNOWN
        if record is None or record.is_armed != is_armed:
            return None
        radius_m = record.navigator.feed_radius_m
        if radius_m is not None:
            radius_m = compute_coasted_radius(radius_m, uptime_s - record.uptime_s)
        self.navigator.resume(record.navigator, radius_m, now_s)
        if not is_armed:
            return None
        switch.source, switch.is_overridden = record.source, record.is_pilots_choice
        self._announcer.warn(f"restarted in flight on source {int(record.source) or 'unknown'}")
        self._snapshot = snapshot = record.snapshot
        if snapshot and (snapshot.contradicts_gps or snapshot.gps_unsteady_for_s):
            self._suspect_until_s = now_s + _SUSPICION_LIFETIME_S
        return snapshot

    def receive(self, message: Any, now_s: float) -> None:
        is_armed, switch = self._vehicle.is_armed, self.switch
        self._timers.mark("message", now_s)
        if self._was_armed and not is_armed and switch.source == EkfSource.GPS:
            switch.is_overridden = False
        self._was_armed = is_armed
        if message.get_type() == "COMMAND_ACK":
            switch.receive_ack(message, is_armed)
            if self._gimbal_pointer:
                self._gimbal_pointer.receive_ack(message)
        self._validator.receive(message, now_s)
        if source := self._adapter.receive(message, self._validator.configuration.parameters):
            switch.yield_to_pilot(source, is_armed)

    def step(self, autopilot: Address, stamped: StampedResult | None, now_s: float) -> list[Any]:
        if stamped and stamped.is_fresh(now_s):
            self._receive_result(stamped, now_s)
        else:
            stamped = None
        is_silent = self._timers.is_due("message", _LINK_TIMEOUT_S, now_s)
        if is_silent:
            self._timers.mark("gps", now_s)  # a silent link says nothing about GPS
        messages = [] if is_silent else self._validator.make_requests(autopilot, now_s)
        if is_silent or self.uptime_s is None:
            self.state = AidingState.NOT_READY
            return messages
        self._vehicle.is_on_gps = self.switch.source == EkfSource.GPS
        faults = self._validator.list_faults(now_s)
        is_configured = faults == []
        launch_fault = (
            self._update_launch_state(self.uptime_s, now_s)
            if is_configured
            else self.navigator.launch.fault
        )
        if is_configured:
            messages += self.navigator.step(autopilot, stamped, self.switch.source, now_s)
        else:
            self.navigator.feed.withdraw()
        vision = self._get_vision_status()
        gps = self._get_gps_state(now_s)
        # Whatever else is wrong, an autopilot that this daemon put on vision can return to GPS.
        if is_configured or self.switch.has_left_gps:
            source = self._select_source(gps, vision, now_s)
            messages += self.switch.request_source(autopilot, source, self._vehicle.is_armed, now_s)
        messages += self._make_feed_messages(now_s) if vision else []
        if self._gimbal_pointer and is_configured:
            estimate = self.navigator.feed.estimate
            is_launching = self.navigator.launch.state == LaunchState.HOLDING
            has_gps_failed = gps != GpsState.GOOD and (self._vehicle.is_armed or is_launching)
            has_map_fix = estimate is not None and estimate.kind == MeasurementKind.MAP
            messages += self._gimbal_pointer.step(autopilot, has_gps_failed, has_map_fix, now_s)
        self._report_status(faults, launch_fault, stamped, vision is not None, now_s)
        self._store_state(self.uptime_s, now_s)
        return messages

    def _receive_result(self, stamped: StampedResult, now_s: float) -> None:
        self._timers.mark("result", now_s)
        self._snapshot = stamped.snapshot
        is_suspect = stamped.result.gps == GpsState.SUSPECT
        self._suspect_until_s = now_s + _SUSPICION_LIFETIME_S if is_suspect else -math.inf

    def _update_launch_state(self, uptime_s: float, now_s: float) -> str | None:
        launch = self.navigator.launch
        if self._vehicle.is_armed or not self._adapter.can_launch_without_gps:
            return None
        return launch.update_state(now_s, uptime_s) or launch.fault

    def _get_vision_status(self) -> VisionStatus | None:
        """None unless there is a position to feed."""
        estimate, gps = self.navigator.feed.estimate, self._vehicle.gps
        if estimate is None or self._vehicle.origin is None:
            return None
        distance_m = gps and math.dist(self._frame.to_local(gps), estimate.position)
        radius_m = MAX_LAUNCH_ERROR_M / 2 if self.navigator.is_anchored else estimate.radius_m
        return VisionStatus(radius_m, estimate.kind != MeasurementKind.INERTIAL, distance_m)

    def _get_gps_state(self, now_s: float) -> GpsState:
        """ABSENT is the receiver's own report; SUSPECT is the localizer's attributed evidence."""
        vehicle = self._vehicle
        reported_s = max(vehicle.gps_reported_s, self._timers.get_last_time_s("gps"))
        has_reported_no_fix = vehicle.gps is None and vehicle.gps_reported_s > -math.inf
        if has_reported_no_fix or now_s - reported_s > _GPS_REPORT_TIMEOUT_S:
            return GpsState.ABSENT
        return GpsState.SUSPECT if now_s < self._suspect_until_s else GpsState.GOOD

    def _select_source(self, gps: GpsState, vision: VisionStatus | None, now_s: float) -> EkfSource:
        source = self.switch.pending_source or self.switch.source
        is_far = vision and (vision.gps_distance_m or 0) > MAX_PLAUSIBLE_DISTANCE_M
        is_untested = self.navigator.is_gps_untested or self.navigator.is_anchored
        if is_far and is_untested and source == EkfSource.VISION:
            gps = GpsState.ABSENT  # the operator's launch point is evidence against it
        elif gps == GpsState.SUSPECT and not self._adapter.has_source_sets:
            gps = gps if source == EkfSource.VISION else GpsState.GOOD
        selected = self._selector.select_source(now_s, source, gps, vision)
        if self._vehicle.is_armed:
            return selected
        is_gps_launch = self.navigator.launch.state == LaunchState.UNUSED
        return EkfSource.GPS if is_gps_launch else EkfSource.VISION

    def _make_feed_messages(self, now_s: float) -> list[Any]:
        vehicle, feed, adapter = self._vehicle, self.navigator.feed, self._adapter
        output, origin = feed.output, vehicle.origin
        is_on_vision = self.switch.source == EkfSource.VISION
        if not (output and origin and (is_on_vision or adapter.has_source_sets)):
            return []
        if not self._timers.mark_if_due("feed", adapter.feed_interval_s - _TIMER_SLACK_S, now_s):
            return []
        takeoff_amsl_m = origin.amsl_m if vehicle.takeoff_amsl_m is None else vehicle.takeoff_amsl_m
        sample = FeedSample(
            now_s,
            self._frame.to_lat_lon(output.position),
            output.velocity_m_s,
            output.radius_m / RADIUS_IN_SD,
            origin.position,
            vehicle.height_m + takeoff_amsl_m - origin.amsl_m,
            feed.reset_count,
            is_on_vision and vehicle.is_armed,
            vehicle.get_estimate(now_s),
        )
        return adapter.make_feed_messages(sample, self._validator.configuration)

    def _report_status(
        self,
        faults: list[str] | None,
        launch_fault: str | None,
        stamped: StampedResult | None,
        is_feeding: bool,
        now_s: float,
    ) -> None:
        switch, announcer = self.switch, self._announcer
        obstacles = ["not aiding: wrong autopilot set-up", *faults] if faults else []
        if (
            blocking_reason := None
            if faults
            else self._find_blocking_reason(stamped, is_feeding, now_s)
        ):
            obstacles = [f"not aiding: {blocking_reason}"]
        is_ready = faults == [] and not obstacles
        self.state = determine_aiding_state(is_ready, switch.source, switch.is_overridden)
        if faults is None:
            return
        debounce_s = _STATUS_DEBOUNCE_S if blocking_reason else 0.0
        announcer.set_status(
            "readiness", obstacles or ["aiding ready"], now_s, not is_ready, debounce_s
        )
        if not self._vehicle.is_armed:
            announcer.set_status("launch", self._list_launch_lines(launch_fault), now_s)
        self._has_fed |= is_feeding
        if self._has_fed:
            is_urgent = switch.source == EkfSource.VISION
            text = "vision feed on" if is_feeding else "vision feed withdrawn"
            debounce_s = 0.5 if is_urgent else _STATUS_DEBOUNCE_S
            announcer.set_status("feed", [text], now_s, is_urgent, debounce_s)

    def _find_blocking_reason(
        self, stamped: StampedResult | None, is_feeding: bool, now_s: float
    ) -> str | None:
        if self._vehicle.origin is None:
            has_reference = self._vehicle.gps or self.navigator.launch.point
            needs_point = self._adapter.can_launch_without_gps and not has_reference
            return "no GPS and no launch point" if needs_point else "no EKF origin yet"
        if is_feeding:
            return None
        if self._timers.is_due("result", _RESULT_TIMEOUT_S, now_s):
            return "no fresh result"
        return stamped.blocking_reason if stamped else None

    def _list_launch_lines(self, launch_fault: str | None) -> list[str]:
        launch = self.navigator.launch
        if launch_fault or launch.state != LaunchState.HOLDING:
            return [launch_fault] if launch_fault else []
        parameters = self._validator.configuration.parameters
        lines = ["launching without GPS", *self._adapter.list_arming_faults(parameters, True)]
        return lines + (
            ["no ground altitude: fly relative ones"] if launch.get_amsl_m() is None else []
        )

    def _store_state(self, uptime_s: float, now_s: float) -> None:
        source = EkfSource.UNKNOWN if self.switch.pending_source else self.switch.source
        if (
            self._timers.mark_if_due("store", _STORE_INTERVAL_S, now_s)
            or source != self._stored_source
        ):
            self._stored_source = source
            self._state_store.records.put(
                StateRecord(
                    site=self._state_store.site_origin,
                    uptime_s=uptime_s,
                    is_armed=self._vehicle.is_armed,
                    source=source,
                    is_pilots_choice=self.switch.is_overridden,
                    snapshot=self._snapshot,
                    navigator=self.navigator.take_snapshot(),
                )
            )
