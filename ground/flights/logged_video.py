"""A video with an autopilot's log as a flight."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pilotage.ground.flights.captures import (
    make_default_camera,
    make_nominal_camera,
    read_oriented_camera,
    select_rows,
)
from pilotage.ground.flights.logs.flight_log import FlightLog
from pilotage.ground.flights.motion.alignment import Alignment, AlignmentError, align_video
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.video import VideoReader
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.settings import Mount
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.utils.progress import Progress

MapScorer = Callable[[Flight], float]
"""The share of a flight's frames whose map fix agrees with their GPS position."""

_SAME_ROUTE_M = 15.0
_MAP_CHECK_FRAME_COUNT = 24
_MIN_MAP_SCORE = 0.2


def _get_stated_mount(overrides: ReplayOverrides) -> Mount | None:
    if overrides.pitch is not None:
        return Mount(kind=overrides.mount or "fixed", pitch_deg=overrides.pitch)
    if overrides.mount in ("gimbal", "servo_gimbal"):
        return Mount(kind=overrides.mount, pitch_deg=0)
    return None


def _build_flight(
    video: VideoReader, flight_log: FlightLog, alignment: Alignment, indices: list[int]
) -> Flight:
    samples = flight_log.sample(alignment.mount, alignment.start_s, video.times_s[indices])
    if not any(samples):
        raise PilotageError(
            f"{flight_log.path} lasts {flight_log.duration_s:.0f} s, and has no telemetry "
            f"during a video that starts at {alignment.start_s:g} s: check --video-start"
        )
    utc_s = flight_log.start_time_utc_s
    return Flight(
        video.path,
        alignment.camera,
        select_rows(flight_log.path, list(map(str, indices)), samples),
        lambda name, _: video.read_frame(int(name)),
        None if utc_s is None else utc_s + alignment.start_s,
    )


def _is_same_route(
    video: VideoReader, flight_log: FlightLog, first: Alignment, second: Alignment
) -> bool:
    """As on two laps of one circuit, where either start gives the same positions."""
    times_s = np.linspace(0, video.times_s[-1], 50)
    routes = np.array(
        [flight_log.gps.interpolate(times_s + a.start_s, True) for a in (first, second)]
    )
    routes = routes[:, np.isfinite(routes).all(axis=(0, 2))]
    if not routes.size:
        return False
    frame = LocalFrame(LatLon(*routes[0, 0].tolist()))
    offsets_m = frame.to_local(routes[0]) - frame.to_local(routes[1])
    return bool(np.linalg.norm(offsets_m, axis=1).max() < _SAME_ROUTE_M)


def _select_alignment(
    video: VideoReader,
    flight_log: FlightLog,
    alignments: list[Alignment],
    score_on_map: MapScorer | None,
) -> Alignment:
    """Of starts that image motion cannot tell apart, as on a survey's rows, the map selects one."""
    distinct: list[Alignment] = []
    for alignment in alignments:
        if not any(_is_same_route(video, flight_log, alignment, other) for other in distinct):
            distinct.append(alignment)
    if len(distinct) == 1:
        return distinct[0]
    if score_on_map:
        indices = video.select_indices(min(_MAP_CHECK_FRAME_COUNT / video.times_s[-1], 1))
        scores = [score_on_map(_build_flight(video, flight_log, a, indices)) for a in distinct]
        second_score, best_score = sorted(scores)[-2:]
        if best_score >= max(_MIN_MAP_SCORE, 2 * second_score):
            return distinct[scores.index(best_score)]
    starts = ", ".join(f"{start_s:.2f}" for start_s in sorted(a.start_s for a in distinct))
    raise AlignmentError(f"its motion fits equally at {starts} s")


def open_logged_flight(
    video: VideoReader,
    flight_log: FlightLog,
    overrides: ReplayOverrides,
    score_on_map: MapScorer | None,
    progress: Progress,
) -> Flight:
    """What `overrides` leaves out of the start time, the mount and the lens is estimated."""
    if overrides.yaw is not None or overrides.height is not None:
        raise PilotageError(f"{flight_log.path} has its own heading and height: omit the option")
    mount, start_s, calibration = _get_stated_mount(overrides), overrides.video_start, None
    if overrides.camera:
        calibration = read_oriented_camera(overrides.camera, video.size, video.quarter_turns)
    indices = video.select_indices(overrides.fps)
    if mount and start_s is not None and calibration:
        return _build_flight(video, flight_log, Alignment(start_s, mount, calibration), indices)
    camera = calibration or make_nominal_camera(video.size)
    try:
        alignments = align_video(video, flight_log, camera, overrides, progress)
        alignment = _select_alignment(video, flight_log, alignments, score_on_map)
    except AlignmentError as error:
        if mount and start_s is not None:
            alignment = Alignment(start_s, mount, make_default_camera(flight_log.path, video.size))
            return _build_flight(video, flight_log, alignment, indices)
        remedies = {
            "--video-start, the seconds into the log at its first frame": start_s is None,
            "--pitch with --mount": mount is None,
        }
        remedy = ", and ".join(text for text, is_missing in remedies.items() if is_missing)
        raise PilotageError(
            f"{video.path} cannot be aligned with {flight_log.path}: {error}; give {remedy}"
        ) from None
    if mount:
        alignment = replace(
            alignment, mount=mount.model_copy(update={"kind": alignment.mount.kind})
        )
    flight = _build_flight(video, flight_log, alignment, indices)
    return replace(flight, notes=(str(alignment),))
