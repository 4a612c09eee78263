"""Runs the newest frame and its telemetry through the pipeline."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from pilotage.onboard.aiding.launch_observer import LaunchObserver
from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.daemon.mailbox import ResultMailbox, StampedResult
from pilotage.onboard.geolocation.marker import PointMarker
from pilotage.onboard.localization.snapshot import LocalizerSnapshot
from pilotage.onboard.mavlink.telemetry import Telemetry
from pilotage.onboard.observation import Observation, TelemetrySample
from pilotage.onboard.result import NoFixReason
from pilotage.onboard.utils.latest_value import LatestValue

if TYPE_CHECKING:
    from pilotage.onboard.pipeline import Pipeline

_CAMERA_TIMEOUT_S = 1.2
_FRAMELESS_PERIOD_S = 0.2
_HEIGHT_INDEPENDENT_REASONS = (NoFixReason.NO_MAP, NoFixReason.NO_IMAGE)


class InferenceWorker:
    def __init__(
        self,
        pipeline: "Pipeline",
        frames: LatestValue[Frame],
        telemetry: Telemetry,
        mailbox: ResultMailbox,
        get_recovered_snapshot: Callable[[], LocalizerSnapshot | None] = lambda: None,
        delay_s: float = 0.0,
        executor: Executor | None = None,
        marker: PointMarker | None = None,
        launch_observer: LaunchObserver | None = None,
    ) -> None:
        """The track resumes from the mailbox's last result, else from `get_recovered_snapshot`.

        `executor` runs naming beside localization, and is shut down by `close`.
        """
        self._pipeline, self._executor, self._marker = pipeline, executor, marker
        self._frames, self._telemetry, self._mailbox = frames, telemetry, mailbox
        self._get_recovered_snapshot, self._delay_s = get_recovered_snapshot, delay_s
        self._launch_observer = launch_observer
        self._frame: Frame | None = None
        previous = mailbox.last_result
        self._time_s = previous.result.time_s if previous else -math.inf
        self._is_first_observation = True

    def wait(self) -> None:
        self._frames.wait_for_newer(self._frame, _FRAMELESS_PERIOD_S)

    def step(self, now_s: float) -> None:
        """Process a new frame. While the camera is out, process telemetry alone to monitor GPS."""
        frame = self._frame = self._frames.value
        exposure_s = now_s - self._delay_s  # of a frame that would arrive now
        if frame and exposure_s - frame.time_s < _CAMERA_TIMEOUT_S:
            if frame.time_s <= self._time_s:
                return
            name, image, self._time_s = frame.name, frame.image, frame.time_s
        elif exposure_s - self._time_s >= _FRAMELESS_PERIOD_S:
            name, image, self._time_s = "", None, exposure_s
        else:
            return
        sensors = self._telemetry.get_sample(self._time_s)
        if isinstance(sensors, TelemetrySample):
            self._process_observation(Observation(name, image, sensors))
        else:
            self._mailbox.put(sensors)

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(wait=False)

    def _process_observation(self, observation: Observation) -> None:
        localizer, sensors = self._pipeline.localizer, observation.sensors
        if self._is_first_observation:
            self._is_first_observation, previous = False, self._mailbox.last_result
            if snapshot := (previous and previous.snapshot) or self._get_recovered_snapshot():
                localizer.resume(snapshot, sensors.time_s)
        observer = self._launch_observer
        pad_offset = observer.process_observation(observation, localizer) if observer else None
        result = self._pipeline.process(observation, self._executor)
        if self._marker:
            result = self._marker.annotate(result, self._pipeline.geolocator)
        blocking_reason = result.reason if result.reason in _HEIGHT_INDEPENDENT_REASONS else None
        snapshot = localizer.take_snapshot(result.time_s)
        self._mailbox.put(
            StampedResult(
                result,
                sensors,
                snapshot,
                blocking_reason,
                self._delay_s,
                observation.frame,
                pad_offset,
            )
        )
