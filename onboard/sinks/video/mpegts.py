"""MPEG-TS over UDP: processed frames, each with the KLV packet of its own pose."""

import math

import av

from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.settings import MpegtsSettings
from pilotage.onboard.sinks.protocol import ResultSink, SinkContext
from pilotage.onboard.sinks.video.klv import pack_local_set
from pilotage.onboard.sinks.video.overlay import Overlay
from pilotage.onboard.sinks.video.writer import VideoWriter
from pilotage.onboard.utils.utc import get_utc_offset_s

_RETRY_INTERVAL_S = 1.0


class MpegtsSink:
    def __init__(self, settings: MpegtsSettings, context: SinkContext) -> None:
        self._settings, self._warn = settings, context.warn
        self._overlay = Overlay(context.camera, settings.max_height, context.site)
        self._writer: VideoWriter | None = None
        self._due_s = -math.inf
        self._has_failed = False

    def write(self, stamped: StampedResult, /) -> None:
        result, settings, size = stamped.result, self._settings, self._overlay.size
        if result.time_s < self._due_s:
            return
        period_s = 1 / settings.max_fps
        self._due_s = max(self._due_s + period_s, result.time_s + period_s / 2)
        image = (
            self._overlay.annotate_frame(stamped.image, result)
            if settings.overlay or stamped.image is None
            else downscale_image(stamped.image, *size)
        )
        metadata = pack_local_set(result.camera, result.time_s + get_utc_offset_s())
        try:
            if self._writer is None:
                self._writer = VideoWriter.open_mpegts(settings.url, size, settings.bitrate_kbps)
            self._writer.write(image, result.time_s, metadata)
            self._has_failed = False
        except (av.FFmpegError, OSError) as error:  # an unreachable network is normal in flight
            if not self._has_failed:
                self._warn(f"MPEG-TS: {error.strerror}")
            self._has_failed, self._due_s = True, result.time_s + _RETRY_INTERVAL_S
            self.close()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None


def create_sink(context: SinkContext) -> ResultSink | None:
    return MpegtsSink(context.settings.mpegts, context) if context.settings.mpegts else None
