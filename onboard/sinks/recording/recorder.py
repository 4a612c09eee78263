"""The recording worker: one flight directory from each arming to the next disarming."""

import errno
import logging
import math
from collections.abc import Callable
from enum import Enum, auto

import av

from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.daemon.mailbox import ResultMailbox, StampedResult
from pilotage.onboard.formats.flight import FlightMetadata
from pilotage.onboard.formats.settings import RecordingSettings
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.mavlink.telemetry import Telemetry
from pilotage.onboard.observation import Observation, TelemetrySample
from pilotage.onboard.sinks.recording.store import RecordingStore, create_run_directory
from pilotage.onboard.sinks.recording.writer import RecordingWriter
from pilotage.onboard.utils.latest_value import LatestValue
from pilotage.onboard.utils.timers import Timers

log = logging.getLogger(__name__)

_SYNC_INTERVAL_S = 0.8
_WAIT_TIMEOUT_S = 0.02
_INFERENCE_TIMEOUT_S = 0.5
_RESULT_QUEUE_CAPACITY = 900  # 30 s of a stalled disk at 30 results/s


class RecorderState(Enum):
    IDLE = auto()
    RECORDING = auto()
    STOPPED = auto()  # by a disk error, until the next arming


class Recorder:
    """Producers never wait for it, so a slow disk loses frames and delays nothing.

    It stores the observations that the pipeline processed, so that a replay repeats the flight.
    While inference is behind, it stores frames from the camera.
    """

    def __init__(
        self,
        settings: RecordingSettings,
        camera: Camera,
        metadata: FlightMetadata,
        frames: LatestValue[Frame],
        annotated_frames: LatestValue[Frame],
        telemetry: Telemetry,
        mailbox: ResultMailbox,
        warn: Callable[[str], None],
    ) -> None:
        self._settings, self._camera, self._metadata = settings, camera, metadata
        self._frames, self._annotated_frames = frames, annotated_frames
        self._telemetry, self._mailbox, self._warn = telemetry, mailbox, warn
        self._results = mailbox.subscribe(_RESULT_QUEUE_CAPACITY, keeps_images=False)
        self._store = RecordingStore(settings.folder, settings.quota_gb, settings.delete_oldest)
        self._writer: RecordingWriter | None = None
        self._timers = Timers()
        self._annotated_frame: Frame | None = None
        self._next_frame_s = -math.inf
        self.state = RecorderState.IDLE

    def wait(self) -> None:
        self._results.wait_for_item(_WAIT_TIMEOUT_S)

    def step(self, now_s: float) -> None:
        results = list(iter(self._results.pop, None))
        if self._settings.only_armed and not self._telemetry.is_armed:
            self._enter_state(RecorderState.IDLE)
        elif self.state != RecorderState.STOPPED:
            try:
                self._enter_state(RecorderState.RECORDING)
                self._write_pending(results, now_s)
            except (OSError, av.FFmpegError) as error:
                self._warn(f"recording stopped: {error.strerror}")
                self._enter_state(RecorderState.STOPPED)

    def close(self) -> None:
        self._mailbox.unsubscribe(self._results)
        self._enter_state(RecorderState.IDLE)

    def _enter_state(self, state: RecorderState) -> None:
        if state == RecorderState.RECORDING and not self._writer:
            self._require_free_space()
            directory = create_run_directory(self._store.directory)
            self._writer = RecordingWriter(directory, self._camera, self._metadata)
            log.info("recording to %s", directory)
        elif state != RecorderState.RECORDING and self._writer:
            writer, self._writer = self._writer, None
            writer.close()
        self.state = state

    def _require_free_space(self) -> None:
        current = (self._writer.directory, self._writer.size_bytes) if self._writer else (None, 0)
        if not self._store.free_space(*current):
            raise OSError(errno.ENOSPC, "disk or quota full")

    def _write_pending(self, results: list[StampedResult], now_s: float) -> None:
        assert self._writer
        observation = self._get_newest_observation()
        if observation and (time_s := observation.sensors.time_s) >= self._next_frame_s:
            period_s = 1 / self._settings.fps
            self._next_frame_s = max(self._next_frame_s + period_s, time_s + period_s / 2)
            self._writer.add_observation(observation)
        if results:
            self._writer.add_results([stamped.result for stamped in results])
        annotated = self._annotated_frames.value
        if self._settings.video and annotated and annotated is not self._annotated_frame:
            self._annotated_frame = annotated
            self._writer.add_video_frame(annotated.image, annotated.time_s)
        if self._timers.mark_if_due("sync", _SYNC_INTERVAL_S, now_s):
            self._writer.sync()
            self._require_free_space()

    def _get_newest_observation(self) -> Observation | None:
        stamped, frame = self._mailbox.last_result, self._frames.value
        if stamped and not (frame and frame.time_s - stamped.result.time_s > _INFERENCE_TIMEOUT_S):
            return Observation(stamped.result.frame, stamped.image, stamped.sensors)
        if frame and frame.time_s >= self._next_frame_s:
            sensors = self._telemetry.get_sample(frame.time_s)
            if isinstance(sensors, TelemetrySample):
                return Observation(frame.name, frame.image, sensors)
        return None
