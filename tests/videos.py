"""Video files for tests."""

import struct
from fractions import Fraction

import av

_TIME_BASE = Fraction(1, 1000)


def write_video(path, frames, times_s, cues=()):
    """H.264 with a keyframe every ten frames; `cues` become a subtitle track, one a second."""
    frames = list(frames)
    options = {"crf": "20", "preset": "ultrafast", "g": "10"}
    height, width = frames[0].shape[:2]
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "libx264", 30, options, width=width, height=height, time_base=_TIME_BASE
        )
        subtitles = container.add_mux_stream("mov_text", time_base=_TIME_BASE) if cues else None
        for pixels, time_s in zip(frames, times_s, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts, frame.time_base = round(1000 * time_s), _TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        for second, text in enumerate(cues):
            packet = av.Packet(struct.pack(">H", len(text.encode())) + text.encode())
            packet.stream, packet.time_base = subtitles, _TIME_BASE
            packet.pts, packet.dts, packet.duration = 1000 * second, 1000 * second, 1000
            container.mux(packet)
