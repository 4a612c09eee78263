"""Runs simulated devices, such as the camera and the autopilot, each in a thread."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol


class Device(Protocol):
    def run(self, stop: threading.Event, /) -> None: ...


@contextmanager
def run_devices(*devices: Device) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(len(devices)) as threads:
        futures = [threads.submit(device.run, stop) for device in devices]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()
