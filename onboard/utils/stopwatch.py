"""Time spent in each stage. It is only reported: no result depends on it."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self.total_us: Counter[str] = Counter()

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        start_ns = time.perf_counter_ns()
        try:
            yield
        finally:
            self.total_us[name] += (time.perf_counter_ns() - start_ns) // 1000
