"""Which frames the naming networks see, and what runs beside localization."""

from concurrent.futures import Executor, Future

from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.identification.identifier import Detection, Identifier
from pilotage.onboard.identification.proposals import Proposals
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Tag, UnnamedBox

_DETECTION_PERIOD_S = 0.09  # every third frame at 30 frames a second
_MAX_PROPAGATION_S = 0.2


class DetectionScheduler:
    """Frames that are a period apart wait for their own detection.

    In faster video, a detection is used from the start of the next one, and its boxes are moved
    to each frame. No fix then waits for naming, and no result depends on the computer's speed.
    """

    def __init__(self, identifier: Identifier) -> None:
        self._identifier = identifier
        self._detection: Detection | None = None
        self._deferred: Future[Detection] | None = None
        self._proposals: tuple[ImagePyramid, Future[Proposals]] | None = None
        self._frame_s = self._detection_s = -float("inf")

    def _is_video(self, time_s: float) -> bool:
        is_recent = 0 <= time_s - self._detection_s < _MAX_PROPAGATION_S
        return is_recent and 0 <= time_s - self._frame_s < _DETECTION_PERIOD_S

    def prefetch_proposals(self, pyramid: ImagePyramid, time_s: float, executor: Executor) -> None:
        """Start the part of a frame's own detection that needs no pose."""
        # Unused proposals mean that the previous frame had no pose, and this one may have none.
        if not (self._is_video(time_s) or self._deferred or self._proposals):
            self._proposals = pyramid, executor.submit(self._identifier.propose_boxes, pyramid)

    def name_buildings(
        self,
        pyramid: ImagePyramid,
        pose_estimate: CameraPoseEstimate,
        sensors: TelemetrySample,
        executor: Executor | None,
    ) -> tuple[list[Tag], list[UnnamedBox]]:
        """With `executor`, the caller must not reuse the frame's buffer."""
        time_s, is_video = sensors.time_s, self._is_video(sensors.time_s)
        self._frame_s = time_s
        if not is_video or time_s - self._detection_s >= _DETECTION_PERIOD_S:
            # After an exception, the next frame starts from no detection.
            deferred, self._deferred, self._detection_s = self._deferred, None, -float("inf")
            self._detection = deferred.result() if deferred else self._detection
            if not is_video:
                self._detection = self._detect_buildings(pyramid, pose_estimate, sensors)
            elif executor:
                self._deferred = executor.submit(
                    self._detect_buildings, pyramid, pose_estimate, sensors
                )
            else:
                self._deferred = _wrap_result(
                    self._detect_buildings(pyramid, pose_estimate, sensors)
                )
            self._detection_s = time_s
        assert self._detection
        if not is_video:
            return self._detection.tags, self._detection.unnamed
        return self._identifier.propagate_boxes(self._detection, pose_estimate, sensors)

    def _detect_buildings(
        self, pyramid: ImagePyramid, pose_estimate: CameraPoseEstimate, sensors: TelemetrySample
    ) -> Detection:
        prefetched, self._proposals = self._proposals, None
        if prefetched and prefetched[0] is pyramid:
            proposals = prefetched[1].result()
        else:
            proposals = self._identifier.propose_boxes(pyramid)
        return self._identifier.identify_buildings(pyramid, proposals, pose_estimate, sensors)


def _wrap_result(detection: Detection) -> Future[Detection]:
    future: Future[Detection] = Future()
    future.set_result(detection)
    return future
