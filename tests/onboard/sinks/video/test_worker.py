"""The video worker, stepped on an injected clock, against decoders that others wrote."""

import shutil
import subprocess
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from network import UdpListener, decode_rtp, find_free_port, wait_until
from samples import CAMERA, make_result, make_tag, stamp_result

from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.daemon.mailbox import ResultMailbox
from pilotage.onboard.formats.settings import VideoSettings
from pilotage.onboard.sinks.video.hardware_encoder import (
    NVIDIA_ENCODER,
    HardwareStream,
    probe_encoder,
)
from pilotage.onboard.sinks.video.image_motion import ImageMotionEstimator
from pilotage.onboard.sinks.video.overlay import Overlay
from pilotage.onboard.sinks.video.worker import VideoWorker
from pilotage.onboard.utils.latest_value import LatestValue
from pilotage.simulator.devices import run_devices

IMAGE = cv2.resize(np.random.default_rng(0).integers(60, 140, (36, 64, 3), np.uint8), (640, 360))
needs_gstreamer = pytest.mark.skipif(
    not shutil.which("gst-launch-1.0"), reason="GStreamer is not installed"
)


def count_label_pixels(image):
    return cv2.countNonZero(cv2.inRange(image, (225, 195, 50), (255, 255, 130)))


class Rig:
    def __init__(self, port):
        self.frames, self.mailbox, self.output = LatestValue(), ResultMailbox(), LatestValue()
        self.worker = VideoWorker(
            VideoSettings(port=port, encoder="x264"),
            Overlay(CAMERA, 720),
            ImageMotionEstimator(CAMERA),
            self.frames,
            self.mailbox,
            self.output,
        )
        self.now_s = 0.0

    def step(self, has_frame=True, has_result=True):
        self.now_s += 0.1
        if has_frame:
            self.frames.put(Frame(0, self.now_s, IMAGE))
        if has_result:
            self.mailbox.put(stamp_result(make_result(self.now_s, tags=[make_tag("a")])))
        self.worker.step(self.now_s)
        return self.output.value and self.output.value.image

    def close(self):
        self.worker.close()


def test_expired_tags_and_frames_are_not_shown():
    with run_devices(receiver := UdpListener()), closing(Rig(receiver.port)) as rig:
        assert count_label_pixels(rig.step()) > 300
        images = [rig.step(has_result=False) for _ in range(12)]
        assert [count_label_pixels(images[index]) > 300 for index in (7, 11)] == [True, False]
        images = [rig.step(has_frame=False) for _ in range(12)]
        assert images[7][:300].mean() > 90 > 40 > images[11][:300].mean()
        assert wait_until(lambda: len(decode_rtp(list(receiver.packets))) > 13)


@needs_gstreamer
def test_qgroundcontrols_pipeline_decodes_after_joining_late(tmp_path):
    port, caps = (
        find_free_port(),
        "application/x-rtp,media=video,clock-rate=90000,encoding-name=H264",
    )
    pipeline = (
        f"udpsrc address=127.0.0.1 port={port} caps={caps} ! rtpjitterbuffer ! parsebin "
        "! decodebin3 ! videoconvert ! pngenc snapshot=true ! filesink location=frame.png"
    )
    with closing(Rig(port)) as rig:
        rig.step()
        with subprocess.Popen(["gst-launch-1.0", "-q", *pipeline.split()], cwd=tmp_path) as player:
            try:
                wait_until(lambda: (rig.step(), time.sleep(0.08), player.poll())[2] is not None)
            finally:
                player.kill()
    image = cv2.imread(str(tmp_path / "frame.png"))
    assert image.shape == IMAGE.shape
    assert count_label_pixels(image) > 300


@needs_gstreamer
def test_encoder_is_probed_and_its_stream_decodes(monkeypatch):
    for name in ("_START_TIMEOUT_S", "_STALL_TIMEOUT_S"):
        monkeypatch.setattr(f"pilotage.onboard.camera.gstreamer.{name}", 60)
    encoder = "videoconvert ! openh264enc bitrate={bits_per_s} gop-size=15"
    assert (probe_encoder(encoder), probe_encoder(NVIDIA_ENCODER)) == (True, False)
    with (
        run_devices(receiver := UdpListener()),
        closing(HardwareStream("127.0.0.1", receiver.port, (640, 360), 3000, encoder)) as stream,
    ):
        frames = wait_until(lambda: stream.write(IMAGE, 0) or decode_rtp(list(receiver.packets)))
    assert np.abs(frames[-1].to_ndarray(format="bgr24") - IMAGE.astype(int)).mean() < 12
