"""A queue between threads that drops its oldest item when full, so the producer never blocks."""

import threading
from collections import deque
from typing import Generic, TypeVar

Item = TypeVar("Item")


class BoundedQueue(Generic[Item]):
    def __init__(self, capacity: int) -> None:
        self._items: deque[Item] = deque(maxlen=capacity)
        self._condition = threading.Condition()

    def put(self, item: Item) -> None:
        with self._condition:
            self._items.append(item)
            self._condition.notify_all()

    def wait_for_item(self, timeout_s: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._items, timeout_s)

    def pop(self) -> Item | None:
        """Remove and return the oldest item, if there is one."""
        with self._condition:
            return self._items.popleft() if self._items else None
