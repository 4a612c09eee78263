"""A network that moves to the CPU when its GPU call fails, and back when that works again."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.inference.providers import Network, lock_device

log = logging.getLogger(__name__)

_MAX_RETRY_INTERVAL_CALLS = 256
_RETRY_LOCK_TIMEOUT_S = 0.05


class Backend(NamedTuple):
    provider: str  # a key of PROVIDERS
    description: str  # with the precision and options
    network: Network


class FallbackNetwork(Network):
    """Retries are counted in calls and reuse the open session, so they load nothing in flight."""

    def __init__(
        self,
        name: str,
        gpu: Backend | None,
        cpu: Backend,
        on_change: Callable[[Backend], None],
    ) -> None:
        self.gpu, self._cpu = gpu, cpu
        self._name, self._on_change = name, on_change
        self._active = gpu or cpu
        self._retry_interval = self._calls_until_retry = 0

    def __call__(self, *inputs: Array) -> list[Array]:
        if self.gpu and self._calls_until_retry <= 0:
            try:
                outputs = self._run_on_gpu(self.gpu, inputs)
            except Exception as error:  # ONNX Runtime's errors share no narrower base
                if self._active is not self._cpu:
                    log.warning("%s failed on %s: %s", self._name, self.gpu.description, error)
                self._retry_interval = min(2 * self._retry_interval + 1, _MAX_RETRY_INTERVAL_CALLS)
                self._calls_until_retry = self._retry_interval
            else:
                self._retry_interval = max(self._retry_interval - 1, 0)
                self._activate(self.gpu)
                return outputs
        self._calls_until_retry -= 1
        outputs = self._cpu.network(*inputs)
        self._activate(self._cpu)
        return outputs

    def _run_on_gpu(self, gpu: Backend, inputs: tuple[Array, ...]) -> list[Array]:
        if self._active is self._cpu:
            with lock_device(_RETRY_LOCK_TIMEOUT_S):  # a hung call may still hold the lock
                outputs = gpu.network(*inputs)
        else:
            outputs = gpu.network(*inputs)
        if not all(np.isfinite(output).all() for output in outputs):  # FP16 overflows silently
            raise FloatingPointError("an output is not finite")
        return outputs

    def _activate(self, backend: Backend) -> None:
        if backend is not self._active:
            self._active = backend
            self._on_change(backend)
