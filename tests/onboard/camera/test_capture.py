import errno
import shutil
from contextlib import closing, suppress

import av
import numpy as np
import pytest

from pilotage.onboard.camera import capture, sources
from pilotage.onboard.camera.capture import CaptureWorker, compute_working_size
from pilotage.onboard.daemon.worker import EndOfInput, FatalError
from pilotage.onboard.formats.settings import CameraSettings
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.utils.latest_value import LatestValue

CAMERA = Camera.from_hfov(322, 200, 70)
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 200, 322, 3), np.uint8)


@pytest.fixture
def capture_frames(tmp_path, monkeypatch):
    """Step a worker, and return it with the frames that it published."""
    monkeypatch.setattr(capture, "_RETRY_INTERVAL_S", 0)

    def run(source, step_count, camera=CAMERA, delay_s=0):
        mount, latest, frames = {"pitch_deg": -45}, LatestValue(), {}
        settings = CameraSettings(source=source, calibration="c", mount=mount, delay_s=delay_s)
        worker = CaptureWorker(settings, tmp_path, camera, compute_working_size(camera), latest)
        with closing(worker), suppress(EndOfInput):
            for _ in range(step_count):
                worker.wait()
                worker.step(0)
                frames[id(latest.value)] = latest.value
        return worker, list(filter(None, frames.values()))

    return run


@pytest.fixture
def video_file(tmp_path):
    with av.open(tmp_path / "in.mp4", "w") as container:
        stream = container.add_stream("libx264", 50, width=322, height=200)
        for image in IMAGES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())
    return "in.mp4"


def test_file_is_stamped_at_its_own_rate_until_it_ends(capture_frames, video_file):
    _, frames = capture_frames(video_file, 100)
    assert [frame.name for frame in frames] == [f"f00000{number}.jpg" for number in range(6)]
    np.testing.assert_allclose(np.diff([frame.time_s for frame in frames]), 0.02, atol=1e-6)


def test_wrong_settings_are_fatal(capture_frames, video_file, tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    with pytest.raises(FatalError, match=r"gone\.mp4: no such video file"):
        capture_frames("gone.mp4", 1)
    with pytest.raises(FatalError, match="is not a readable video"):
        capture_frames("text.mp4", 1)
    with pytest.raises(FatalError, match="322x200"):
        capture_frames(video_file, 1, Camera.from_hfov(640, 480, 70))


def test_absent_device_is_retried_and_logged_once(capture_frames, caplog):
    worker, frames = capture_frames("/dev/no-camera", 5)
    assert (frames, worker.last_error) == ([], "No such file or directory")
    assert len(caplog.messages) == 1


def test_unplugged_and_frozen_cameras_are_reopened(capture_frames, monkeypatch, caplog):
    def yield_then_unplug():
        yield from [(10.0, IMAGES[0]), (10.1, IMAGES[1])]
        raise OSError(errno.ENODEV, "No such device")

    connections = iter(
        [
            yield_then_unplug(),
            ((11.0 + index, IMAGES[2]) for index in range(100)),
            ((20.0 + index, image) for index, image in enumerate(IMAGES[3:])),
        ]
    )
    monkeypatch.setattr(sources, "read_gstreamer", lambda *_: next(connections))
    _, frames = capture_frames("gstreamer:rtspsrc user-pw=secret", 11, delay_s=2)
    assert [frame.time_s for frame in frames] == [8, 8.1, 9, 18, 19, 20]
    assert [frame.number for frame in frames] == list(range(6))
    assert [message.split(": ")[-1] for message in caplog.messages] == [
        "No such device; retrying",
        "the image is frozen; retrying",
    ]
    assert "secret" not in caplog.text


@pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="GStreamer is not installed")
def test_gstreamer_pipeline_is_read_and_restarted(capture_frames, monkeypatch):
    monkeypatch.setattr("pilotage.onboard.camera.gstreamer._STALL_TIMEOUT_S", 60)
    _, frames = capture_frames(
        "gstreamer:videotestsrc num-buffers=3 pattern=snow ! videoconvert", 7
    )
    assert [frame.image.shape for frame in frames] == [(200, 322, 3)] * 6
    assert "nvarguscamerasrc" in capture_frames("csi:0", 1)[0].last_error
