"""Real threads on an injected clock: no deadline passes unless the test advances it."""

import threading

import pytest
from network import wait_until

from pilotage.onboard.daemon.supervisor import (
    MAX_HUNG_THREAD_COUNT,
    Supervisor,
    WorkerFault,
    WorkerSpec,
)
from pilotage.onboard.daemon.worker import EndOfInput, FatalError


class ScriptedWorker:
    """Raises `error` in its first step; with `is_hanging`, blocks in it until `release` is set."""

    def __init__(self, error=None, is_hanging=False):
        self.error, self.is_hanging = error, is_hanging
        self.release, self.stepped, self.closed = (threading.Event() for _ in range(3))
        self.step_count = 0

    def wait(self):
        self.closed.wait(0.001)

    def step(self, _now_s):
        self.step_count += 1
        self.thread = threading.current_thread()
        self.stepped.set()
        if self.is_hanging:
            self.release.wait()
        if self.error:
            raise self.error

    def close(self):
        self.closed.set()


class Rig:
    def __init__(self):
        self.now_s, self.faults, self.workers, self.start_times_s = 0.0, [], [], []
        self.threads = []

    def start(self, create, **options):
        def create_and_record():
            self.threads.append(threading.current_thread())
            self.start_times_s.append(self.now_s)
            self.workers.append(worker := create())
            return worker

        spec = WorkerSpec("sink", create_and_record, **options)
        self.supervisor = Supervisor([spec], lambda *f: self.faults.append(f), lambda: self.now_s)
        self.advance(0)

    def advance(self, duration_s, period_s=0.25):
        """Poll on the injected clock, and let each thread reach its first step or its end."""
        for _ in range(max(round(duration_s / period_s), 1)):
            self.now_s += period_s if duration_s else 0
            self.supervisor.poll()
            for thread in (t for t in threading.enumerate() + self.threads if t.name == "sink"):
                wait_until(lambda thread=thread: self._is_settled(thread))

    def _is_settled(self, thread):
        hanging = (w for w in self.workers if w and w.is_hanging and w.stepped.is_set())
        return not thread.is_alive() or any(worker.thread is thread for worker in hanging)


@pytest.fixture
def rig():
    yield (rig := Rig())
    rig.supervisor.stop(0)
    for worker in filter(None, rig.workers):
        worker.release.set()
        assert worker.closed.wait(60)
        worker.thread.join()


def test_failing_worker_is_restarted_with_exponential_backoff(rig, caplog):
    rig.start(lambda: ScriptedWorker(ValueError("bad glyph")), max_backoff_s=2)
    rig.advance(20)
    intervals_s = [b - a for a, b in zip(rig.start_times_s, rig.start_times_s[1:], strict=False)]
    assert intervals_s == sorted(intervals_s)
    assert (intervals_s[0], intervals_s[-1]) == (0.25, 2.25)
    assert [is_first for _, _, is_first in rig.faults[:3]] == [True, False, False]
    assert caplog.messages == ["sink failed: bad glyph"]


def test_hung_worker_is_replaced_and_exits_when_its_call_returns(rig):
    rig.start(lambda: ScriptedWorker(is_hanging=True), step_timeout_s=5)
    rig.advance(5)
    assert not rig.faults
    rig.advance(0.25)
    assert (rig.faults, len(rig.workers)) == ([("sink", WorkerFault.HUNG, True)], 2)
    rig.workers[0].release.set()
    assert rig.workers[0].closed.wait(60)
    assert rig.workers[0].step_count == 1


def test_step_that_was_only_slow_doubles_the_timeout(rig):
    rig.start(lambda: ScriptedWorker(is_hanging=True), step_timeout_s=5)
    rig.advance(6)
    rig.workers[0].release.set()
    rig.workers[0].thread.join()
    rig.advance(9)
    assert len(rig.faults) == 1
    rig.advance(1)
    assert len(rig.faults) == 2


def test_hung_thread_count_is_bounded(rig):
    rig.start(lambda: ScriptedWorker(is_hanging=True), step_timeout_s=1)
    rig.advance(60)
    assert len(rig.workers) == MAX_HUNG_THREAD_COUNT


def test_essential_worker_that_keeps_hanging_ends_the_daemon(rig):
    rig.start(lambda: ScriptedWorker(is_hanging=True), step_timeout_s=1, is_essential=True)
    with pytest.raises(FatalError, match="sink hangs"):
        rig.advance(60)


def test_stall_of_the_whole_process_is_not_a_hang(rig):
    rig.start(lambda: ScriptedWorker(is_hanging=True), step_timeout_s=5)
    rig.advance(30, period_s=30)
    assert not rig.faults


@pytest.mark.parametrize("error", [EndOfInput(), FatalError("wrong size")])
def test_terminal_errors_propagate(rig, error):
    rig.start(lambda: ScriptedWorker(error))
    with pytest.raises(type(error)):
        rig.advance(1)


def test_disabled_worker_is_created_once(rig):
    rig.start(lambda: None)
    rig.advance(60)
    assert (rig.workers, rig.faults) == ([None], [])


def test_other_workers_keep_their_instance():
    healthy, failed = [], []

    def create(instances, error):
        instances.append(worker := ScriptedWorker(error))
        return worker

    specs = [
        WorkerSpec("healthy", lambda: create(healthy, None), 1e9, 1e9),
        WorkerSpec("failing", lambda: create(failed, OSError(5, "I/O error")), 1e9, 1e9, 0),
    ]
    supervisor = Supervisor(specs, lambda *_: None)
    wait_until(lambda: supervisor.poll() or (len(failed) > 3 and healthy))
    step_count = healthy[0].step_count
    wait_until(lambda: healthy[0].step_count > step_count)
    supervisor.stop(60)
    assert len(healthy) == 1
    assert healthy[0].closed.is_set()
