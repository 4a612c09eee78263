from unittest.mock import Mock

import numpy as np
from samples import make_result, stamp_result

from pilotage.onboard.daemon.mailbox import InferenceStatus, ResultMailbox
from pilotage.onboard.daemon.sink_worker import SinkWorker


def deliver_results(times_s, now_s):
    mailbox, sink = ResultMailbox(), Mock()
    worker = SinkWorker(sink, mailbox)
    for time_s in times_s:
        mailbox.put(stamp_result(make_result(time_s)))
        mailbox.put(InferenceStatus.FAILED)
    for _ in times_s:
        worker.step(now_s)
    worker.close()
    sink.close.assert_called_once()
    return [call.args[0].result.time_s for call in sink.write.call_args_list]


def test_sink_gets_fresh_results_in_order():
    assert deliver_results([1, 8.5, 9.25, 9.5, 10], now_s=10) == [9.25, 9.5, 10]


def test_result_of_a_replaced_worker_is_dropped():
    assert deliver_results([10, 9.5, 10.1], now_s=10.1) == [10, 10.1]


def test_blocked_sink_loses_the_oldest_results():
    times_s = [index / 1000 for index in range(500)]
    delivered = deliver_results(times_s, now_s=0.5)
    assert 0 < len(delivered) < 50
    assert delivered == times_s[-len(delivered) :]


def test_long_queue_can_leave_out_images():
    mailbox = ResultMailbox()
    queue = mailbox.subscribe(900, keeps_images=False)
    mailbox.put(stamp_result(make_result(0), np.zeros((2, 2, 3), np.uint8)))
    assert queue.pop().image is None
    assert mailbox.last_result.image is not None
