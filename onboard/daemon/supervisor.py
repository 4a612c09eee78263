"""Runs each worker in its own thread, and restarts one that fails or hangs without the others."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pilotage.onboard.daemon.worker import EndOfInput, FatalError, Worker
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.utils.text_enum import TextEnum

log = logging.getLogger(__name__)

MAX_HUNG_THREAD_COUNT = 3
_MAX_TIMEOUT_FACTOR = 8
_NICE_INCREMENT = 5
_MAX_POLL_INTERVAL_S = 1.0
_INITIAL_BACKOFF_S = 0.1
_BACKOFF_RESET_S = 60.0  # a failure this long after the previous one starts a new series


class WorkerFault(TextEnum):
    FAILED = "failed"
    HUNG = "is stuck"


@dataclass(frozen=True)
class WorkerSpec:
    name: str
    create: Callable[[], Worker | None]
    """Called in the worker's thread at each start. It returns None if the worker is disabled."""
    step_timeout_s: float = 5.0
    """It doubles each time that a cancelled step completes, since that was slow and not hung."""
    create_timeout_s: float = 20.0
    max_backoff_s: float = 10.0
    is_essential: bool = False
    """Whether the daemon exits, for its service manager to restart it, if this keeps hanging.

    The other workers run at a lower priority, so that a busy computer delays video before fixes.
    """


FaultHandler = Callable[[str, WorkerFault, bool], None]
"""Receives the worker's name, the fault, and whether it is the first of a series."""


class _WorkerThread(threading.Thread):
    """One worker instance, from its creation until it raises or is cancelled."""

    def __init__(self, spec: WorkerSpec, step_timeout_s: float, clock: Callable[[], float]) -> None:
        # A daemon thread, so that a hung one cannot keep the process alive.
        super().__init__(name=spec.name, daemon=True)
        self._spec, self._clock = spec, clock
        self.step_timeout_s = step_timeout_s
        self.deadline_s = clock() + spec.create_timeout_s
        self.is_created = False
        self.is_cancelled = False
        self.error: Exception | None = None

    def run(self) -> None:
        worker = None
        try:
            os.nice(0 if self._spec.is_essential else _NICE_INCREMENT)  # on Linux, of this thread
            worker = self._spec.create()
            self.is_created = True
            while worker is not None and not self.is_cancelled:
                self.deadline_s = self._clock() + self.step_timeout_s
                worker.wait()
                if not self.is_cancelled:
                    worker.step(self._clock())
        except Exception as error:
            self.error = error
        if worker is not None:
            try:
                worker.close()
            except Exception as error:
                log.warning("%s did not close: %s", self._spec.name, error)


class _SupervisedWorker:
    """The current thread of one `WorkerSpec`, and its restart schedule."""

    def __init__(
        self, spec: WorkerSpec, clock: Callable[[], float], on_fault: FaultHandler
    ) -> None:
        self.spec, self._clock, self._on_fault = spec, clock, on_fault
        self.thread: _WorkerThread | None = None
        self._hung_threads: list[_WorkerThread] = []
        self._failure_s = self._restart_s = -math.inf
        self._backoff_s, self._step_timeout_s = 0.0, spec.step_timeout_s

    def poll(self) -> None:
        self._release_finished_threads()
        now_s, thread = self._clock(), self.thread
        if thread is None:
            self._start_if_due(now_s)
        elif not thread.is_alive():
            if isinstance(thread.error, EndOfInput | FatalError):
                raise thread.error
            if thread.error:
                self._schedule_restart(WorkerFault.FAILED, thread.error, now_s)
        elif now_s > thread.deadline_s:
            # Python cannot kill a thread. This one exits if its call ever returns.
            thread.is_cancelled = True
            self._hung_threads.append(thread)
            self._schedule_restart(WorkerFault.HUNG, None, now_s)

    def _release_finished_threads(self) -> None:
        """Otherwise an overloaded computer would cancel the same slow first step for ever."""
        for finished in [thread for thread in self._hung_threads if not thread.is_alive()]:
            self._hung_threads.remove(finished)
            max_timeout_s = _MAX_TIMEOUT_FACTOR * self.spec.step_timeout_s
            self._step_timeout_s = min(2 * self._step_timeout_s, max_timeout_s)
            if self.thread:
                self.thread.deadline_s += self._step_timeout_s - self.thread.step_timeout_s
                self.thread.step_timeout_s = self._step_timeout_s

    def _start_if_due(self, now_s: float) -> None:
        if len(self._hung_threads) >= MAX_HUNG_THREAD_COUNT:
            if self.spec.is_essential:
                raise FatalError(f"{self.spec.name} hangs in {MAX_HUNG_THREAD_COUNT} threads")
        elif now_s >= self._restart_s:
            self.thread = _WorkerThread(self.spec, self._step_timeout_s, self._clock)
            self.thread.start()

    def _schedule_restart(self, fault: WorkerFault, error: Exception | None, now_s: float) -> None:
        is_first = now_s - self._failure_s > _BACKOFF_RESET_S
        backoff_s = max(2 * self._backoff_s, _INITIAL_BACKOFF_S)
        self._backoff_s = 0.0 if is_first else min(backoff_s, self.spec.max_backoff_s)
        self.thread, self._failure_s, self._restart_s = None, now_s, now_s + self._backoff_s
        if is_first:
            is_expected = isinstance(error, PilotageError | OSError)
            detail = f": {error}" if error else ""
            log.error(
                "%s %s%s", self.spec.name, fault, detail, exc_info=None if is_expected else error
            )
        self._on_fault(self.spec.name, fault, is_first)
        self._start_if_due(now_s)


class Supervisor:
    def __init__(
        self,
        specs: Sequence[WorkerSpec],
        on_fault: FaultHandler,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock, self._poll_s = clock, clock()
        self._workers = {spec.name: _SupervisedWorker(spec, clock, on_fault) for spec in specs}

    def poll(self) -> None:
        """Start each worker that is due. Re-raise a worker's `EndOfInput` or `FatalError`."""
        # A library that holds the interpreter lock, as ONNX Runtime 1.23 does while it loads a
        # model, stalls every thread. That time counts against no worker's deadline.
        previous_s, self._poll_s = self._poll_s, self._clock()
        for worker in self._workers.values():
            if worker.thread and self._poll_s - previous_s > _MAX_POLL_INTERVAL_S:
                worker.thread.deadline_s += self._poll_s - previous_s
            worker.poll()

    def is_running(self, name: str) -> bool:
        thread = self._workers[name].thread
        return thread is not None and thread.is_created

    def stop(self, timeout_s: float) -> None:
        threads = [worker.thread for worker in self._workers.values() if worker.thread]
        for thread in threads:
            thread.is_cancelled = True
        deadline_s = time.monotonic() + timeout_s
        for thread in threads:
            thread.join(max(deadline_s - time.monotonic(), 0))
