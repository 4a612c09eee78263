import time

import pytest

from pilotage.onboard.utils.parallel import map_in_parallel, run_in_parallel
from pilotage.onboard.utils.progress import report_no_progress


def test_every_item_runs_once():
    seen = []
    run_in_parallel(seen.append, range(100), report_no_progress, "")
    assert sorted(seen) == list(range(100))


def test_outputs_keep_their_order_and_few_are_computed_ahead():
    started = []

    def square(item):
        started.append(item)
        return item**2

    for index, output in enumerate(map_in_parallel(square, range(100), report_no_progress, "")):
        assert output == index**2
        assert len(started) < index + 20
    assert len(started) == 100


def test_an_exception_cancels_the_remaining_items():
    started = []

    def fail_first(item):
        started.append(item)
        time.sleep(0.01 / item)

    with pytest.raises(ZeroDivisionError):
        run_in_parallel(fail_first, [0, *[1] * 2000], report_no_progress, "")
    assert len(started) < 2000
