"""One vehicle's MAVLink messages, turned into the entries of its flight log."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.ground.history import entries
from pilotage.ground.history.entries import Availability, PositionSource, StateChange, Subject
from pilotage.ground.history.log import BuildingPoints, FlightLog
from pilotage.ground.live.health import LinkHealth
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geolocation.camera_state import format_mark_name
from pilotage.onboard.mavlink import records
from pilotage.onboard.mavlink.gps import make_gps_position
from pilotage.onboard.mavlink.reporter import BUILDING_TEXT_PREFIX, TEXT_CHUNK_BYTES, TEXT_PREFIX
from pilotage.onboard.result import RADIUS_IN_SD, GpsState
from pilotage.onboard.utils.timers import Timers

_LINK_TIMEOUT_S, _DAEMON_TIMEOUT_S = 3.0, 5.0
_IN_VIEW_S = 3.0
_MIN_POSITION_PERIOD_S = 0.18
_MAX_RECORD_AGE_S = 86_400.0
_REBOOT_STEP_S = 5.0


def is_from_pilotage(message: Any) -> bool:
    is_text = message.get_type() == "STATUSTEXT" and message.text.startswith(TEXT_PREFIX)
    return is_text or records.unpack_message(message) is not None


class SiteIndex:
    """The site's buildings by the ids that records carry."""

    def __init__(self, site: Site) -> None:
        self.buildings = {records.shorten_id(building.id): building for building in site.buildings}
        self.points = BuildingPoints(site)


class LiveFlight:
    def __init__(self, log: FlightLog, index: SiteIndex) -> None:
        """`log` may hold the flight so far."""
        self.log, self._index = log, index
        self.health = LinkHealth()
        self.daemon_component: int | None = None
        self.last_message_s = max((entry.time_s for entry in log.entries), default=-math.inf)
        self._timers = Timers()
        self._status: records.StatusRecord | None = None
        self._status_s = -math.inf
        self._timers.mark("daemon", self.last_message_s)
        self._height_m: float | None = None
        self._heading_deg: float | None = None
        self._is_armed = False
        self._in_view_s: dict[str, float] = {}
        self._partial_text = (0, "")

    def list_buildings_in_view(self, now_s: float) -> list[str]:
        self._in_view_s = {k: t for k, t in self._in_view_s.items() if now_s - t < _IN_VIEW_S}
        return list(self._in_view_s)

    def is_after_reboot(self, message: Any) -> bool:
        """Whether `message` shows that the onboard computer has restarted on the ground."""
        record = records.unpack_message(message)
        return (
            isinstance(record, records.StatusRecord)
            and not self._is_armed
            and self._compute_age_s(record) > _REBOOT_STEP_S
        )

    def check_timeouts(self, now_s: float) -> None:
        states = self.log.states
        if now_s - self.last_message_s > _LINK_TIMEOUT_S:
            if Subject.LINK in states:
                self._set_state(self.last_message_s, Subject.LINK, Availability.LOST)
        elif self._timers.is_due("daemon", _DAEMON_TIMEOUT_S, now_s):
            self._set_state(now_s, Subject.DAEMON, Availability.LOST)

    def add_message(self, message: Any, now_s: float) -> None:
        if self.log.states.get(Subject.LINK) != Availability.AVAILABLE:
            self._timers.mark("daemon", now_s)
            self._set_state(now_s, Subject.LINK, Availability.AVAILABLE)
        self.last_message_s, component = now_s, message.get_srcComponent()
        if is_from_pilotage(message):
            self.daemon_component = component
        self.health.add_message(message, component == self.daemon_component, now_s)
        if message.get_type() == "STATUSTEXT":
            self._add_text(message, now_s)
        elif record := records.unpack_message(message):
            self._add_record(record, now_s)
        elif component == self.daemon_component:
            if message.get_type() == "GLOBAL_POSITION_INT_COV":
                self._add_fix(message, now_s)
        elif component == mavlink.MAV_COMP_ID_AUTOPILOT1:
            self._add_telemetry(message, now_s)

    def _add_telemetry(self, message: Any, now_s: float) -> None:
        match message.get_type():
            case "HEARTBEAT":
                self._is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
            case "ATTITUDE" if math.isfinite(message.yaw):
                self._heading_deg = round(math.degrees(message.yaw) % 360, 1)
                self._timers.mark("attitude", now_s)
            case "GLOBAL_POSITION_INT":
                self._height_m = message.relative_alt / 1000
            case "GPS_RAW_INT":
                is_suspect = self.log.states.get(Subject.GPS) == GpsState.SUSPECT
                source = PositionSource.SUSPECT_GPS if is_suspect else PositionSource.GPS
                self._add_position(message, source, message.fix_type, None, now_s)

    def _add_fix(self, message: Any, now_s: float) -> None:
        if 0 <= (variance_m2 := message.covariance[0]) < math.inf:
            source = PositionSource((self._status and self._status.source) or PositionSource.MAP)
            radius_m = round(RADIUS_IN_SD * math.sqrt(variance_m2), 1)
            self._set_state(now_s, Subject.FIX, Availability.AVAILABLE)
            self._add_position(message, source, mavlink.GPS_FIX_TYPE_3D_FIX, radius_m, now_s)

    def _add_position(
        self,
        message: Any,
        source: PositionSource,
        fix_type: int,
        radius_m: float | None,
        now_s: float,
    ) -> None:
        position = make_gps_position(message.lat / 1e7, message.lon / 1e7, fix_type)
        if position and self._timers.mark_if_due(source.track_name, _MIN_POSITION_PERIOD_S, now_s):
            vertical = self._height_m, message.alt / 1000, self._heading_deg
            self.log.add_entry(entries.Position(now_s, source, *position, radius_m, *vertical))

    def _add_record(self, record: records.Record, now_s: float) -> None:
        if isinstance(record, records.StatusRecord):
            self._status, self._status_s = record, now_s
            self._timers.mark("daemon", now_s)
            fix_state = Availability.AVAILABLE if record.source else Availability.LOST
            self._set_state(now_s, Subject.DAEMON, Availability.AVAILABLE)
            self._set_state(now_s, Subject.GPS, record.gps)
            self._set_state(now_s, Subject.FIX, fix_state)
            self._set_state(now_s, Subject.AIDING, record.aiding)
            return
        # A repeated record dates from its frame, not from its arrival.
        age_s = self._compute_age_s(record)
        is_dated = self._status is not None and abs(age_s) < _MAX_RECORD_AGE_S
        time_s = min(round(self._status_s - age_s, 3), now_s) if is_dated else now_s
        if isinstance(record, records.TagRecord):
            self._add_tag(record, time_s)
        elif isinstance(record, records.MarkRecord):
            names = f"{record.number}@{record.time_ms}", format_mark_name(record.number)
            mark = entries.MarkedPoint(time_s, *names, record.lat, record.lon, record.radius_m)
            self.log.add_entry(mark)
        elif self._timers.mark_if_due("view", _MIN_POSITION_PERIOD_S, now_s):
            self._height_m = record.height_m
            if self._timers.is_due("attitude", _LINK_TIMEOUT_S, now_s):
                self._heading_deg = record.heading_deg
            self.log.add_entry(entries.Footprint(now_s, list(record.footprint)))

    def _add_tag(self, record: records.TagRecord, time_s: float) -> None:
        """A record shortens a long id or name; the site has both whole."""
        building, name = self._index.buildings.get(record.id), record.name
        building_id = building.id if building else record.id
        if building and building.name.startswith(name):
            name = building.name
        point = self._index.points.correct_point(building_id, record.lat, record.lon)
        self._in_view_s[building_id] = max(time_s, self._in_view_s.get(building_id, time_s))
        self.log.add_entry(
            entries.BuildingObservation(time_s, building_id, name, *point, round(record.score, 3))
        )

    def _add_text(self, message: Any, now_s: float) -> None:
        text_id, text = self._partial_text
        text = (text if message.chunk_seq and message.id == text_id else "") + message.text
        if message.id and len(message.text.encode()) >= TEXT_CHUNK_BYTES:
            self._partial_text = message.id, text[-10 * TEXT_CHUNK_BYTES :]
        elif text and not text.startswith(TEXT_PREFIX + BUILDING_TEXT_PREFIX):
            is_warning = message.severity <= mavlink.MAV_SEVERITY_WARNING
            self.log.add_entry(entries.Message(now_s, text, is_warning))

    def _compute_age_s(self, record: records.Record) -> float:
        """How long before the last status record the frame of `record` was captured."""
        if self._status is None:
            return 0.0
        return math.remainder(self._status.time_ms - record.time_ms, 2**32) / 1000

    def _set_state(self, time_s: float, subject: Subject, state: str) -> None:
        self.log.add_entry(StateChange(time_s, subject, state))
