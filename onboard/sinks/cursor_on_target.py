"""Cursor on Target events for ATAK: the aircraft, the aim point, buildings and marked points."""

import hashlib
import math
import select
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element, SubElement, tostring

from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.settings import CotSettings
from pilotage.onboard.result import RADIUS_IN_SD, GpsState
from pilotage.onboard.sinks.protocol import ResultSink, SinkContext
from pilotage.onboard.utils.retransmission import RetransmissionQueue
from pilotage.onboard.utils.timers import Timers
from pilotage.onboard.utils.utc import format_utc, get_utc_offset_s
from pilotage.onboard.utils.xml_text import replace_control_characters

_UNKNOWN = "9999999"
_AIRCRAFT, _AIM_POINT, _BUILDING, _MARK = "a-f-A", "b-m-p-s-p-i", "a-u-G", "b-m-p-s-m"
_MOVING_STALE_S, _STATIC_STALE_S = 10.0, 6 * 3600.0
_STATIC_EVENTS_PER_S = 20
_MAX_CALLSIGN_LENGTH = 100  # keeps an event within one datagram
_SOCKET_TIMEOUT_S, _RETRY_INTERVAL_S = 2.0, 3.0


@dataclass(frozen=True)
class _Event:
    uid: str
    kind: str
    callsign: str
    lat: float
    lon: float
    radius_m: float | None
    remarks: str = ""
    hae_m: float | None = None
    velocity_m_s: tuple[float, float] | None = None  # east, north
    how: str = "m-f"  # fused from several sources


def _format_event(event: _Event, utc_s: float, lifetime_s: float) -> bytes:
    now = format_utc(utc_s)
    root = Element("event", version="2.0", uid=event.uid, type=event.kind, how=event.how)
    root.attrib |= {"time": now, "start": now, "stale": format_utc(utc_s + lifetime_s)}
    SubElement(
        root,
        "point",
        lat=f"{event.lat:.7f}",
        lon=f"{event.lon:.7f}",
        hae=_UNKNOWN if event.hae_m is None else f"{event.hae_m:.1f}",
        ce=_UNKNOWN if event.radius_m is None else f"{event.radius_m / RADIUS_IN_SD:.1f}",
        le=_UNKNOWN,
    )
    detail = SubElement(root, "detail")
    callsign = replace_control_characters(event.callsign[:_MAX_CALLSIGN_LENGTH])
    SubElement(detail, "contact", callsign=callsign)
    if event.velocity_m_s:
        course_deg = math.degrees(math.atan2(*event.velocity_m_s)) % 360
        speed_m_s = math.hypot(*event.velocity_m_s)
        SubElement(detail, "track", course=f"{course_deg:.1f}", speed=f"{speed_m_s:.1f}")
    SubElement(detail, "remarks").text = event.remarks
    return bytes(tostring(root, "utf-8", xml_declaration=True))


class CotSink:
    def __init__(self, settings: CotSettings, context: SinkContext) -> None:
        self._settings, self._warn = settings, context.warn
        self._url = urlsplit(settings.url)
        self._site_origin = context.site.frame.origin
        self._uid = _make_uid("aircraft", settings.callsign, context.settings.mavlink.system_id)
        self._socket: socket.socket | None = None
        self._has_failed = False
        self._timers = Timers()
        self._static_events = RetransmissionQueue[_Event]()

    def write(self, stamped: StampedResult, /) -> None:
        result, time_s = stamped.result, stamped.result.time_s
        for tag in result.tags:
            uid = _make_uid("building", self._site_origin, tag.id)
            remarks = f"Building, score {tag.score:.2f}"
            event = _Event(uid, _BUILDING, tag.name, tag.lat, tag.lon, tag.radius_m, remarks)
            self._static_events.put(uid, event, tag.score)
        for mark in result.marks:
            uid = _make_uid("mark", self._uid, mark.number, mark.time_s)
            remarks = f"Within {mark.radius_m:g} m (95%)"
            event = _Event(uid, _MARK, mark.name, mark.lat, mark.lon, mark.radius_m, remarks)
            self._static_events.put(uid, event, is_urgent=True)
        if not self._timers.is_due("failure", _RETRY_INTERVAL_S, time_s):
            return
        try:
            self._send_due_events(stamped)
            self._has_failed = False
        except OSError as error:  # handled here, since a restart would lose the static events
            if not self._has_failed:
                self._warn(f"CoT: {error.strerror or error}")
            self._has_failed = True
            self._timers.mark("failure", time_s)
            self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _send_due_events(self, stamped: StampedResult) -> None:
        time_s, period_s = stamped.result.time_s, 1 / self._settings.rate_hz
        if not self._timers.mark_if_due("events", period_s, time_s):
            return
        utc_s = time_s + get_utc_offset_s()
        for moving in self._list_moving_events(stamped):
            self._send(_format_event(moving, utc_s, max(_MOVING_STALE_S, 2 * period_s)))
        for _ in range(math.ceil(_STATIC_EVENTS_PER_S * period_s)):
            queue = self._static_events
            if static := queue.pop_unsent(time_s) or queue.pop_repeat(time_s):
                self._send(_format_event(static, utc_s, _STATIC_STALE_S))

    def _list_moving_events(self, stamped: StampedResult) -> list[_Event]:
        """Without a position there is none, so that the last one goes stale where it was."""
        result, telemetry, callsign = stamped.result, stamped.sensors, self._settings.callsign
        geoid_m, hae_m = self._settings.geoid_height_m, None
        if geoid_m is not None and telemetry.takeoff_amsl_m is not None:
            hae_m = telemetry.amsl_m + geoid_m
        remarks = f"GPS {result.gps}; {telemetry.height_m:.0f} m above take-off"
        aircraft, events = (self._uid, _AIRCRAFT, callsign), []
        if fix := result.fix:
            velocity = fix.east_m_s, fix.north_m_s
            remarks = f"{fix.source} fix; {remarks}"
            events.append(
                _Event(*aircraft, fix.lat, fix.lon, fix.radius_m, remarks, hae_m, velocity)
            )
        elif telemetry.gps and result.gps == GpsState.GOOD:
            events.append(_Event(*aircraft, *telemetry.gps, None, remarks, hae_m, how="m-g"))
        if result.camera and (aim := result.camera.aim_point):
            names = f"{self._uid}.SPI", _AIM_POINT, f"{callsign}.SPI"
            events.append(_Event(*names, aim.lat, aim.lon, aim.radius_m, "Centre of the view"))
        return events

    def _send(self, event: bytes) -> None:
        address = self._url.hostname, self._url.port
        if self._url.scheme == "udp":
            self._socket = self._socket or socket.socket(type=socket.SOCK_DGRAM)
            self._socket.sendto(event, address)
            return
        if self._socket is None:
            self._socket = socket.create_connection(
                (self._url.hostname, self._url.port or 0), _SOCKET_TIMEOUT_S
            )
        # A TAK server relays other clients' events, and drops a client that does not read them.
        if select.select([self._socket], [], [], 0)[0] and not self._socket.recv(1 << 20):
            raise ConnectionError("the server closed the connection")
        self._socket.sendall(event)


def _make_uid(kind: str, *parts: object) -> str:
    return f"pilotage-{kind}-{hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]}"


def create_sink(context: SinkContext) -> ResultSink | None:
    return CotSink(context.settings.cot, context) if context.settings.cot else None
