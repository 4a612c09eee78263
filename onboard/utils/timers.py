"""The last time of each periodic action, by key."""

import math


class Timers:
    def __init__(self) -> None:
        self._last_times_s: dict[str, float] = {}

    def get_last_time_s(self, key: str) -> float:
        return self._last_times_s.get(key, -math.inf)

    def is_due(self, key: str, interval_s: float, now_s: float) -> bool:
        return now_s - self.get_last_time_s(key) >= interval_s

    def mark(self, key: str, now_s: float) -> None:
        self._last_times_s[key] = now_s

    def reset(self, key: str) -> None:
        self._last_times_s.pop(key, None)

    def mark_if_due(self, key: str, interval_s: float, now_s: float) -> bool:
        """Return whether `key` was due."""
        if is_due := self.is_due(key, interval_s, now_s):
            self.mark(key, now_s)
        return is_due
