"""Results as MAVLink messages, within a byte budget that a telemetry radio can carry."""

import logging
import math
import re
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.mavlink import records
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Fix, GpsState, NoFixReason, Result, Tag
from pilotage.onboard.utils.retransmission import RetransmissionQueue
from pilotage.onboard.utils.timers import Timers

log = logging.getLogger(__name__)

# The prefix keeps a building's name from being read as a spoken alert or an arming fault.
TEXT_PREFIX = "Pilotage: "
BUILDING_TEXT_PREFIX = "sees "
TEXT_CHUNK_BYTES = 50
_MAX_TEXT_BYTES = 3 * TEXT_CHUNK_BYTES - 1
_MAX_QUEUED_TEXTS = 32
_STATUS_PERIOD_S = _TAG_PERIOD_S = 1.0
_VIEW_BYTES, _VIEW_BUDGET_SHARE = 70, 1 / 8
_QUEUED_TEXT_PERIOD_S, _STATE_TEXT_PERIOD_S = 0.5, 3.0
_GPS_FAULT_TEXT_PERIOD_S = 30.0
_STATE_DEBOUNCE_S = 1.0
_INFO, _NOTICE = mavlink.MAV_SEVERITY_INFO, mavlink.MAV_SEVERITY_NOTICE
_WARNING = mavlink.MAV_SEVERITY_WARNING


def make_text_messages(severity: int, text: str, text_id: int) -> list[Any]:
    """STATUSTEXT chunks. Only ASCII is split, because ground stations decode each chunk alone."""
    max_bytes = _MAX_TEXT_BYTES if text.isascii() else TEXT_CHUNK_BYTES
    encoded = records.truncate_utf8(TEXT_PREFIX + text, max_bytes)
    if len(encoded) <= TEXT_CHUNK_BYTES:
        return [mavlink.MAVLink_statustext_message(severity, encoded)]
    # A chunk that is not full, even an empty one, ends the text.
    return [
        mavlink.MAVLink_statustext_message(
            severity, encoded[start : start + TEXT_CHUNK_BYTES], text_id % 0xFFFF + 1, index
        )
        for index, start in enumerate(range(0, len(encoded) + 1, TEXT_CHUNK_BYTES))
    ]


def make_position_message(fix: Fix, telemetry: TelemetrySample, above_ground_m: float) -> Any:
    covariance = [0.0] * 36
    covariance[0] = covariance[7] = fix.variance_m2
    covariance[14::7] = [math.nan] * 4
    heights_m = (telemetry.amsl_m, above_ground_m)
    return mavlink.MAVLink_global_position_int_cov_message(
        round(telemetry.time_s * 1e6),
        mavlink.MAV_ESTIMATOR_TYPE_VISION,
        round(fix.lat * 1e7),
        round(fix.lon * 1e7),
        *(round(min(max(height_m, -1e5), 1e5) * 1000) for height_m in heights_m),
        fix.north_m_s,
        fix.east_m_s,
        math.nan,
        covariance,
    )


class Reporter:
    """A token bucket, spent on texts, status and the fix first, then on marks and buildings."""

    def __init__(
        self, send: Callable[[Any], int], fix_rate_hz: float, budget_bytes_per_s: int
    ) -> None:
        """`send` transmits a message and returns its size in bytes."""
        self._send = send
        self._fix_period_s = 1 / fix_rate_hz
        self._view_period_s = max(_VIEW_BYTES / _VIEW_BUDGET_SHARE / budget_bytes_per_s, 0.5)
        self._budget_bytes_per_s = budget_bytes_per_s
        self._credit_bytes = 0.0
        self._now_s = -math.inf
        self._timers = Timers()
        self._text_ids = count()
        self._queued_texts: deque[tuple[int, str]] = deque(maxlen=_MAX_QUEUED_TEXTS)
        self._reported_gps: GpsState | None = None
        self._reported_state = self._current_state = ""
        self._registered_result: Result | None = None
        self._announced_buildings: set[str] = set()
        self._announced_advisories: set[str] = set()
        self._announced_mark_number = 0
        self._tag_sent_s: dict[str, float] = {}
        self._backlog = RetransmissionQueue[bytes]()
        self._is_repeat_next = False

    def queue_text(self, severity: int, text: str) -> None:
        """Queue a STATUSTEXT. Any thread may call this."""
        _log_text(severity, text)
        self._queued_texts.append((severity, text))

    def send_immediately(self, message: Any) -> None:
        """Send what a protocol requires. It is charged to the budget, up to one second's worth."""
        self._credit_bytes = max(
            self._credit_bytes - self._send(message), -self._budget_bytes_per_s
        )

    def send_reports(
        self, now_s: float, newest: StampedResult | str | None, aiding: AidingState
    ) -> None:
        """Send what is due. `newest` is the last result, or the reason why there is none."""
        refill_bytes = (now_s - self._now_s) * self._budget_bytes_per_s
        self._credit_bytes = min(self._credit_bytes + refill_bytes, self._budget_bytes_per_s / 4)
        self._now_s = now_s
        if self._queued_texts and self._take_priority_slot("text", _QUEUED_TEXT_PERIOD_S):
            self._send_text(*self._queued_texts.popleft())
        current = None
        if isinstance(newest, StampedResult):
            self._register_result(newest.result)
            if newest.is_fresh(now_s):
                self._report_position(newest, aiding)
                current = newest.result
        elif newest:
            self._report_state(newest, _WARNING)
        self._send_records(current)

    def _register_result(self, result: Result) -> None:
        if result is self._registered_result:
            return
        self._registered_result = result
        for tag in result.tags:
            self._backlog.put(tag.id, records.pack_tag(tag, result.time_s), tag.score)
        self._tag_sent_s = {
            tag.id: self._tag_sent_s.get(tag.id, self._now_s) for tag in result.tags
        }
        for mark in result.marks:
            if mark.number > self._announced_mark_number:
                self._announced_mark_number = mark.number
                self._backlog.put(mark.number, records.pack_mark(mark), is_urgent=True)
                position = f"{mark.lat:.5f} {mark.lon:.5f} +-{math.ceil(mark.radius_m)} m"
                self.queue_text(_NOTICE, f"{mark.name} {position}")
        for advisory in result.advisories:
            # An estimate's digits change from frame to frame while the finding stays the same.
            finding = re.sub(r"[-+]?\d[\d.]*", "", advisory)
            if finding not in self._announced_advisories:
                self._announced_advisories.add(finding)
                self.queue_text(_WARNING, advisory)

    def _report_position(self, stamped: StampedResult, aiding: AidingState) -> None:
        result = stamped.result
        # A jammed receiver alternates between absent and suspect, and each warning is spoken.
        was_or_is_good = GpsState.GOOD in (result.gps, self._reported_gps)
        period_s = _STATE_TEXT_PERIOD_S if was_or_is_good else _GPS_FAULT_TEXT_PERIOD_S
        if result.gps != self._reported_gps and self._take_priority_slot("gps", period_s):
            severity = _INFO if result.gps == GpsState.GOOD else _WARNING
            _log_text(severity, text := f"GPS {result.gps}")
            self._send_text(severity, text)
            self._reported_gps = result.gps
        if self._take_priority_slot("status", _STATUS_PERIOD_S):
            self._send_record(records.pack_status(result, aiding))
        if result.fix and self._take_priority_slot("fix", self._fix_period_s):
            camera, telemetry = result.camera, stamped.sensors
            above_ground_m = camera.height_above_ground_m if camera else telemetry.height_m
            message = make_position_message(result.fix, telemetry, above_ground_m)
            self._credit_bytes -= self._send(message)
        # Having no fix is normal on the ground, and urgent only without GPS.
        is_urgent = result.reason == NoFixReason.NO_IMAGE or (
            result.gps != GpsState.GOOD and not result.fix
        )
        self._report_state(result.reason or "position fixed", _WARNING if is_urgent else _INFO)

    def _report_state(self, state: str, severity: int) -> None:
        """Report `state` once it has lasted for `_STATE_DEBOUNCE_S`."""
        if state != self._current_state:
            self._current_state = state
            self._timers.mark("state change", self._now_s)
        if (
            state != self._reported_state
            and self._timers.is_due("state change", _STATE_DEBOUNCE_S, self._now_s)
            and self._take_priority_slot("state", _STATE_TEXT_PERIOD_S)
        ):
            _log_text(severity, state)
            self._send_text(severity, state)
            self._reported_state = state

    def _send_records(self, current: Result | None) -> None:
        """Spend the remaining credit. `current` is the newest result, if it is fresh."""
        if current and current.camera and self._take_slot("view", self._view_period_s):
            self._send_record(records.pack_view(current.camera, current.time_s))
        tags = current.tags if current else []
        new = next((tag for tag in tags if tag.id not in self._announced_buildings), None)
        if new and self._take_slot("name", _STATE_TEXT_PERIOD_S):
            text = records.truncate_utf8(
                TEXT_PREFIX + BUILDING_TEXT_PREFIX + new.name, TEXT_CHUNK_BYTES
            )
            self._credit_bytes -= self._send(mavlink.MAVLink_statustext_message(_INFO, text))
            self._announced_buildings.add(new.id)
        while self._credit_bytes > 0 and (payload := self._select_record(current, tags)):
            self._send_record(payload)

    def _select_record(self, current: Result | None, tags: list[Tag]) -> bytes | None:
        """First transmissions go first; repeats then alternate with the buildings in view."""
        if payload := self._backlog.pop_unsent(self._now_s):
            return payload
        self._is_repeat_next = not self._is_repeat_next
        if self._is_repeat_next and (payload := self._backlog.pop_repeat(self._now_s)):
            return payload
        oldest = min(tags, key=lambda tag: self._tag_sent_s[tag.id], default=None)
        if current and oldest and self._now_s - self._tag_sent_s[oldest.id] >= _TAG_PERIOD_S:
            self._tag_sent_s[oldest.id] = self._now_s
            return records.pack_tag(oldest, current.time_s)
        return self._backlog.pop_repeat(self._now_s)

    def _take_slot(self, timer: str, period_s: float) -> bool:
        return self._credit_bytes > 0 and self._timers.mark_if_due(timer, period_s, self._now_s)

    def _take_priority_slot(self, timer: str, period_s: float) -> bool:
        """Priority messages may overdraw the credit, so that they never wait for records."""
        has_credit = self._credit_bytes > -self._budget_bytes_per_s / 2
        return has_credit and self._timers.mark_if_due(timer, period_s, self._now_s)

    def _send_record(self, payload: bytes) -> None:
        self._credit_bytes -= self._send(records.make_tunnel_message(payload))

    def _send_text(self, severity: int, text: str) -> None:
        for message in make_text_messages(severity, text, next(self._text_ids)):
            self._credit_bytes -= self._send(message)


def _log_text(severity: int, text: str) -> None:
    log.log(logging.INFO if severity >= _NOTICE else logging.WARNING, "%s", text)
