"""The daemon's MAVLink loop: telemetry in; heartbeat, camera replies, reports and aiding out."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.controller import STREAM_RATES_HZ, AidingController
from pilotage.onboard.aiding.launch_point import LAUNCH_POINT_COMMAND
from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.aiding.state_store import StateStore
from pilotage.onboard.daemon.mailbox import ResultMailbox
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.site import Site
from pilotage.onboard.mavlink.camera_protocol import CameraProtocol, make_heartbeat
from pilotage.onboard.mavlink.link import Address, Link, make_command, make_stream_request
from pilotage.onboard.mavlink.reporter import Reporter
from pilotage.onboard.mavlink.telemetry import PERIPHERAL_MESSAGES, Telemetry
from pilotage.onboard.mavlink.transport import Transport
from pilotage.onboard.utils.timers import Timers

log = logging.getLogger(__name__)

_MIN_STEP_INTERVAL_S = 0.005
_HEARTBEAT_INTERVAL_S = 1.0
_RATE_CHECK_INTERVAL_S, _OPTIONAL_RATE_CHECK_INTERVAL_S = 1.0, 5.0
_TIMESYNC_INTERVAL_S = 5.0
_PROBE_INTERVAL_S = 2.0
_TRAFFIC_LOG_INTERVAL_S = 60.0


class MavlinkWorker:
    def __init__(
        self,
        settings: Settings,
        site: Site,
        telemetry: Telemetry,
        camera: CameraProtocol,
        mailbox: ResultMailbox,
        state_store: StateStore | None,
        transport: Transport | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """It aids the autopilot only if given a `state_store`."""
        self._link, self._clock = Link(settings.mavlink, transport, clock), clock
        self._telemetry, self._camera, self._mailbox = telemetry, camera, mailbox
        self._reporter = Reporter(
            self._send_report, settings.mavlink.fix_rate_hz, settings.mavlink.budget_bytes_per_s
        )
        self.aiding: AidingController | None = None
        if state_store:
            self.aiding = AidingController(
                settings, site, telemetry.vehicle, state_store, self._reporter.queue_text
            )
        self._system_id = settings.mavlink.system_id
        self._timers = Timers()
        self._timers.mark("traffic", clock())
        self._warnings: set[str] = set()
        self._message_counts: Counter[str] = Counter()
        self._sent_bytes: Counter[str] = Counter()

    def close(self) -> None:
        self._link.close()

    def warn(self, text: str) -> None:
        """Any thread may call this."""
        self._reporter.queue_text(mavlink.MAV_SEVERITY_WARNING, text)

    def step(self, timeout_s: float = 0.0) -> None:
        """Dispatch the messages that arrive within `timeout_s`, then send those that are due.

        Aiding precedes reporting in each, so an exception in reporting cannot starve it.
        """
        messages = self._link.receive(timeout_s)
        now_s = self._clock()
        for message in messages:
            self._dispatch_telemetry(message, now_s)
        is_due = self._timers.mark_if_due("step", _MIN_STEP_INTERVAL_S, now_s)
        if is_due and (autopilot := self._link.autopilot):
            self._send_to_autopilot(autopilot, now_s)
        elif (
            is_due
            and self._system_id
            and self._timers.mark_if_due("probe", _PROBE_INTERVAL_S, now_s)
        ):
            self._request_heartbeat((self._system_id, mavlink.MAV_COMP_ID_AUTOPILOT1))
        for message in messages:
            self._answer_request(message, now_s)
        if is_due:
            self._send_reports(now_s)

    def _request_heartbeat(self, autopilot: Address) -> None:
        """After a restart in flight, this saves waiting up to a second for the next one."""
        request = mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_HEARTBEAT
        self._link.send(make_command(autopilot, *request))

    def _dispatch_telemetry(self, message: Any, now_s: float) -> None:
        link, message_type = self._link, message.get_type()
        is_from_autopilot = link.is_from_autopilot(message)
        is_peripheral = message_type in PERIPHERAL_MESSAGES and link.is_from_vehicle(message)
        if is_from_autopilot or is_peripheral:
            self._message_counts[message_type] += 1
            self._telemetry.receive(message, now_s)
        if self.aiding and is_from_autopilot:
            self.aiding.receive(message, now_s)
        elif self.aiding and link.autopilot:
            self.aiding.receive_foreign_message(message, link.autopilot, now_s)

    def _answer_request(self, message: Any, now_s: float) -> None:
        link, message_type = self._link, message.get_type()
        replies = []
        if message_type == "TIMESYNC" and link.is_from_autopilot(message):
            replies = [self._telemetry.clock.handle_timesync(message, now_s)]
        elif message_type == "COMMAND_LONG" and link.is_addressed_to_us(message):
            replies = self._camera.handle_command(message, now_s)
        elif (
            message_type == "COMMAND_INT"
            and message.command == LAUNCH_POINT_COMMAND
            and message.target_system
            and message.target_component  # a broadcast may be meant for a script
            and link.is_addressed_to_us(message)
        ):
            unsupported = mavlink.MAV_RESULT_UNSUPPORTED
            result = self.aiding.set_launch_point(message) if self.aiding else unsupported
            sender = message.get_srcSystem(), message.get_srcComponent()
            replies = [mavlink.MAVLink_command_ack_message(message.command, result, 0, 0, *sender)]
        for reply in filter(None, replies):
            self._reporter.send_immediately(reply)

    def _send_to_autopilot(self, autopilot: Address, now_s: float) -> None:
        if self._timers.mark_if_due("rates", _RATE_CHECK_INTERVAL_S, now_s):
            self._request_slow_streams(autopilot, now_s)
        stamped = self._mailbox.last_result
        for message in self.aiding.step(autopilot, stamped, now_s) if self.aiding else []:
            size = self._link.send(message)
            # The autopilot keeps what is addressed to it, and forwards the rest to the radio.
            self._sent_bytes["aiding"] += 0 if hasattr(message, "target_system") else size
        if self._timers.mark_if_due("timesync", _TIMESYNC_INTERVAL_S, now_s):
            self._reporter.send_immediately(self._telemetry.clock.make_timesync_request(now_s))

    def _request_slow_streams(self, autopilot: Address, now_s: float) -> None:
        """A reboot, or another client on the same port, resets the rates."""
        required_hz = self._telemetry.rates_hz
        rates_hz = required_hz | self._telemetry.optional_rates_hz
        for name, rate_hz in (rates_hz | (STREAM_RATES_HZ if self.aiding else {})).items():
            # An optional stream that has just stopped is requested at once, then only rarely.
            interval_s = 0.0 if name in required_hz else _OPTIONAL_RATE_CHECK_INTERVAL_S
            is_slow = self._message_counts[name] < 0.5 * rate_hz * _RATE_CHECK_INTERVAL_S
            if is_slow and self._timers.mark_if_due(name, interval_s, now_s):
                self._link.send(make_stream_request(autopilot, name, rate_hz))
        self._message_counts.clear()

    def _send_reports(self, now_s: float) -> None:
        if self._timers.mark_if_due("heartbeat", _HEARTBEAT_INTERVAL_S, now_s):
            self._reporter.send_immediately(make_heartbeat(self._camera.is_advertised))
        for message in self._camera.collect_due_messages(now_s):
            self._reporter.send_immediately(message)
        for warning in (self._link.conflict, self._telemetry.warning):
            if warning and warning not in self._warnings:
                self._warnings.add(warning)
                self.warn(warning)
        aiding_state = self.aiding.state if self.aiding else AidingState.OFF
        self._reporter.send_reports(now_s, self._mailbox.value, aiding_state)
        if self._timers.mark_if_due("traffic", _TRAFFIC_LOG_INTERVAL_S, now_s):
            sizes = (self._sent_bytes.pop(kind, 0) for kind in ("reports", "aiding"))
            rates = (size / _TRAFFIC_LOG_INTERVAL_S for size in sizes)
            log.info("radio: %.0f bytes/s of reports, %.0f of aiding", *rates)

    def _send_report(self, message: Any) -> int:
        size = self._link.send(message)
        self._sent_bytes["reports"] += size
        return size
