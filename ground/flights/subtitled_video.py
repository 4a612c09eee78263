"""A video with telemetry in its subtitles as a flight."""

from pathlib import Path

import numpy as np

from pilotage.ground.flights.captures import (
    CaptureColumns,
    CaptureRecord,
    apply_overrides,
    make_samples,
    read_oriented_camera,
    require_columns,
    resolve_camera,
    select_rows,
    tabulate_records,
)
from pilotage.ground.flights.motion.orientation import estimate_orientation
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.track import Track, smooth_positions
from pilotage.ground.flights.video import VideoReader
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.utils.progress import Progress

_CUE_DURATION_S = 1.0
_M_PER_DEGREE = 111_320
_MAX_UNSMOOTHED_STEP_M = 2.0
_SMOOTHING_SD_S = 1.5


def _measure_gps_step_m(columns: CaptureColumns) -> float:
    """The rounding of the logged positions, if it is coarse; else 0."""
    degrees = np.concatenate([columns["lat"], columns["lon"]])
    degrees = degrees[np.isfinite(degrees)]
    for decimals in (3, 4):
        if len(degrees) > 10 and np.allclose(degrees.round(decimals), degrees, 0, 1e-9):
            return _M_PER_DEGREE / 10.0**decimals
    return 0.0


def _interpolate_columns(columns: CaptureColumns, times_s: Array) -> CaptureColumns:
    """Each from the cues that hold it."""
    interpolated = {}
    for name, values in columns.items():
        is_valid = np.isfinite(values)
        track = Track.from_samples(
            columns["time_s"][is_valid], values[is_valid], hold_s=_CUE_DURATION_S
        )
        is_angle = name == "lon" or name.endswith("_deg")
        interpolated[name] = track.interpolate(times_s, is_angle)[:, 0]
    return interpolated | {"time_s": times_s}


def open_subtitled_flight(
    video: VideoReader,
    source: Path,
    records: list[CaptureRecord],
    overrides: ReplayOverrides,
    progress: Progress,
) -> Flight:
    columns, notes = tabulate_records(records), []
    apply_overrides(source, columns, overrides)
    require_columns(source, columns, ["height_m"])
    if (step_m := _measure_gps_step_m(columns)) > _MAX_UNSMOOTHED_STEP_M:
        positions = np.column_stack([columns["lat"], columns["lon"]])
        smoothed = smooth_positions(columns["time_s"], positions, _SMOOTHING_SD_S)
        columns["lat"], columns["lon"] = smoothed.T
        notes.append(
            f"The logged GPS is rounded to {step_m:.0f} m and has been smoothed: "
            f"errors under {step_m / 2:.0f} m against it are not significant"
        )
    columns = _interpolate_columns(columns, video.times_s + (overrides.video_start or 0))
    columns["time_s"] = video.times_s
    calibration = None
    if overrides.camera:
        calibration = read_oriented_camera(overrides.camera, video.size, video.quarter_turns)
    camera, magnifications = resolve_camera(source, columns, video.size, calibration)
    if missing := [name for name in ("pitch_deg", "yaw_deg") if np.isnan(columns[name]).all()]:
        if np.isfinite(columns["height_m"]).any():
            columns |= estimate_orientation(video, camera, columns, progress)
            require_columns(source, columns, missing)
        angles = " and ".join(name.removesuffix("_deg") for name in missing)
        notes.append(f"The camera's {angles} came from image motion against the logged GPS")
    indices = video.select_indices(overrides.fps)
    columns = {name: values[indices] for name, values in columns.items()}
    samples = make_samples(columns, camera, magnifications[indices])
    rows = select_rows(source, list(map(str, indices)), samples)
    return Flight(
        video.path, camera, rows, lambda name, _: video.read_frame(int(name)), notes=tuple(notes)
    )
