from dataclasses import replace

import pytest
from network import decode_as_received
from samples import (
    make_camera_state,
    make_result,
    make_site,
    make_tag,
    stamp_result,
)

from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.geolocation.camera_state import Mark
from pilotage.onboard.mavlink import records
from pilotage.onboard.mavlink.camera_protocol import make_heartbeat
from pilotage.onboard.mavlink.reporter import Reporter
from pilotage.onboard.utils import retransmission

BUDGET_BYTES_PER_S = 576
STEPS_PER_S = 10


def run_reporter(duration_s, get_result, budget_bytes_per_s=BUDGET_BYTES_PER_S):
    """Every message that is sent, with its time; `get_result` is called once a second."""
    sent, now_s = [], 0.0

    def send(message):
        sent.append((now_s, decode_as_received(message)))
        return len(sent[-1][1].get_msgbuf())

    reporter = Reporter(send, 1.0, budget_bytes_per_s)
    for step in range(duration_s * STEPS_PER_S):
        now_s = step / STEPS_PER_S
        if step % STEPS_PER_S == 0:
            newest = stamp_result(get_result(now_s))
            reporter.send_immediately(make_heartbeat())
        reporter.send_reports(now_s, newest, AidingState.OFF)
    return sent


def select_messages(sent, kind):
    return [message for _, message in sent if message.get_type() == kind]


def select_records(sent, kind):
    unpacked = (records.unpack_message(message) for _, message in sent)
    return [record for record in unpacked if isinstance(record, kind)]


def compute_rate(sent, duration_s):
    return sum(len(message.get_msgbuf()) for _, message in sent) / duration_s


@pytest.fixture
def camera(tmp_path):
    return make_camera_state(make_site(tmp_path, elevation_m=lambda east, _: 0 * east + 30))


def test_fifty_buildings_fit_the_budget_and_never_displace_the_fix(camera):
    tags = [make_tag(f"b{n}", f"#PreArm 工程館 {n}" * 4) for n in range(50)]
    sent = run_reporter(60, lambda now_s: make_result(now_s, tags=tags, camera=camera))
    assert compute_rate(sent, 60) <= BUDGET_BYTES_PER_S + 6
    fixes = select_messages(sent, "GLOBAL_POSITION_INT_COV")
    assert len(fixes) >= 55
    assert (fixes[0].lat, fixes[0].alt, fixes[0].vx) == (473_000_000, 500_000, 4)
    assert fixes[0].relative_alt == 70_000  # above the ground, not above take-off
    assert fixes[0].covariance[0] == pytest.approx(4)
    assert len({record.id for record in select_records(sent, records.TagRecord)}) == 50
    assert len(select_records(sent, records.ViewRecord)) >= 45
    texts = [message.text for message in select_messages(sent, "STATUSTEXT")]
    assert texts[0] == "Pilotage: GPS absent"
    assert all(text.startswith("Pilotage: ") for text in texts)


@pytest.mark.parametrize("budget_bytes_per_s", [BUDGET_BYTES_PER_S, 350])
def test_tags_and_marks_are_retransmitted_after_a_link_drop(camera, budget_bytes_per_s):
    mark = Mark(1, 50.0, 47.3, 8.5, 7.0)

    def get_result(now_s):
        """A new building every second, each in view for 5 s."""
        numbers = [n for n in range(int(now_s) - 4, int(now_s) + 1) if 0 <= n < 100]
        tags = [make_tag(f"b{n}", score=0.9 if n == now_s - 2 else 0.5) for n in numbers]
        return make_result(now_s, tags=tags, camera=camera, marks=[mark] * (50 <= now_s < 55))

    duration_s = 140 if budget_bytes_per_s == BUDGET_BYTES_PER_S else 400
    sent = run_reporter(duration_s, get_result, budget_bytes_per_s)
    received = [(time_s, message) for time_s, message in sent if not 20 <= time_s < 90]
    tags = select_records(received, records.TagRecord)
    assert len({record.id for record in tags if record.score > 0.89}) == 100
    assert {record.number for record in select_records(received, records.MarkRecord)} == {1}
    assert compute_rate(sent, duration_s) <= budget_bytes_per_s + 6
    announcements = [m.text for m in select_messages(sent, "STATUSTEXT") if "Point" in m.text]
    assert announcements == ["Pilotage: Point 1 47.30000 8.50000 +-7 m"]


def test_the_most_repeated_record_is_evicted_at_the_limit(monkeypatch):
    monkeypatch.setattr(retransmission, "MAX_RECORD_COUNT", 2)
    queue = retransmission.RetransmissionQueue()
    queue.put("old", "old")
    assert queue.pop_unsent(0) == "old"
    for key in ("a", "b"):
        queue.put(key, key)
    assert [queue.pop_repeat(99), queue.pop_unsent(99), queue.pop_unsent(99)] == [None, "a", "b"]


def test_each_advisory_is_announced_once_and_whole():
    def get_result(now_s):
        advisories = (f"field of view is {71 + now_s % 2:.0f} deg, calibration says 79", "b")
        return replace(make_result(now_s), advisories=advisories[: 1 + (now_s > 3)])

    chunks = select_messages(run_reporter(10, get_result), "STATUSTEXT")
    long_text = [chunk for chunk in chunks if chunk.id]
    assert [chunk.chunk_seq for chunk in long_text] == [0, 1]
    expected = "Pilotage: field of view is 71 deg, calibration says 79"
    assert "".join(chunk.text for chunk in long_text) == expected
    assert [chunk.text for chunk in chunks].count("Pilotage: b") == 1


def test_a_stale_position_is_not_sent():
    sent = run_reporter(3, lambda _: make_result(-2))
    assert {message.get_type() for _, message in sent} == {"HEARTBEAT"}
