"""Aiding's entry point: it is given messages, results and the time, and returns messages."""

import math
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters import create_adapter
from pilotage.onboard.aiding.announcer import Announcer
from pilotage.onboard.aiding.launch_observer import LaunchRequest
from pilotage.onboard.aiding.session import AidingSession
from pilotage.onboard.aiding.source_switch import read_commanded_source
from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.aiding.state_store import StateStore
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.site import Site
from pilotage.onboard.localization.snapshot import LocalizerSnapshot
from pilotage.onboard.mavlink.link import Address, is_autopilot_heartbeat
from pilotage.onboard.mavlink.vehicle_state import VehicleState

STREAM_RATES_HZ = {"RC_CHANNELS": 2, "SYS_STATUS": 2, "EXTENDED_SYS_STATE": 5}
_GROUND_STATION_TIMEOUT_S = 10.0


class AidingController:
    """Creates a session for each boot of an autopilot that has an adapter."""

    def __init__(
        self,
        settings: Settings,
        site: Site,
        vehicle: VehicleState,
        state_store: StateStore,
        send_text: Callable[[int, str], None],
    ) -> None:
        """`vehicle` must have received each message before this controller does."""
        self._settings, self._site, self._vehicle = settings, site, vehicle
        self._state_store, self._announcer = state_store, Announcer(send_text)
        self._session: AidingSession | None = None
        self._uptime_s: float | None = None
        self._has_uptime_decreased = False
        self._ground_station_received_s = -math.inf
        self.launch_request = LaunchRequest()
        """For the inference thread's `LaunchObserver`."""
        self.recovered: LocalizerSnapshot | None = None
        """The previous daemon's localizer state, known from the first ATTITUDE on."""
        self.state = AidingState.NOT_READY

    def receive(self, message: Any, now_s: float) -> None:
        """Take a message from the autopilot."""
        if is_autopilot_heartbeat(message):
            self._receive_heartbeat(message, now_s)
        elif message.get_type() == "ATTITUDE" and self._session:
            uptime_s = message.time_boot_ms / 1000
            if self._uptime_s is None:
                self.recovered = self._session.recover(uptime_s, now_s)
            else:
                self._has_uptime_decreased |= uptime_s < self._uptime_s - 1
            self._uptime_s = self._session.uptime_s = uptime_s
        if self._session:
            self._session.receive(message, now_s)

    def _receive_heartbeat(self, heartbeat: Any, now_s: float) -> None:
        has_rebooted = self._has_uptime_decreased and not self._vehicle.is_armed
        self._has_uptime_decreased = False
        if has_rebooted:
            self._vehicle.forget_reference_points()
            self._announcer.repeat_statuses()
        # ArduPilot reports a generic type until it has loaded its frame class.
        if (has_rebooted or self._session is None) and (adapter := create_adapter(heartbeat)):
            self._session = AidingSession(
                adapter,
                self._settings,
                self._site,
                self._vehicle,
                self._state_store,
                self._announcer,
                now_s,
            )
        elif has_rebooted:
            self._session = None

    def receive_foreign_message(self, message: Any, autopilot: Address, now_s: float) -> None:
        """Take a message from any other sender."""
        if message.get_type() == "HEARTBEAT" and message.type == mavlink.MAV_TYPE_GCS:
            is_new = now_s - self._ground_station_received_s > _GROUND_STATION_TIMEOUT_S
            if is_new and not self._vehicle.is_armed:
                self._announcer.repeat_statuses()
            self._ground_station_received_s = now_s
        elif self._session and (source := read_commanded_source(message, autopilot[0])):
            self._session.switch.yield_to_pilot(source, self._vehicle.is_armed)

    def set_launch_point(self, command: Any) -> int:
        """Take the operator's COMMAND_INT, and return a MAV_RESULT."""
        if self._session is None:
            return int(mavlink.MAV_RESULT_UNSUPPORTED)
        if self._vehicle.is_armed:
            self._announcer.warn("launch point refused: the vehicle is armed")
            return int(mavlink.MAV_RESULT_TEMPORARILY_REJECTED)
        is_amsl = command.frame in (mavlink.MAV_FRAME_GLOBAL, mavlink.MAV_FRAME_GLOBAL_INT)
        amsl_m = command.z if is_amsl and -500 < command.z < 9000 else None
        fault = self._session.set_launch_point(command.x / 1e7, command.y / 1e7, amsl_m)
        return int(mavlink.MAV_RESULT_DENIED if fault else mavlink.MAV_RESULT_ACCEPTED)

    def step(self, autopilot: Address, stamped: StampedResult | None, now_s: float) -> list[Any]:
        """The messages that are due. `stamped` is the newest result, however old."""
        if (session := self._session) is None:
            self.state, self.launch_request = AidingState.NOT_READY, LaunchRequest()
            lines = ["no adapter for this autopilot", "not aiding: it only gets reports"]
            self._announcer.set_status("readiness", lines, now_s, debounce_s=3.0)
            return []
        messages = session.step(autopilot, stamped, now_s)
        self.state, self.launch_request = session.state, session.navigator.request
        return messages
