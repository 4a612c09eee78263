"""Training views from a flight with GPS, each registered to the site's map."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from pilotage.ground.replay import replay_flight
from pilotage.models.dual.registration import (
    VIEW_PX,
    Encoder,
    PoseScores,
    RegisteredView,
    score_poses,
)
from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geolocation.camera_state import PoseSource
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.localization.matching.map_descriptors import LEVELS_M_PER_PX
from pilotage.onboard.localization.rectification import Footprint
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import GpsState, Result
from pilotage.onboard.utils.progress import Progress

MIN_VIEW_COUNT = 8
_MAX_VIEW_COUNT = 200
_MAX_REPLAY_FRAME_COUNT = 600
_MIN_SPACING_M = 5.0
_MIN_HEIGHT_M = 15.0
_BIAS_FRAME_COUNT = 16
# Yaw offsets in degrees and height factors: for the whole flight, and then for each frame.
_FLIGHT_CORRECTIONS = list(product(range(-30, 31, 5), (0.8, 0.9, 1.0, 1.1, 1.2)))
_FRAME_CORRECTIONS = list(product((-3, 0, 3), (0.93, 1.0, 1.07)))
_FLIGHT_SEARCH_RADIUS_M, _FRAME_SEARCH_RADIUS_M = 24.0, 8.0


@dataclass(frozen=True)
class FlightView:
    view: RegisteredView
    grid: Grid  # of the view's pixels


@dataclass(frozen=True)
class _PosedFrame:
    name: str
    camera: Camera
    pose: Pose  # above level ground at height 0
    footprint: Footprint
    step_m: float
    has_fix: bool

    @property
    def centre(self) -> Array:
        offset = self.pose.position[2] * self.footprint.get_centre(self.pose.attitude)
        return np.asarray(self.pose.position[:2] + offset)

    @property
    def grid(self) -> Grid:
        return Grid.from_centre(self.centre, VIEW_PX, self.step_m)

    def correct_pose(self, yaw_deg: float, height_factor: float) -> Pose:
        return Pose(self.pose.position * [1, 1, height_factor], self.pose.attitude.add_yaw(yaw_deg))


def _select_evenly(count: int, limit: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int).tolist()  # type: ignore[no-any-return]


def _create_posed_frame(
    result: Result, logged: Pose, camera: Camera, site: Site, imagery: Raster
) -> _PosedFrame | None:
    """Use the corrected pose if the frame matched the map, and otherwise the `logged` pose."""
    pose, state = logged, result.camera
    has_fix = bool(result.fix and result.fix.source == "map")
    if has_fix and state and state.source == PoseSource.VISION and state.aim_point:
        position = site.frame.to_local(LatLon(state.lat, state.lon)) + state.map_offset_m
        pose = Pose(np.append(position, state.height_m - state.aim_point.height_m), state.attitude)
        camera = replace(camera, fx=camera.fx * state.focal_scale, fy=camera.fy * state.focal_scale)
    footprint = Footprint.from_camera(camera, pose.attitude)
    if footprint is None or pose.position[2] < _MIN_HEIGHT_M:
        return None
    ideal_step_m = footprint.size * pose.position[2] / VIEW_PX
    levels = [level for level in LEVELS_M_PER_PX if level >= imagery.grid.step_m]
    step_m = min(levels, key=lambda level: abs(np.log(level / ideal_step_m)))
    frame = _PosedFrame(result.frame, camera, pose, footprint, step_m, pose is not logged)
    return frame if imagery.covers(frame.centre) else None


def _collect_posed_frames(
    flight: Flight, site: Site, imagery: Raster, runtime: Runtime, progress: Progress
) -> list[_PosedFrame]:
    rows = [row for row in flight.rows if row[1].gps]
    rows = [rows[index] for index in _select_evenly(len(rows), _MAX_REPLAY_FRAME_COUNT)]
    frames: list[_PosedFrame] = []
    if not rows:
        return frames
    pipeline = Pipeline(site, flight.camera, runtime)
    results = replay_flight(replace(flight, rows=rows), pipeline, progress)
    for (_, result), (_, telemetry) in zip(results, rows, strict=True):
        if telemetry.gps is None or result.gps == GpsState.SUSPECT:
            continue
        position = np.append(site.frame.to_local(telemetry.gps), telemetry.height_m)
        logged = Pose(position, telemetry.attitude)
        frame = _create_posed_frame(result, logged, flight.camera, site, imagery)
        if frame and (not frames or np.hypot(*frame.centre - frames[-1].centre) > _MIN_SPACING_M):
            frames.append(frame)
    return [frames[index] for index in _select_evenly(len(frames), _MAX_VIEW_COUNT)]


def collect_flight_views(
    flight: Flight, site: Site, runtime: Runtime, encoder: Encoder, progress: Progress
) -> list[FlightView]:
    """Register up to 200 frames. Those without a fix share one search for the log's biases."""
    if (imagery := site.map) is None:
        raise PilotageError(f"{site.directory} has no map: build it with --map")
    frames = _collect_posed_frames(flight, site, imagery, runtime, progress)
    if len(frames) < MIN_VIEW_COUNT:
        raise PilotageError(
            f"{flight.directory} has {len(frames)} usable frames, and adaptation needs "
            f"{MIN_VIEW_COUNT}: with GPS, over the map, at least {_MIN_HEIGHT_M:g} m high and "
            f"{_MIN_SPACING_M:g} m apart"
        )

    def score_frame(
        frame: _PosedFrame, corrections: list[tuple[int, float]], radius_m: float
    ) -> PoseScores:
        pyramid = ImagePyramid(flight.read_frame(frame.name), frame.camera)
        poses = (frame.correct_pose(*correction) for correction in corrections)
        return score_poses([encoder], pyramid, poses, imagery, frame.grid, radius_m)

    if unmatched := [frame for frame in frames if not frame.has_fix]:
        # Summed over frames, the peak is distinct even if no frame matches alone.
        step_m = float(np.quantile([frame.step_m for frame in unmatched], 0.5, method="nearest"))
        selected = [unmatched[i] for i in _select_evenly(len(unmatched), _BIAS_FRAME_COUNT)]
        volumes = [
            score_frame(replace(f, step_m=step_m), _FLIGHT_CORRECTIONS, _FLIGHT_SEARCH_RADIUS_M)
            for f in progress(selected, "Bias search")
        ]
        total = replace(volumes[0], scores=np.sum([volume.scores for volume in volumes], axis=0))
        index, offset_m = total.find_peak()
        for position, frame in enumerate(frames):
            if not frame.has_fix:
                pose = frame.correct_pose(*_FLIGHT_CORRECTIONS[index])
                pose = Pose(pose.position + np.append(offset_m, 0), pose.attitude)
                frames[position] = replace(frame, pose=pose)

    views = []
    for frame in progress(frames, "Registration"):
        corrections = [(0, 1.0)] if frame.has_fix else _FRAME_CORRECTIONS
        scores = score_frame(frame, corrections, 0 if frame.has_fix else _FRAME_SEARCH_RADIUS_M)
        views.append(FlightView(scores.register_view(imagery), frame.grid))
    return views
