"""The live program: MAVLink on the main thread, and a supervised thread for each other worker."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pilotage.onboard.aiding.launch_observer import LaunchObserver
from pilotage.onboard.aiding.state_store import StateStore
from pilotage.onboard.camera.capture import CaptureWorker, compute_working_size
from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.daemon.gpu_retry_worker import GpuRetryWorker
from pilotage.onboard.daemon.inference_worker import InferenceWorker
from pilotage.onboard.daemon.mailbox import InferenceStatus, ResultMailbox
from pilotage.onboard.daemon.mavlink_worker import MavlinkWorker
from pilotage.onboard.daemon.sink_worker import SinkWorker
from pilotage.onboard.daemon.site_isolation import open_isolated_site, read_site_stamp
from pilotage.onboard.daemon.supervisor import Supervisor, WorkerFault, WorkerSpec
from pilotage.onboard.daemon.systemd import notify_systemd
from pilotage.onboard.daemon.worker import EndOfInput, FatalError, Worker
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import read_camera
from pilotage.onboard.formats.flight import FlightMetadata
from pilotage.onboard.formats.settings import RecordingSettings, Settings
from pilotage.onboard.geolocation.marker import PointMarker
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.mavlink.camera_protocol import CameraProtocol
from pilotage.onboard.mavlink.point_tracking import PointTracking
from pilotage.onboard.mavlink.telemetry import Telemetry
from pilotage.onboard.mavlink.transport import Transport
from pilotage.onboard.sinks.learnt_biases import get_biases_path, read_biases
from pilotage.onboard.sinks.protocol import SinkContext, SinkFactory
from pilotage.onboard.sinks.recording.recorder import Recorder
from pilotage.onboard.sinks.registry import SINK_FACTORIES
from pilotage.onboard.sinks.video.image_motion import ImageMotionEstimator
from pilotage.onboard.sinks.video.overlay import Overlay, compute_video_size
from pilotage.onboard.sinks.video.worker import VideoWorker
from pilotage.onboard.utils.latest_value import LatestValue
from pilotage.onboard.utils.timers import Timers

log = logging.getLogger(__name__)

_INFERENCE = "inference"
_MAVLINK_TIMEOUT_S = 0.002  # also the polling interval for results to send
_WATCHDOG_INTERVAL_S = 0.25
_ERROR_LOG_INTERVAL_S = 10.0
_IDENTIFICATION_ERROR_INTERVAL_S = 60.0
_SHUTDOWN_TIMEOUT_S = 3.0
_NAMING_NICE_INCREMENT = 3  # after fixes, and before video


@dataclass(frozen=True)
class DaemonParts:
    frames: LatestValue[Frame]
    mailbox: ResultMailbox
    mavlink: MavlinkWorker
    state_store: StateStore | None
    worker_specs: list[WorkerSpec]


class Daemon:
    def __init__(
        self,
        settings: Settings,
        base_directory: Path,
        transport: Transport | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """A relative `camera.source` starts at `base_directory`.

        A simulation passes its own `transport` and `clock`, and steps `get_parts()` itself.
        """
        self._settings, self._base_directory = settings, base_directory
        self._camera = read_camera(settings.camera.calibration)
        self._site = open_isolated_site(settings.site)
        self._site_stamp = read_site_stamp(settings.site)
        self._frames: LatestValue[Frame] = LatestValue()
        self._annotated_frames: LatestValue[Frame] = LatestValue()
        self._mailbox = ResultMailbox()
        self._telemetry = Telemetry.from_settings(settings.camera, self._camera)
        stream_size = compute_video_size(self._camera, settings.video.max_height)
        self._frame_size = compute_working_size(self._camera, stream_size[0])
        self._state_store = None
        if settings.aiding and settings.aiding.enabled:
            self._state_store = StateStore(settings.aiding.state_file, self._site.frame.origin)
        self._marker = PointMarker(self._camera, self._site.frame)
        tracking = PointTracking(self._marker, settings.camera.delay_s + settings.video.latency_s)
        protocol = CameraProtocol(self._camera, settings.video, stream_size, tracking)
        self._mavlink = MavlinkWorker(
            settings,
            self._site,
            self._telemetry,
            protocol,
            self._mailbox,
            self._state_store,
            transport,
            clock,
        )
        self._runtime = Runtime.from_settings(settings.inference, self._mavlink.warn)
        self._supervisor = Supervisor(list(self._list_worker_specs()), self._report_fault)
        self._timers = Timers()
        self._is_ready = False

    def get_parts(self) -> DaemonParts:
        specs = list(self._list_worker_specs())
        return DaemonParts(self._frames, self._mailbox, self._mavlink, self._state_store, specs)

    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set or a video file ends."""
        if self._state_store:
            threading.Thread(target=self._state_store.run, args=[stop], daemon=True).start()
        try:
            with closing(self._mavlink), suppress(EndOfInput):
                while not stop.is_set():
                    self._step_mavlink()
                    self._supervisor.poll()
                    self._announce_readiness()
        finally:
            self._supervisor.stop(_SHUTDOWN_TIMEOUT_S)

    def _step_mavlink(self) -> None:
        """It holds the aiding state, so it is never replaced. A hang trips systemd's watchdog."""
        try:
            self._mavlink.step(_MAVLINK_TIMEOUT_S)
        except Exception:
            if self._timers.mark_if_due("error", _ERROR_LOG_INTERVAL_S, time.monotonic()):
                log.exception("a MAVLink step failed")
            time.sleep(_MAVLINK_TIMEOUT_S)
        else:
            now_s = time.monotonic()
            if self._is_ready and self._timers.mark_if_due("watchdog", _WATCHDOG_INTERVAL_S, now_s):
                notify_systemd("WATCHDOG=1")

    def _announce_readiness(self) -> None:
        """The watchdog starts at READY, and loading a model can stall every thread before that."""
        if not self._is_ready and self._supervisor.is_running(_INFERENCE):
            self._is_ready = True
            notify_systemd("READY=1")
            log.info("ready")

    def _report_fault(self, name: str, fault: WorkerFault, is_first: bool) -> None:
        if name == _INFERENCE:
            is_hung = fault == WorkerFault.HUNG
            self._mailbox.put(InferenceStatus.HUNG if is_hung else InferenceStatus.FAILED)
        elif is_first:
            self._mavlink.warn(f"{name} {fault}; restarting")

    def _report_identification_error(self, error: Exception) -> None:
        if self._timers.mark_if_due(
            "identification", _IDENTIFICATION_ERROR_INTERVAL_S, time.monotonic()
        ):
            log.error("identification failed", exc_info=error)
            self._mavlink.warn("naming failed; fixes continue")

    def _list_worker_specs(self) -> Iterator[WorkerSpec]:
        yield WorkerSpec(
            _INFERENCE,
            self._create_inference_worker,
            create_timeout_s=math.inf,  # a TensorRT engine or a site's features can take minutes
            max_backoff_s=0.5,
            is_essential=True,
        )
        yield WorkerSpec(
            "capture", self._create_capture_worker, 15.0, max_backoff_s=0.5, is_essential=True
        )
        yield WorkerSpec("video", self._create_video_worker, 15.0)
        yield WorkerSpec(
            "GPU retry",
            lambda: GpuRetryWorker(self._runtime, self._telemetry, time.monotonic()),
            math.inf,
        )
        if recording := self._settings.recording:
            yield WorkerSpec("recording", partial(self._create_recorder, recording), 30.0)
        for name, factory in SINK_FACTORIES.items():
            yield WorkerSpec(name, partial(self._create_sink_worker, factory))

    def _create_inference_worker(self) -> Worker:
        # Imported here, so that the heartbeat and the video do not wait for it.
        from pilotage.onboard.identification.identifier import SCORINGS
        from pilotage.onboard.pipeline import Pipeline
        from pilotage.onboard.utils.thread_pools import limit_thread_pools

        if read_site_stamp(self._settings.site) != self._site_stamp:
            raise FatalError(f"{self._settings.site} was replaced: start the daemon again")
        limit_thread_pools()
        scoring = SCORINGS[self._settings.inference.scoring]
        try:
            pipeline = Pipeline(
                self._site,
                self._camera,
                self._runtime,
                scoring,
                on_identification_error=self._report_identification_error,
            )
        except (PilotageError, OSError) as error:
            if self._is_ready:
                raise
            raise FatalError(str(error)) from None
        if biases := read_biases(get_biases_path(self._site, self._camera, self._settings.camera)):
            pipeline.localizer.load_biases(biases)
        aiding = self._mavlink.aiding
        return InferenceWorker(
            pipeline,
            self._frames,
            self._telemetry,
            self._mailbox,
            lambda: aiding.recovered if aiding else None,
            self._settings.camera.delay_s,
            ThreadPoolExecutor(1, "naming", os.nice, (_NAMING_NICE_INCREMENT,)),
            self._marker,
            LaunchObserver(self._camera, lambda: aiding.launch_request) if aiding else None,
        )

    def _create_capture_worker(self) -> Worker:
        return CaptureWorker(
            self._settings.camera,
            self._base_directory,
            self._camera,
            self._frame_size,
            self._frames,
        )

    def _create_video_worker(self) -> Worker:
        video = self._settings.video
        return VideoWorker(
            video,
            Overlay(self._camera, video.max_height, self._site),
            ImageMotionEstimator(self._camera),
            self._frames,
            self._mailbox,
            self._annotated_frames,
        )

    def _create_recorder(self, recording: RecordingSettings) -> Worker:
        camera = self._settings.camera
        return Recorder(
            recording,
            self._camera.scale_to_size(*self._frame_size),
            FlightMetadata(mount=camera.mount, delay_s=camera.delay_s),
            self._frames,
            self._annotated_frames,
            self._telemetry,
            self._mailbox,
            self._mavlink.warn,
        )

    def _create_sink_worker(self, factory: SinkFactory) -> Worker | None:
        sink = factory(SinkContext(self._settings, self._site, self._camera, self._mavlink.warn))
        return None if sink is None else SinkWorker(sink, self._mailbox)
