"""Independent pieces of a long job, two at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from pilotage.onboard.utils.progress import Item, Progress

Output = TypeVar("Output")

_MAX_PENDING_COUNT = 8


def map_in_parallel(
    function: Callable[[Item], Output], items: Iterable[Item], progress: Progress, description: str
) -> Iterator[Output]:
    """Yield the outputs in order, of which only a few are in memory at once.

    One thread prepares a network's input while the other runs the network.
    """
    items = list(items)
    with ThreadPoolExecutor(2) as executor:
        futures = (executor.submit(function, item) for item in items)
        try:
            pending = deque(islice(futures, _MAX_PENDING_COUNT))
            for _ in progress(items, description):
                yield pending.popleft().result()
                pending.extend(islice(futures, 1))
        finally:
            executor.shutdown(cancel_futures=True)


def run_in_parallel(
    function: Callable[[Item], object], items: Iterable[Item], progress: Progress, description: str
) -> None:
    deque(map_in_parallel(function, items, progress, description), maxlen=0)
