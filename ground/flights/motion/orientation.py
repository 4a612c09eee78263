"""The pitch and yaw of a gimballed camera whose log has only positions and heights.

Image rotation gives their changes. The normal of the ground anchors the pitch, and the GPS
course, against the direction in which the ground moves, anchors the yaw.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from pilotage.ground.flights.captures import CaptureColumns
from pilotage.ground.flights.motion.frame_pairs import (
    WIDTH_PX,
    choose_index_pairs,
    track_frame_pairs,
)
from pilotage.ground.flights.motion.planar_motion import PlanarMotions, estimate_planar_motions
from pilotage.ground.flights.track import Track
from pilotage.ground.flights.video import VideoReader
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.pose import wrap_deg
from pilotage.onboard.utils.progress import Progress

_PITCH_WINDOW_S, _YAW_WINDOW_S = 20.0, 4.0
_DISTANT_WEIGHT, _DISTANT_WINDOW_FACTOR = 1e-3, 30
_MIN_TRAVEL_M = 20.0
_MIN_GIMBAL_RATE_RAD_S = 0.03


def _anchor_angles(integrated: Array, offsets: Array, window: float) -> Array:
    """`offsets` are complex: each anchor's difference from `integrated`, times its weight."""
    near, distant = (
        gaussian_filter1d(np.nan_to_num(offsets), sd, mode="constant")
        for sd in (window, _DISTANT_WINDOW_FACTOR * window)
    )
    return np.asarray(integrated + np.angle(near + _DISTANT_WEIGHT * distant))


def _integrate_steps(steps: Array) -> Array:
    """The angle at the start of each pair."""
    steps = np.nan_to_num(steps)
    return np.asarray(np.cumsum(steps) - steps)


def _estimate_pitch(motions: PlanarMotions, interval_s: float) -> Array:
    # Slow rotation is mostly the bias that an imperfect focal length leaves.
    steps = motions.rotations[:, 0]
    pitch = _integrate_steps(steps * (np.abs(steps) > _MIN_GIMBAL_RATE_RAD_S * interval_s))
    _, down, forward = motions.normals.T
    parallax = np.linalg.norm(motions.translations, axis=1)
    offsets = (down - 1j * forward) * np.exp(-1j * pitch) * parallax**2
    return _anchor_angles(pitch, offsets, _PITCH_WINDOW_S / interval_s)


def _estimate_yaw(
    motions: PlanarMotions, pitch: Array, displacements: Array, interval_s: float
) -> Array:
    """Directions are complex, with north real and east imaginary."""
    sine, cosine = np.sin(pitch), np.cos(pitch)
    steps = cosine * motions.rotations[:, 1] - sine * motions.rotations[:, 2]
    yaw = _integrate_steps(steps)
    right, down, forward = motions.translations.T
    observed = (sine * down + cosine * forward + 1j * right) * np.exp(1j * yaw)
    offsets = (displacements[:, 1] + 1j * displacements[:, 0]) * observed.conj()
    return _anchor_angles(yaw, offsets, _YAW_WINDOW_S / interval_s)


def estimate_orientation(
    video: VideoReader, camera: Camera, columns: CaptureColumns, progress: Progress
) -> CaptureColumns:
    """Those of `pitch_deg` and `yaw_deg` that `columns` lacks; none without 20 m of travel."""
    positions = np.column_stack([columns["lat"], columns["lon"]])
    has_gps = np.isfinite(positions[:, 0])
    if not has_gps.any():
        return {}
    positions[has_gps] = LocalFrame(LatLon(*positions[has_gps][0])).to_local(positions[has_gps])
    if np.hypot(*np.ptp(positions[has_gps], axis=0)) < _MIN_TRAVEL_M:
        return {}
    pairs = track_frame_pairs(
        video.times_s,
        choose_index_pairs(video.times_s, len(video.times_s)),
        lambda index: video.read_frame(index, min(WIDTH_PX, video.size[0])),
        progress,
    )
    if len(pairs) < 3:
        return {}
    motions = estimate_planar_motions(pairs, camera)
    first, second = np.searchsorted(video.times_s, pairs.times_s).T
    interval_s, angles = float(np.median(np.diff(pairs.times_s))), {}
    pitch = np.radians(columns["pitch_deg"][first])
    if np.isnan(columns["pitch_deg"]).all():
        pitch = angles["pitch_deg"] = _estimate_pitch(motions, interval_s)
    if np.isnan(columns["yaw_deg"]).all():
        displacements = positions[second] - positions[first]
        angles["yaw_deg"] = _estimate_yaw(motions, pitch, displacements, interval_s)
    return {
        name: Track(pairs.times_s[:, 0], wrap_deg(np.degrees(values))[:, None], 1.01 * interval_s)
        .interpolate(video.times_s, are_degrees=True)
        .ravel()
        for name, values in angles.items()
    }
