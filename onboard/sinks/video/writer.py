"""H.264 encoding to RTP, MP4 or MPEG-TS."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from pilotage.onboard.arrays import Image

_TIME_BASE = Fraction(1, 90_000)
_KEYFRAME_PERIOD_S = 1.0
_CONSTANT_RATE_FACTOR = "26"
_FILE_KBPS = 20_000
_Size = tuple[int, int]


class VideoWriter:
    def __init__(
        self, url: str, container_format: str, options: dict[str, str], size: _Size, max_kbps: int
    ) -> None:
        self._container = av.open(url, "w", container_format, container_options=options)
        tuning = {"preset": "ultrafast", "tune": "zerolatency", "forced-idr": "1"}
        rate = {"maxrate": f"{max_kbps}k", "bufsize": f"{max_kbps // 2}k"}
        self._stream = self._container.add_stream(
            "libx264", 30, tuning | rate | {"crf": _CONSTANT_RATE_FACTOR}
        )
        self._stream.codec_context.width, self._stream.codec_context.height = size
        self._stream.codec_context.time_base = _TIME_BASE
        self._stream.codec_context.thread_count = 1
        self._klv_stream = (
            self._container.add_data_stream("klv") if container_format == "mpegts" else None
        )
        self._start_s: float | None = None
        self._keyframe_s = -_KEYFRAME_PERIOD_S
        self._pts = -1

    @classmethod
    def open_rtp(cls, host: str, port: int, size: _Size, max_kbps: int) -> "VideoWriter":
        """Parameter sets travel with each keyframe, so a receiver can join at any time."""
        url = f"rtp://{host}:{port}?pkt_size=1200"
        return cls(url, "rtp", {"rtpflags": "skip_rtcp"}, size, max_kbps)

    @classmethod
    def open_mpegts(cls, udp_url: str, size: _Size, max_kbps: int) -> "VideoWriter":
        options = {"flush_packets": "1", "omit_video_pes_length": "0"}  # both cut the latency
        return cls(f"{udp_url}?pkt_size=1316", "mpegts", options, size, max_kbps)

    @classmethod
    def open_file(cls, path: Path, size: _Size) -> "VideoWriter":
        """MPEG-TS if `path` ends in `.ts`, else fragmented MP4. Either plays if truncated."""
        path.touch()  # fails now, with the file's name, rather than at the first frame
        if path.suffix.lower() == ".ts":
            return cls(str(path.resolve()), "mpegts", {}, size, _FILE_KBPS)
        options = {"movflags": "frag_keyframe+empty_moov"}
        return cls(str(path.resolve()), "mp4", options, size, _FILE_KBPS)

    def write(self, image: Image, time_s: float, klv_packet: bytes | None = None) -> None:
        """Only MPEG-TS carries `klv_packet`."""
        if self._start_s is None:
            self._start_s = time_s
        elapsed_s = time_s - self._start_s
        frame = av.VideoFrame.from_ndarray(
            np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), np.uint8), "yuv420p"
        )
        frame.pts = self._pts = max(round(elapsed_s / _TIME_BASE), self._pts + 1)
        if elapsed_s - self._keyframe_s >= _KEYFRAME_PERIOD_S:
            frame.pict_type, self._keyframe_s = av.video.frame.PictureType.I, elapsed_s
        self._container.mux(self._stream.encode(frame))
        if self._klv_stream is not None and klv_packet:
            packet = av.Packet(klv_packet)
            packet.stream, packet.time_base = self._klv_stream, _TIME_BASE
            packet.pts = packet.dts = self._pts
            self._container.mux(packet)

    def close(self) -> None:
        # The encoder buffers no frames, and a failed write has already been reported.
        with suppress(av.FFmpegError, OSError):
            self._container.close()
