"""Receives the daemon's MPEG-TS, and pairs each frame with the capture time in its KLV packet."""

import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import av
import cv2

from pilotage.onboard.sinks.video.klv import unpack_timestamp
from pilotage.onboard.utils.latest_value import LatestValue

_POLL_S = 0.1
_MAX_UNPAIRED_COUNT = 30
_DEMUXER_OPTIONS = {"probesize": "32768", "analyzeduration": "100000", "fflags": "nobuffer"}


@dataclass(frozen=True)
class StampedFrame:
    frame: av.VideoFrame
    utc_s: float  # by the drone's clock

    @cached_property
    def jpeg(self) -> bytes:
        return cv2.imencode(".jpg", self.frame.to_ndarray(format="bgr24"))[1].tobytes()


class _DatagramStream:
    """A socket as a file, which ends when `stop` is set."""

    def __init__(self, udp_socket: socket.socket, stop: threading.Event) -> None:
        self._socket, self._stop = udp_socket, stop

    def read(self, size: int) -> bytes:
        while not self._stop.is_set():
            if select.select([self._socket], [], [], _POLL_S)[0] and (
                data := self._socket.recv(size)
            ):
                return data
        return b""


class VideoReceiver:
    def __init__(self, udp_socket: socket.socket) -> None:
        self._socket = udp_socket
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.frames = LatestValue[StampedFrame]()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(av.FFmpegError):  # a damaged stream is opened again
                self._decode_stream(_DatagramStream(self._socket, stop))

    def _decode_stream(self, stream: _DatagramStream) -> None:
        frames: dict[int | None, av.VideoFrame] = {}
        stamps: dict[int | None, float] = {}
        with av.open(stream, "r", "mpegts", _DEMUXER_OPTIONS, buffer_size=65_536) as container:
            for packet in container.demux():
                if isinstance(packet.stream, av.VideoStream):
                    with suppress(av.FFmpegError):  # until the next keyframe
                        decoded = packet.decode()
                        frames |= {f.pts: f for f in decoded if isinstance(f, av.VideoFrame)}
                elif (utc_s := unpack_timestamp(bytes(packet))) is not None:
                    stamps[packet.pts] = utc_s
                for pts in [pts for pts in frames if pts in stamps]:
                    self.frames.put(StampedFrame(frames.pop(pts), stamps.pop(pts)))
                for unpaired in (frames, stamps):
                    if len(unpaired) > _MAX_UNPAIRED_COUNT:
                        del unpaired[next(iter(unpaired))]
