"""Mounting angles and camera delay from a recorded flight with GPS."""

from dataclasses import dataclass

import cv2
import numpy as np

from pilotage.ground.flights.logs.flight_log import make_attitude_track
from pilotage.ground.flights.motion.alignment import convert_to_mount
from pilotage.ground.flights.motion.frame_pairs import (
    WIDTH_PX,
    choose_index_pairs,
    track_frame_pairs,
)
from pilotage.ground.flights.motion.motion_fit import (
    FreeParameters,
    MotionFit,
    Trajectory,
    fit_motion,
)
from pilotage.ground.flights.track import Track
from pilotage.onboard.arrays import Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import Flight, FlightMetadata
from pilotage.onboard.formats.settings import Mount
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.utils.progress import Progress

MIN_PAIR_COUNT, MAX_PAIR_COUNT = 40, 400
MAX_ANGLE_SD_DEG, MAX_DELAY_SD_S = 0.5, 0.015
_COVERAGE_MARGIN_S = 0.5


@dataclass(frozen=True)
class MountFit:
    mount: Mount
    delay_s: float
    angle_sd_deg: float
    delay_sd_s: float

    @property
    def is_accurate(self) -> bool:
        return self.angle_sd_deg < MAX_ANGLE_SD_DEG and self.delay_sd_s < MAX_DELAY_SD_S


def _build_trajectory(flight: Flight) -> Trajectory:
    samples = [sample for _, sample in flight.rows]
    times_s = np.array([sample.time_s for sample in samples])
    angles = [(s.attitude.roll_deg, s.attitude.pitch_deg, s.attitude.yaw_deg) for s in samples]
    return Trajectory.from_gps(
        make_attitude_track(times_s, np.array(angles)),
        Track.from_samples(times_s, np.array([sample.height_m for sample in samples])),
        Track.from_samples(times_s, np.array([s.gps or (np.nan, np.nan) for s in samples])),
    )


def calibrate_mount(flight: Flight, metadata: FlightMetadata, progress: Progress) -> MountFit:
    def read_grey_frame(index: int) -> Image | None:
        if (frame := flight.read_observation(index).frame) is None:
            return None
        width = min(WIDTH_PX, frame.shape[1])
        height = round(width * len(frame) / frame.shape[1])
        return downscale_image(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), width, height)

    trajectory = _build_trajectory(flight)
    times_s = np.array([sample.time_s for _, sample in flight.rows])
    indices = np.reshape(choose_index_pairs(times_s, len(times_s)), (-1, 2)).astype(int)
    is_usable = trajectory.find_covered(times_s[indices], _COVERAGE_MARGIN_S)
    is_usable &= np.isfinite(trajectory.get_displacements(times_s[indices])).all(axis=1)
    index_pairs = indices[is_usable][:: is_usable.sum() // MAX_PAIR_COUNT + 1].tolist()
    pairs = track_frame_pairs(times_s, index_pairs, read_grey_frame, progress)
    if len(pairs) < MIN_PAIR_COUNT:
        raise PilotageError(
            f"{flight.directory} has {len(pairs)} usable pairs of frames, and {MIN_PAIR_COUNT} are "
            "needed: record two minutes above 15 m, with GPS, at 5 frames a second"
        )
    stated = metadata.mount
    free = FreeParameters(focal_length=False, compass_bias=stated.kind == "fixed")
    fit = fit_motion(pairs, trajectory, MotionFit(0.0, np.eye(3), flight.camera), free)
    stated_matrix = Attitude(stated.roll_deg, stated.pitch_deg, stated.yaw_deg).optical_to_world
    return MountFit(
        convert_to_mount(stated.kind, stated_matrix @ fit.mount),
        max(metadata.delay_s - fit.offset_s, 0),
        fit.mount_sd_deg,
        fit.offset_sd_s,
    )
