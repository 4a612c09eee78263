"""Adapts a `ResultSink` to the `Worker` protocol."""

from pilotage.onboard.daemon.mailbox import ResultMailbox
from pilotage.onboard.sinks.protocol import ResultSink

_WAIT_TIMEOUT_S = 0.2
_QUEUE_CAPACITY = 16


class SinkWorker:
    def __init__(self, sink: ResultSink, mailbox: ResultMailbox) -> None:
        self._sink, self._mailbox = sink, mailbox
        self._results = mailbox.subscribe(_QUEUE_CAPACITY)

    def wait(self) -> None:
        self._results.wait_for_item(_WAIT_TIMEOUT_S)

    def step(self, now_s: float) -> None:
        while stamped := self._results.pop():
            if stamped.is_fresh(now_s):
                self._sink.write(stamped)
                return

    def close(self) -> None:
        self._mailbox.unsubscribe(self._results)
        self._sink.close()
