"""The throughput and packet loss of the radio link to one vehicle."""

from collections import deque
from typing import Any, NamedTuple

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.utils.text_enum import TextEnum

_WINDOW_S = 10.0
_MAX_PACKET_COUNT = 20_000


class _Traffic(TextEnum):
    AUTOPILOT = "autopilot"
    REPORTS = "reports"
    AIDING = "aiding"
    OTHER = "other"


class _Packet(NamedTuple):
    time_s: float
    traffic: _Traffic
    size_bytes: int
    lost_count: int  # since the packet before


class LinkHealth:
    def __init__(self) -> None:
        self._packets: deque[_Packet] = deque(maxlen=_MAX_PACKET_COUNT)
        self._sequence: int | None = None
        self._start_s: float | None = None

    def add_message(self, message: Any, is_from_daemon: bool, now_s: float) -> None:
        if self._start_s is None:
            self._start_s = now_s
        traffic, lost_count = _Traffic.OTHER, 0
        if is_from_daemon:
            is_aiding = message.get_type().startswith(("VISION_", "GPS_INPUT", "ODOMETRY"))
            traffic = _Traffic.AIDING if is_aiding else _Traffic.REPORTS
        elif message.get_srcComponent() == mavlink.MAV_COMP_ID_AUTOPILOT1:
            # Only its sequence shows loss: part of the daemon's traffic ends at the autopilot.
            gap = 0 if self._sequence is None else (message.get_seq() - self._sequence - 1) % 256
            traffic, lost_count = _Traffic.AUTOPILOT, gap if gap < 128 else 0
            self._sequence = message.get_seq()
        self._packets.append(_Packet(now_s, traffic, len(message.get_msgbuf()), lost_count))

    def compute_statistics(self, now_s: float) -> dict[str, float | None]:
        recent = [packet for packet in self._packets if now_s - packet.time_s < _WINDOW_S]
        span_s = min(max(now_s - (self._start_s or now_s), 1), _WINDOW_S)
        lost_count = sum(packet.lost_count for packet in recent)
        received_count = sum(packet.traffic == _Traffic.AUTOPILOT for packet in recent)
        statistics = {
            "loss": lost_count / (lost_count + received_count) if received_count else None
        }
        for traffic in _Traffic:
            size_bytes = sum(packet.size_bytes for packet in recent if packet.traffic == traffic)
            statistics[f"{traffic}_bytes_per_s"] = size_bytes / span_s
        return statistics
