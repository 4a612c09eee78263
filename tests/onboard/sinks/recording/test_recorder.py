from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
from samples import CAMERA, make_result, stamp_result

from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.daemon.mailbox import ResultMailbox
from pilotage.onboard.formats.flight import FlightMetadata, read_flight
from pilotage.onboard.formats.settings import Mount, RecordingSettings
from pilotage.onboard.sinks.recording.recorder import Recorder, RecorderState
from pilotage.onboard.utils.latest_value import LatestValue

IMAGE = np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8)


def make_sample(time_s):
    sensors = stamp_result(make_result(time_s)).sensors
    return replace(sensors, velocity_m_s=(3.0, -4.0), hfov_deg=35.5)


class Rig:
    def __init__(self, directory, **options):
        self.frames, self.mailbox, self.warnings = LatestValue(), ResultMailbox(), []
        self.telemetry = SimpleNamespace(is_armed=True, get_sample=make_sample)
        self.recorder = Recorder(
            RecordingSettings(folder=directory, **options),
            CAMERA,
            FlightMetadata(mount=Mount(pitch_deg=-45)),
            self.frames,
            self.frames,
            self.telemetry,
            self.mailbox,
            self.warnings.append,
        )
        self.frame_count = 0

    def advance(self, frame_count, has_results=True):
        """At 10 frames/s, with each result one frame late."""
        for _ in range(frame_count):
            if has_results and (frame := self.frames.value):
                stamped = stamp_result(replace(make_result(frame.time_s), frame=frame.name), IMAGE)
                self.mailbox.put(replace(stamped, sensors=make_sample(frame.time_s)))
            self.frames.put(Frame(self.frame_count, self.frame_count / 10, IMAGE))
            self.frame_count += 1
            self.recorder.step(self.frame_count / 10)

    def close(self):
        self.recorder.close()


def test_rows_have_the_names_and_telemetry_of_their_results(tmp_path):
    with closing(Rig(tmp_path, fps=2, video=True)) as rig:
        rig.advance(21)
    rows = read_flight(tmp_path / "0001").rows
    assert rows == [
        (f"f{number:06d}.jpg", make_sample(number / 10)) for number in (0, 3, 8, 13, 18)
    ]
    results = (tmp_path / "0001" / "results.jsonl").read_text()
    assert results.count("\n") == 20
    assert all(f'"frame": "{name}"' in results for name, _ in rows)
    with av.open(tmp_path / "0001" / "video.mp4") as video:
        assert len(list(video.decode(video=0))) == 21


def test_frames_are_recorded_while_inference_is_down(tmp_path):
    with closing(Rig(tmp_path, fps=5)) as rig:
        for has_results in (False, True, False, True):
            rig.advance(15, has_results)
    intervals_s = np.diff([sample.time_s for _, sample in read_flight(tmp_path / "0001").rows])
    assert 0 < intervals_s.min() <= intervals_s.max() < 0.9


def test_each_arming_starts_a_flight(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        for is_armed in (False, True, False, True):
            rig.telemetry.is_armed = is_armed
            rig.advance(5)
    first_times_s = [read_flight(path).rows[0][1].time_s for path in sorted(tmp_path.iterdir())]
    assert first_times_s == [0.4, 1.4]


@pytest.mark.parametrize("deletes_oldest", [False, True])
def test_full_quota_stops_the_recording_with_one_warning(tmp_path, deletes_oldest):
    (earlier := tmp_path / "0001").mkdir()
    (earlier / "flight.yaml").write_bytes(bytes(1_000_000))
    with closing(Rig(tmp_path, quota_gb=0.0015, delete_oldest=deletes_oldest)) as rig:
        rig.advance(60)
        assert rig.recorder.state == RecorderState.STOPPED
    assert rig.warnings == ["recording stopped: disk or quota full"]
    assert earlier.exists() != deletes_oldest
    assert read_flight(tmp_path / "0002").rows
