"""Status texts that report each lasting change once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pymavlink.dialects.v20 import ardupilotmega as mavlink

_MIN_REPEAT_INTERVAL_S = 30.0


@dataclass
class _Topic:
    current: tuple[str, ...] = ()
    changed_s: float = -math.inf
    announced: tuple[str, ...] = ()
    announce_times_s: dict[tuple[str, ...], float] = field(default_factory=dict)


class Announcer:
    def __init__(self, send_text: Callable[[int, str], None]) -> None:
        """`send_text` takes a MAV_SEVERITY and a text."""
        self._send_text = send_text
        self._topics: dict[str, _Topic] = {}

    def warn(self, text: str) -> None:
        self._send_text(mavlink.MAV_SEVERITY_WARNING, text)

    def inform(self, text: str) -> None:
        self._send_text(mavlink.MAV_SEVERITY_INFO, text)

    def set_status(
        self,
        name: str,
        lines: Sequence[str],
        now_s: float,
        is_warning: bool = True,
        debounce_s: float = 0.0,
    ) -> None:
        """Call this at every step. `lines` is sent once it has been unchanged for `debounce_s`.

        A status that alternates is deferred, so that no text repeats within 30 s.
        """
        topic, lines = self._topics.setdefault(name, _Topic()), tuple(lines)
        if lines != topic.current:
            topic.current, topic.changed_s = lines, now_s
        is_recent = now_s - topic.announce_times_s.get(lines, -math.inf) < _MIN_REPEAT_INTERVAL_S
        if lines != topic.announced and now_s - topic.changed_s >= debounce_s and not is_recent:
            topic.announced, topic.announce_times_s[lines] = lines, now_s
            for index, line in enumerate(lines):
                (self.warn if is_warning and not index else self.inform)(line)

    def repeat_statuses(self, *names: str) -> None:
        """Send the named statuses again, or by default all."""
        for name, topic in self._topics.items():
            if name in names or not names:
                topic.announced, topic.announce_times_s = (), {}
