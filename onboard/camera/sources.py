"""Decoded images with their arrival times, from each kind of `camera.source`."""

import errno
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import av
import cv2
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from pilotage.onboard.arrays import Image
from pilotage.onboard.camera.gstreamer import GstreamerProcess
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.camera_file import check_frame_size
from pilotage.onboard.geometry.camera import Camera

TimedImages = Generator[tuple[float, Image], None, None]
_TimedFrames = Iterator[tuple[float, av.VideoFrame]]

_TIMEOUTS_S = (2.5, 2.0)  # to open, and to read a frame
_MIN_BLOCKING_READ_S = 0.002
_MAX_BACKLOG_S = 3.0
_LOW_LATENCY = {"fflags": "nobuffer", "analyzeduration": "100000", "rtsp_transport": "tcp"}


def read_gstreamer(pipeline: str, camera: Camera, size: tuple[int, int]) -> TimedImages:
    caps = f"video/x-raw,format=BGRx,width={camera.width},height={camera.height}"
    with closing(
        GstreamerProcess(f"{pipeline} ! {caps} ! fdsink fd={{out}} sync=false")
    ) as process:
        while True:
            bgrx = process.read((camera.height, camera.width, 4))
            arrival_s = time.monotonic()
            yield arrival_s, cv2.cvtColor(downscale_image(bgrx, *size), cv2.COLOR_BGRA2BGR)


def open_file(path: str) -> InputContainer:
    return av.open(path, timeout=_TIMEOUTS_S)


def open_stream(url: str) -> InputContainer:
    return av.open(url, options=_LOW_LATENCY, timeout=_TIMEOUTS_S)


def open_device(path: str, camera: Camera, fps: int | None) -> InputContainer:
    options = _LOW_LATENCY | {"video_size": f"{camera.width}x{camera.height}"}
    if fps:
        options["framerate"] = str(fps)
    # USB cameras reach their full rate only in MJPEG, but not all have it.
    with suppress(av.FFmpegError):
        return av.open(path, "r", "v4l2", options | {"input_format": "mjpeg"}, timeout=_TIMEOUTS_S)
    return av.open(path, "r", "v4l2", options, timeout=_TIMEOUTS_S)


def read_container(
    container: InputContainer, name: str, camera: Camera, size: tuple[int, int], is_file: bool
) -> TimedImages:
    # Each keeps its tables between frames. Scaling before the colour conversion is 25% faster.
    scaler, converter = VideoReformatter(), VideoReformatter()
    with container:
        if not container.streams.video:
            raise OSError(errno.ENODATA, "it has no video stream")
        for arrival_s, frame in _pace_file(container) if is_file else _skip_backlog(container):
            check_frame_size(name, (frame.width, frame.height), camera)
            scaled = scaler.reformat(frame, *size, interpolation="AREA")
            yield arrival_s, converter.reformat(scaled, format="bgr24").to_ndarray()


def _pace_file(container: InputContainer) -> _TimedFrames:
    """Yield each frame at its presentation time, as a live source would."""
    start_s = None
    for frame in container.decode(video=0):
        presentation_s = frame.time or 0.0
        start_s = start_s or time.monotonic() - presentation_s
        time.sleep(max(start_s + presentation_s - time.monotonic(), 0))
        yield start_s + presentation_s, frame


def _skip_backlog(container: InputContainer) -> _TimedFrames:
    """A packet that is read without blocking was queued, so it is older than its arrival time."""
    request_s = last_blocked_s = time.monotonic()
    queued_count = 0
    for packet in container.demux(video=0):
        arrival_s = time.monotonic()
        if arrival_s - request_s > _MIN_BLOCKING_READ_S:
            queued_count, last_blocked_s = 0, arrival_s
        elif arrival_s - last_blocked_s > _MAX_BACKLOG_S:
            raise OSError(errno.EIO, "it sends more than can be decoded")
        for frame in packet.decode():
            if queued_count < 2 and isinstance(frame, av.VideoFrame):
                yield arrival_s, frame
        request_s, queued_count = time.monotonic(), queued_count + 1
