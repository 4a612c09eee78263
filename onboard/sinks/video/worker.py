"""The video worker: each frame, annotated, to the ground station."""

import logging
import math

import av

from pilotage.onboard.arrays import Image
from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.daemon.mailbox import InferenceStatus, ResultMailbox, StampedResult
from pilotage.onboard.formats.settings import VideoSettings
from pilotage.onboard.result import NoFixReason, Result
from pilotage.onboard.sinks.video.hardware_encoder import (
    NVIDIA_ENCODER,
    HardwareStream,
    probe_encoder,
)
from pilotage.onboard.sinks.video.image_motion import ImageMotionEstimator
from pilotage.onboard.sinks.video.overlay import Overlay
from pilotage.onboard.sinks.video.writer import VideoWriter
from pilotage.onboard.utils.latest_value import LatestValue

log = logging.getLogger(__name__)

_IDLE_FRAME_PERIOD_S = 1 / 20  # receivers time out on a silent stream
_CAMERA_TIMEOUT_S = 1.0
_RETRY_INTERVAL_S = 1.0


class VideoWorker:
    def __init__(
        self,
        settings: VideoSettings,
        overlay: Overlay,
        image_motion: ImageMotionEstimator,
        frames: LatestValue[Frame],
        mailbox: ResultMailbox,
        annotated_frames: LatestValue[Frame],
    ) -> None:
        self._settings, self._overlay, self._image_motion = settings, overlay, image_motion
        self._frames, self._mailbox, self._annotated_frames = frames, mailbox, annotated_frames
        self._stream: VideoWriter | HardwareStream | None = None
        self._failure_s: float | None = None
        self._frame: Frame | None = None
        self._frame_arrival_s = -math.inf
        self._uses_hardware = settings.encoder == "auto" and probe_encoder(NVIDIA_ENCODER)
        log.info("video is encoded by %s", "the hardware" if self._uses_hardware else "x264")

    def wait(self) -> None:
        self._frames.wait_for_newer(self._frame, _IDLE_FRAME_PERIOD_S)

    def step(self, now_s: float) -> None:
        if (frame := self._frames.value) and frame is not self._frame:
            self._frame, self._frame_arrival_s = frame, now_s
            self._image_motion.add_frame(frame.image, frame.time_s)
            image = self._overlay.annotate_frame(frame.image, self._get_annotation(now_s))
        elif now_s - self._frame_arrival_s >= _CAMERA_TIMEOUT_S:
            image = self._overlay.annotate_frame(None, NoFixReason.NO_IMAGE)
        else:
            return
        self._send_image(image, now_s)
        self._annotated_frames.put(Frame(frame.number if frame else 0, now_s, image))

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def _get_annotation(self, now_s: float) -> Result | str:
        newest = self._mailbox.value
        if not isinstance(newest, StampedResult):
            return newest or InferenceStatus.STARTING
        if not newest.is_fresh(now_s):
            return InferenceStatus.SEARCHING
        return self._image_motion.propagate_result(newest.result)

    def _open_stream(self) -> VideoWriter | HardwareStream:
        video = self._settings
        target = video.host, video.port, self._overlay.size, video.bitrate_kbps
        if self._uses_hardware:
            return HardwareStream(*target, NVIDIA_ENCODER)
        return VideoWriter.open_rtp(*target)

    def _send_image(self, image: Image, now_s: float) -> None:
        """An absent receiver is normal, so a network error is retried here without a restart."""
        if self._failure_s is not None and now_s - self._failure_s < _RETRY_INTERVAL_S:
            return
        try:
            self._stream = self._stream or self._open_stream()
            self._stream.write(image, now_s)
            self._failure_s = None
        except (av.FFmpegError, OSError) as error:
            if self._failure_s is None:
                log.warning("video to %s: %s; retrying", self._settings.host, error.strerror)
            self.close()
            self._failure_s = now_s
