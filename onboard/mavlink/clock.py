"""Conversion of the autopilot's time since boot to the local monotonic clock."""

import math
from collections import deque
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

_MAX_JITTER_S = 0.3
_MAX_CLOCK_DRIFT = 1e-3
_MAX_ROUND_TRIP_S = 0.5
_ROUND_TRIP_COUNT = 6


class AutopilotClock:
    """The least delayed message removes the link's jitter, and TIMESYNC its fixed latency."""

    def __init__(self) -> None:
        self._boot_time_s = math.inf  # local, according to the least delayed message
        self._last_arrival_s = 0.0
        self._request_time_ns: int | None = None
        self._round_trips_s: deque[float] = deque(maxlen=_ROUND_TRIP_COUNT)

    def estimate_send_time(self, uptime_s: float, arrival_s: float) -> float:
        """Update the clock offset with one message, and return its local time of sending."""
        self._boot_time_s += _MAX_CLOCK_DRIFT * (arrival_s - self._last_arrival_s)
        self._last_arrival_s = arrival_s
        if not 0 <= arrival_s - uptime_s - self._boot_time_s <= _MAX_JITTER_S:
            self._boot_time_s = arrival_s - uptime_s
        return self.to_local_time(uptime_s)

    def to_local_time(self, uptime_s: float) -> float:
        return self._boot_time_s + uptime_s - min(self._round_trips_s, default=0) / 2

    def make_timesync_request(self, now_s: float) -> Any:
        self._request_time_ns = round(now_s * 1e9)
        return mavlink.MAVLink_timesync_message(0, self._request_time_ns)

    def handle_timesync(self, message: Any, arrival_s: float) -> Any | None:
        """Record a reply to our request, or return the reply to the autopilot's."""
        if not message.tc1:
            return mavlink.MAVLink_timesync_message(round(arrival_s * 1e9), message.ts1)
        round_trip_s = arrival_s - message.ts1 / 1e9
        if message.ts1 == self._request_time_ns and round_trip_s < _MAX_ROUND_TRIP_S:
            self._round_trips_s.append(round_trip_s)
        return None
