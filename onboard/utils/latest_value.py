"""A slot shared by threads: each value replaces the last, and the producer never blocks."""

import threading
from typing import Generic, TypeVar

Value = TypeVar("Value")


class LatestValue(Generic[Value]):
    def __init__(self) -> None:
        self.value: Value | None = None
        self._condition = threading.Condition()

    def put(self, value: Value) -> None:
        with self._condition:
            self.value = value
            self._condition.notify_all()

    def wait_for_newer(self, previous: Value | None, timeout_s: float) -> Value | None:
        with self._condition:
            return (
                self.value
                if self._condition.wait_for(lambda: self.value is not previous, timeout_s)
                else None
            )
