"""A video's start time in a log, its mount and its lens, from image motion."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.ground.flights.logs.flight_log import LEVEL_NORTH, FlightLog
from pilotage.ground.flights.motion.frame_pairs import (
    WIDTH_PX,
    FramePairs,
    choose_index_pairs,
    track_frame_pairs,
)
from pilotage.ground.flights.motion.motion_fit import (
    FreeParameters,
    MotionFit,
    Trajectory,
    fit_motion,
)
from pilotage.ground.flights.motion.offset_search import OffsetCandidate, search_offsets
from pilotage.ground.flights.motion.planar_motion import (
    PlanarMotions,
    compute_relative_rotations,
    estimate_planar_motions,
)
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.video import VideoReader
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.settings import Mount, MountKind
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.utils.progress import Progress

MIN_PAIR_COUNT = 12
MAX_START_SD_S = 0.25
_MAX_PAIR_COUNT, _SCREENING_PAIR_COUNT = 600, 80
_MAX_CANDIDATE_COUNT = 12
_MIN_CORRELATION = 0.5
_MIN_RELATIVE_SIGNIFICANCE = 0.6
_MIN_AGREEMENT = 0.3  # of the pairs in the fit
_TIE_RATIO, _FIXED_PENALTY = 0.95, 0.99
_SAME_START_S = 2.0
_COVERAGE_MARGIN_S = 0.5


class AlignmentError(Exception):
    """The message continues "cannot be aligned: "."""


@dataclass(frozen=True)
class Alignment:
    start_s: float  # into the log, at the video's first frame
    mount: Mount
    camera: Camera
    start_sd_s: float = 0.0

    def __str__(self) -> str:
        mount = self.mount
        attitude = Attitude(mount.roll_deg, mount.pitch_deg, mount.yaw_deg)
        angles = f"roll {mount.roll_deg:.1f}, yaw {mount.yaw_deg:.1f}"
        if mount.pitch_deg < -80:  # roll and yaw are then about one axis
            angles = f"yaw {attitude.heading_deg:.1f}"
        return (
            f"The video starts {self.start_s:.3f} s into the log (sd {self.start_sd_s:.3f} s); "
            f"mount {mount.kind}, pitch {mount.pitch_deg:.1f}, {angles}; "
            f"field of view {self.camera.hfov_deg:.1f} degrees"
        )


def convert_to_mount(kind: MountKind, optical_to_world: Array) -> Mount:
    """From the camera's attitude on a level carrier that faces north."""
    attitude = Attitude.from_optical_matrix(optical_to_world)
    angles = attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg
    roll_deg, pitch_deg, yaw_deg = (round(angle, 2) for angle in angles)
    return Mount(kind=kind, roll_deg=roll_deg, pitch_deg=pitch_deg, yaw_deg=yaw_deg)


def _estimate_initial_mount(
    motions: PlanarMotions, trajectory: Trajectory, times_s: Array
) -> Array:
    """The rotation that best maps the image's rotations, translations and normals to the log's."""
    first, second = (trajectory.attitudes.interpolate_matrices(t) for t in times_s.T)
    heights_m = np.fmax(trajectory.heights.interpolate(times_s[:, 0])[:, :1], 1)
    translations = np.einsum("pji,pj->pi", first, trajectory.get_displacements(times_s) / heights_m)
    parallax = np.linalg.norm(motions.translations, axis=1, keepdims=True)
    logged = [compute_relative_rotations(first, second), translations, -first[:, 2] * parallax]
    observed = [motions.rotations, motions.translations, motions.normals * parallax]
    vectors = np.array([np.vstack(logged), np.vstack(observed)])
    vectors = vectors[:, np.isfinite(vectors).all(axis=(0, 2))]
    # Without GPS, a level carrier's rotations and normals leave the yaw free: it is taken as 0.
    vectors = np.concatenate([vectors, np.full((2, 1, 1), 0.01) * [1, 0, 0]], axis=1)
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    directions, weights = vectors / np.maximum(lengths, 1e-9), lengths.min(axis=0)[:, 0]
    return np.asarray(Rotation.align_vectors(*directions, weights)[0].as_matrix())


class _Aligner:
    def __init__(
        self, pairs: FramePairs, flight_log: FlightLog, camera: Camera, overrides: ReplayOverrides
    ) -> None:
        self._pairs, self._camera, self._overrides = pairs, camera, overrides
        self._motions = estimate_planar_motions(pairs, camera)
        kinds: list[MountKind] = ["fixed", "stabilised"]
        if len(flight_log.gimbal):
            kinds.append("gimbal")
        body = Trajectory.from_gps(flight_log.body, flight_log.heights, flight_log.gps)
        self._trajectories = {
            kind: Trajectory(flight_log.get_carrier_track(kind), body.heights, body.positions)
            for kind in ([overrides.mount] if overrides.mount else kinds)
        }

    def list_candidates(self) -> list[tuple[MountKind, float]]:
        if self._overrides.video_start is not None:
            return [(kind, self._overrides.video_start) for kind in self._trajectories]
        candidates: list[tuple[MountKind, OffsetCandidate]] = [
            (kind, candidate)
            for kind, trajectory in self._trajectories.items()
            for candidate in search_offsets(
                self._pairs.times_s,
                self._motions.rotations,
                trajectory.attitudes,
                _MAX_CANDIDATE_COUNT,
            )
            if candidate.correlation > _MIN_CORRELATION
        ]
        if not candidates:
            raise AlignmentError("its turns match none in the log")
        threshold = _MIN_RELATIVE_SIGNIFICANCE * max(c.significance for _, c in candidates)
        return [(kind, c.start_s) for kind, c in candidates if c.significance >= threshold]

    def fit_candidate(
        self, kind: MountKind, start_s: float, max_pair_count: int
    ) -> tuple[MotionFit, int] | None:
        """The fit and its number of pairs; None if too few are logged in flight."""
        trajectory, times_s = self._trajectories[kind], self._pairs.times_s + start_s
        is_covered = trajectory.find_covered(times_s, _COVERAGE_MARGIN_S)
        stride = (len(self._pairs) - 1) // max_pair_count + 1
        indices = np.arange(0, len(self._pairs), stride)[is_covered[::stride]]
        if len(indices) < MIN_PAIR_COUNT:
            return None
        mount = _estimate_initial_mount(self._motions, trajectory, times_s)
        free = FreeParameters(
            offset=self._overrides.video_start is None,
            focal_length=self._overrides.camera is None,
            compass_bias=kind == "fixed",
        )
        initial = MotionFit(start_s, mount, self._camera)
        return fit_motion(self._pairs.select(indices), trajectory, initial, free), len(indices)


def align_video(
    video: VideoReader,
    flight_log: FlightLog,
    camera: Camera,
    overrides: ReplayOverrides,
    progress: Progress,
) -> list[Alignment]:
    """The best alignment, and any at other start times that fit as well."""
    pairs = track_frame_pairs(
        video.times_s,
        choose_index_pairs(video.times_s, _MAX_PAIR_COUNT),
        lambda index: video.read_frame(index, min(WIDTH_PX, video.size[0])),
        progress,
    )
    if len(pairs) < MIN_PAIR_COUNT:
        raise AlignmentError(
            f"{len(pairs)} pairs of its frames show the ground, and {MIN_PAIR_COUNT} are needed"
        )
    aligner = _Aligner(pairs, flight_log, camera, overrides)
    screened = [
        (kind, result[0])
        for kind, start_s in progress(aligner.list_candidates(), "Start times")
        if (result := aligner.fit_candidate(kind, start_s, _SCREENING_PAIR_COUNT))
    ]
    if not screened:
        raise AlignmentError("the log has too little flight during it")
    # Unless the airframe's tilt shows in the image, a fixed camera only ties with a level one.
    screened.sort(
        key=lambda item: -item[1].agreement * (_FIXED_PENALTY if item[0] == "fixed" else 1)
    )
    alignments: list[Alignment] = []
    for kind, coarse in screened:
        if coarse.agreement < _TIE_RATIO * screened[0][1].agreement:
            break
        if any(abs(coarse.offset_s - other.start_s) < _SAME_START_S for other in alignments):
            continue
        result = aligner.fit_candidate(kind, coarse.offset_s, _MAX_PAIR_COUNT)
        if result and (fit := result[0]).agreement >= _MIN_AGREEMENT * result[1]:
            mount = convert_to_mount(kind, LEVEL_NORTH @ fit.mount)
            alignments.append(Alignment(fit.offset_s, mount, fit.camera, fit.offset_sd_s))
    if not alignments:
        raise AlignmentError("its motion differs from the logged motion at every start time")
    if alignments[0].start_sd_s > MAX_START_SD_S:
        raise AlignmentError(
            f"it turns too little to place it better than {alignments[0].start_s:.1f} s "
            f"(sd {alignments[0].start_sd_s:.1f} s)"
        )
    return alignments
