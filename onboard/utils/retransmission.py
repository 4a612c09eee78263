"""Repetition of records over a link that acknowledges nothing."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

Payload = TypeVar("Payload")

MAX_RECORD_COUNT = 50_000
# The wait after a record's first, second, ... transmission. The last entry repeats.
_INTERVALS_S = (4.0, 8.0, 16.0, *[30.0] * 17)


class RetransmissionQueue(Generic[Payload]):
    """Repeats every record for ever. The least transmitted goes first among those that are due."""

    def __init__(self) -> None:
        self._payloads: dict[Hashable, tuple[float, Payload]] = {}
        self._unsent: deque[Hashable] = deque()
        self._due_by_count: list[deque[tuple[float, Hashable]]] = [deque() for _ in _INTERVALS_S]

    def put(
        self, key: Hashable, payload: Payload, score: float = 0.0, is_urgent: bool = False
    ) -> None:
        """Add a record, or replace the one under `key` if `score` is higher than its own."""
        if key in self._payloads:
            if score > self._payloads[key][0]:
                self._payloads[key] = score, payload
            return
        if len(self._payloads) >= MAX_RECORD_COUNT:
            self._evict_record()
        self._payloads[key] = score, payload
        (self._unsent.appendleft if is_urgent else self._unsent.append)(key)

    def pop_unsent(self, now_s: float) -> Payload | None:
        return self._schedule_record(self._unsent.popleft(), 0, now_s) if self._unsent else None

    def pop_repeat(self, now_s: float) -> Payload | None:
        for index, queue in enumerate(self._due_by_count):
            if queue and queue[0][0] <= now_s:
                return self._schedule_record(queue.popleft()[1], index + 1, now_s)
        return None

    def _schedule_record(self, key: Hashable, index: int, now_s: float) -> Payload:
        index = min(index, len(_INTERVALS_S) - 1)
        self._due_by_count[index].append((now_s + _INTERVALS_S[index], key))
        return self._payloads[key][1]

    def _evict_record(self) -> None:
        """Drop the record that has been transmitted most often."""
        queue = next((queue for queue in reversed(self._due_by_count) if queue), None)
        del self._payloads[queue.popleft()[1] if queue else self._unsent.popleft()]
