"""RTP H.264 from a Jetson's own encoder. An Orin Nano has none."""

import shutil
from contextlib import closing

import cv2

from pilotage.onboard.arrays import Image
from pilotage.onboard.camera.gstreamer import GstreamerProcess

NVIDIA_ENCODER = (
    "nvvidconv ! 'video/x-raw(memory:NVMM),format=NV12' ! nvv4l2h264enc bitrate={bits_per_s} "
    "insert-sps-pps=true idrinterval=15 iframeinterval=15"
)


def probe_encoder(encoder: str) -> bool:
    """Encode two frames: the element is installed even on boards that lack the hardware."""
    if not shutil.which("gst-launch-1.0"):
        return False
    pipeline = f"videotestsrc num-buffers=2 ! {encoder.format(bits_per_s=10**6)} ! fakesink"
    with closing(GstreamerProcess(pipeline)) as process:
        return process.wait_for_success()


class HardwareStream:
    def __init__(
        self, host: str, port: int, size: tuple[int, int], kbps: int, encoder: str
    ) -> None:
        width, height = size
        self._process = GstreamerProcess(
            f"fdsrc do-timestamp=true blocksize={width * height * 4} "
            f"! rawvideoparse format=bgrx width={width} height={height} framerate=30/1 "
            f"! {encoder.format(bits_per_s=kbps * 1000)} "
            f"! rtph264pay config-interval=-1 mtu=1200 ! udpsink host={host} port={port} sync=false"
        )

    def write(self, image: Image, _time_s: float) -> None:
        self._process.write(cv2.cvtColor(image, cv2.COLOR_BGR2BGRA))

    def close(self) -> None:
        self._process.close()
