"""A video file's frames by index, as a player displays them, and its subtitle track."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.errors import PilotageError


class VideoReader:
    """Reading forwards is fast; reading backwards decodes from the start again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cues: list[tuple[float, str]] = []
        """The subtitle track's text, by seconds from the first frame."""
        path.stat()  # a missing file is named as such
        try:
            self._index_packets()
            self._frames = self._decode_frames()
            self._frame: av.VideoFrame | None = next(self._frames)
        except (av.FFmpegError, IndexError, StopIteration):
            raise PilotageError(f"{path} is not a readable video") from None
        self._last_index = 0
        self._is_transposed, self._row_step, self._column_step = False, 1, 1
        if side_data := self._frame.side_data.get("DISPLAYMATRIX"):
            # A stored pixel (x, y) is displayed at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
            self._is_transposed = abs(b) > abs(a)
            across, down = (c, b) if self._is_transposed else (a, d)
            self._column_step, self._row_step = (-1 if v < 0 else 1 for v in (across, down))
        width, height = self._frame.width, self._frame.height
        self.size = (height, width) if self._is_transposed else (width, height)

    @property
    def quarter_turns(self) -> int:
        """Anticlockwise, from the stored pixels to the displayed ones."""
        return -self._row_step if self._is_transposed else 1 - self._row_step

    def _index_packets(self) -> None:
        with av.open(str(self.path)) as container:
            stream = container.streams.best("video") or container.streams.video[0]
            timestamps, cues, has_keyframe = [], [], False
            with suppress(av.InvalidDataError):  # a file that a power cut truncated
                for packet in container.demux(stream, *container.streams.subtitles[:1]):
                    if packet.pts is None:
                        continue
                    if packet.stream is not stream:
                        text = bytes(packet).decode(errors="replace")
                        # MP4's subtitles start with two bytes of length.
                        text = text[2:] if text.startswith(("\0", "\1")) else text
                        cues.append((float(packet.pts * (packet.time_base or 0)), text + "\n"))
                    elif has_keyframe := has_keyframe or packet.is_keyframe:
                        timestamps += [] if packet.is_discard else [packet.pts]
            self._stream_index, tick_s = stream.index, float(stream.time_base or 0)
        self._timestamps = sorted(set(timestamps))
        first = self._timestamps[0]
        self.times_s: Array = (np.array(self._timestamps) - first) * tick_s
        self.cues = [(time_s - first * tick_s, text) for time_s, text in cues]

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        with av.open(str(self.path)) as container, suppress(av.InvalidDataError):
            stream = container.streams[self._stream_index]
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.thread_type = "AUTO"
            for packet in container.demux(stream):
                with suppress(av.InvalidDataError):
                    yield from stream.decode(packet)

    def read_frame(self, index: int, width: int | None = None) -> Image | None:
        """BGR, or with `width` grey at that width; None if the frame is damaged."""
        if index < self._last_index:
            self._frames = self._decode_frames()
            self._frame = next(self._frames, None)
        self._last_index, timestamp = index, self._timestamps[index]
        while self._frame and (self._frame.pts or 0) < timestamp:
            self._frame = next(self._frames, None)
        if self._frame is None or self._frame.pts != timestamp:
            return None
        if width is None:
            pixels = self._frame.to_ndarray(format="bgr24")
        else:
            size = width, round(width * self.size[1] / self.size[0])
            width, height = size[::-1] if self._is_transposed else size
            pixels = self._frame.to_ndarray(
                width=width, height=height, format="gray", interpolation="AREA"
            )
        if self._is_transposed:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: self._row_step, :: self._column_step])

    def select_indices(self, fps: float | None) -> list[int]:
        """The first frame of each period of 1 / `fps`, or all."""
        slots = np.floor(self.times_s * fps + 1e-6) if fps else self.times_s
        return list(np.unique(slots, return_index=True)[1].tolist())
