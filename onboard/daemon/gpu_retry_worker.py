"""Loads the networks on the GPU again if that failed at the start, as when its driver was late."""

import time

from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.mavlink.telemetry import Telemetry

_INITIAL_INTERVAL_S = 15.0
_WAIT_S = 0.2


class GpuRetryWorker:
    """It loads only while the vehicle is disarmed, since loading can stall every thread."""

    def __init__(self, runtime: Runtime, telemetry: Telemetry, start_s: float) -> None:
        self._runtime, self._telemetry = runtime, telemetry
        self._interval_s = _INITIAL_INTERVAL_S
        self._retry_s = start_s + self._interval_s

    def wait(self) -> None:
        time.sleep(_WAIT_S)

    def step(self, now_s: float) -> None:
        if now_s >= self._retry_s and not self._telemetry.is_armed:
            self._runtime.retry_gpu()
            self._interval_s *= 2
            self._retry_s = now_s + self._interval_s

    def close(self) -> None:
        pass
