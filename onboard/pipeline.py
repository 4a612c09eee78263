"""The core: an observation in, a result out. It has no clock, socket or thread of its own."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future

import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geolocation.camera_state import GroundPoint
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.identification.assignment import MakeScoring
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.identification.identifier import Identifier
from pilotage.onboard.identification.scheduler import DetectionScheduler
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.localization.localizer import Localization, Localizer
from pilotage.onboard.localization.map_matcher import MapMatcher
from pilotage.onboard.localization.matching.matcher import DenseMatcher
from pilotage.onboard.observation import Observation, TelemetrySample
from pilotage.onboard.result import Result, Tag, UnnamedBox
from pilotage.onboard.utils.stopwatch import Stopwatch

SUFFICIENT_WIDTH_PX = 640
"""A wider frame adds no accuracy, so a decoder may reduce it to this."""


class Pipeline:
    def __init__(
        self,
        site: Site,
        camera: Camera,
        runtime: Runtime | None = None,
        scoring: MakeScoring = Fusion,
        matcher: MapMatcher | None = None,
        on_identification_error: Callable[[Exception], None] | None = None,
    ) -> None:
        """With `on_identification_error`, an exception in naming costs only that frame's tags."""
        self._on_identification_error = on_identification_error
        runtime = runtime or Runtime()
        self.stopwatch = Stopwatch()
        self._camera = camera
        if matcher is None and site.map:
            matcher = DenseMatcher(site, site.map, runtime)
        self.localizer = Localizer(site, camera, matcher, self.stopwatch)
        self._scheduler = None
        if site.buildings:
            identifier = Identifier(site, camera, runtime, self.stopwatch, scoring)
            self._scheduler = DetectionScheduler(identifier)
        self.geolocator = Geolocator(site, camera)

    def process(self, observation: Observation, executor: Executor | None = None) -> Result:
        """`executor` names beside localization, with the same result. It may keep the frame."""
        pyramid = self._create_pyramid(observation.frame)
        if executor and self._scheduler and pyramid:
            self._scheduler.prefetch_proposals(pyramid, observation.sensors.time_s, executor)
        localization = self.localizer.localize(pyramid, observation.sensors)
        return self._complete_result(observation, pyramid, localization, executor)

    def process_sequence(
        self, observations: Iterable[Observation], executor: Executor
    ) -> Iterator[Result]:
        """The results of `process`. `executor` names each frame while the next is localized."""
        pending: Future[Result] | None = None
        for observation in observations:
            pyramid = self._create_pyramid(observation.frame)
            localization = self.localizer.localize(pyramid, observation.sensors)
            if pending:
                yield pending.result()
            pending = executor.submit(self._complete_result, observation, pyramid, localization)
        if pending:
            yield pending.result()

    def _create_pyramid(self, frame: Image | None) -> ImagePyramid | None:
        if frame is not None and (frame.dtype != np.uint8 or frame.shape[2:] != (3,)):
            raise PilotageError(
                f"frame has dtype {frame.dtype} and shape {frame.shape}; "
                "expected BGR uint8 of shape (height, width, 3)"
            )
        return None if frame is None else ImagePyramid(frame, self._camera)

    def _complete_result(
        self,
        observation: Observation,
        pyramid: ImagePyramid | None,
        localization: Localization,
        executor: Executor | None = None,
    ) -> Result:
        tags, unnamed = self._identify_buildings(
            pyramid, localization.pose_estimate, observation.sensors, executor
        )
        camera = None
        if localization.pose_estimate:
            with self.stopwatch.measure_stage("geolocate"):
                camera = self.geolocator.describe_camera(
                    localization.pose_estimate, observation.sensors
                )
                tags = self.geolocator.add_radii(camera, tags)
        return Result(
            observation.name,
            observation.sensors.time_s,
            localization.gps,
            localization.fix,
            localization.reason,
            tags,
            advisories=localization.advisories,
            camera=camera,
            unnamed=unnamed,
        )

    def _identify_buildings(
        self,
        pyramid: ImagePyramid | None,
        pose_estimate: CameraPoseEstimate | None,
        sensors: TelemetrySample,
        executor: Executor | None,
    ) -> tuple[list[Tag], list[UnnamedBox]]:
        if not (self._scheduler and pyramid and pose_estimate):
            return [], []
        try:
            return self._scheduler.name_buildings(pyramid, pose_estimate, sensors, executor)
        except Exception as error:
            if self._on_identification_error is None:
                raise
            self._on_identification_error(error)
            return [], []

    def geolocate(self, result: Result, x: float, y: float) -> GroundPoint | None:
        """Locate a pixel of the frame of `result`; None for sky or without a camera pose."""
        return self.geolocator.geolocate(result.camera, x, y)
