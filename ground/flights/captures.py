"""The telemetry that a camera drone stores with its photos or in its video's subtitles."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pilotage.ground.flights.overrides import DEFAULT_HFOV_DEG, ReplayOverrides
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import read_camera
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, wrap_deg
from pilotage.onboard.mavlink.gps import make_gps_position
from pilotage.onboard.observation import TelemetrySample

log = logging.getLogger(__name__)

_FULL_FRAME_DIAGONAL_MM = 43.27
_MAX_SILENT_OVERRIDE_DEG = 10.0
_LIMITS = {
    "height_m": (-2000, 10_000),
    "altitude_m": (-2000, 10_000),
    "roll_deg": (-360, 360),
    "pitch_deg": (-180, 180),
    "yaw_deg": (-720, 720),
    "body_yaw_deg": (-720, 720),
    "focal_35_mm": (5, 5000),
    "digital_zoom": (1, 200),
}


class CaptureRecord(NamedTuple):
    """The values for one photo or subtitle cue; NaN for those that it lacks."""

    time_s: float
    lat: float = math.nan
    lon: float = math.nan
    height_m: float = math.nan  # above take-off
    altitude_m: float = math.nan  # above a datum of the aircraft's choosing
    roll_deg: float = math.nan
    pitch_deg: float = math.nan
    yaw_deg: float = math.nan
    body_yaw_deg: float = math.nan
    focal_35_mm: float = math.nan
    digital_zoom: float = math.nan


CaptureColumns = dict[str, Array]
"""One array for each field of `CaptureRecord`."""


def tabulate_records(records: Sequence[CaptureRecord]) -> CaptureColumns:
    """Values that are out of range, or that stand for "not measured", become NaN."""
    columns = dict(zip(CaptureRecord._fields, np.array(records, float).T, strict=True))
    for name, (low, high) in _LIMITS.items():
        columns[name][~((low <= columns[name]) & (columns[name] <= high))] = np.nan
    lacks_gps = [make_gps_position(record.lat, record.lon) is None for record in records]
    columns["lat"][lacks_gps] = columns["lon"][lacks_gps] = np.nan
    roll, pitch, yaw = columns["roll_deg"], columns["pitch_deg"], columns["yaw_deg"]
    # Some DJI models write zeros for every gimbal angle, and others for its yaw alone.
    is_placeholder = (np.nan_to_num(roll) == 0) & (pitch == 0) & (yaw == 0)
    pitch[is_placeholder] = yaw[is_placeholder] = np.nan
    if not np.nan_to_num(yaw).any() and np.isfinite(columns["body_yaw_deg"]).any():
        yaw[:] = np.nan
    # Near the nadir, a gimbal may state one attitude with roll and yaw both half a turn off.
    is_flipped = (np.abs(wrap_deg(roll)) > 135) & (pitch < -80)
    roll[is_flipped], yaw[is_flipped] = (wrap_deg(a[is_flipped] + 180) for a in (roll, yaw))
    pitch[is_flipped] = -180 - pitch[is_flipped]
    columns["yaw_deg"] = np.where(np.isnan(yaw), columns["body_yaw_deg"], yaw)
    return columns


def apply_overrides(source: Path, columns: CaptureColumns, overrides: ReplayOverrides) -> None:
    """An option takes precedence over the logged value."""
    for option, value in (("pitch", overrides.pitch), ("yaw", overrides.yaw)):
        if value is not None:
            logged = columns[f"{option}_deg"]
            if (np.abs(wrap_deg(logged - value)) > _MAX_SILENT_OVERRIDE_DEG).any():
                log.warning("--%s %g replaces the angles logged in %s", option, value, source)
            logged[:] = value
    heights_m = columns["height_m"]
    if overrides.height is not None:
        heights_m[:] = overrides.height
    elif overrides.takeoff_altitude is not None:
        is_missing = np.isnan(heights_m)
        heights_m[is_missing] = columns["altitude_m"][is_missing] - overrides.takeoff_altitude


def require_columns(source: Path, columns: CaptureColumns, names: Sequence[str]) -> None:
    height_remedy = "--height if it never changes, else write a frames.csv"
    if np.isfinite(columns["altitude_m"]).any():
        height_remedy = "--takeoff-altitude, in the log's own terms"
    descriptions = {
        "height_m": f"the height above take-off ({height_remedy})",
        "pitch_deg": "the camera's pitch (--pitch)",
        "yaw_deg": "its heading (--yaw if it never changes, else write a frames.csv)",
    }
    if missing := [descriptions[name] for name in names if np.isnan(columns[name]).all()]:
        raise PilotageError(f"{source} lacks {' and '.join(missing)}")


def _make_camera(width: int, height: int, focal_35_mm: float) -> Camera:
    long_side, short_side = max(width, height), min(width, height)
    # A 16:9 image is cropped from a 4:3 sensor at its full width.
    aspect = 3 / 2 if abs(long_side / short_side - 3 / 2) < 0.02 else 4 / 3
    focal_px = focal_35_mm / _FULL_FRAME_DIAGONAL_MM * math.hypot(long_side, long_side / aspect)
    return Camera(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)


def read_oriented_camera(path: Path, size: tuple[int, int], quarter_turns: int) -> Camera:
    """A calibration made on the stored pixels is rotated as the frames are for display."""
    camera = read_camera(path)
    is_for_stored = quarter_turns % 2 and (camera.height, camera.width) == size
    return camera.rotate_quarter_turns(quarter_turns) if is_for_stored else camera


def make_default_camera(source: Path, size: tuple[int, int]) -> Camera:
    log.warning(
        "%s gives no focal length: a field of view of %g degrees is assumed; "
        "name a calibration with --camera if the lens differs by over 30%%",
        source,
        DEFAULT_HFOV_DEG,
    )
    return make_nominal_camera(size)


def make_nominal_camera(size: tuple[int, int]) -> Camera:
    """`DEFAULT_HFOV_DEG` across the longer side."""
    camera = Camera.from_hfov(max(size), min(size), DEFAULT_HFOV_DEG)
    return camera.rotate_quarter_turns(int(size[0] < size[1]))


def resolve_camera(
    source: Path, columns: CaptureColumns, size: tuple[int, int], calibration: Camera | None
) -> tuple[Camera, Array]:
    """The camera at the flight's widest zoom, and each record's magnification relative to it."""
    focal_mm, zoom = columns["focal_35_mm"], np.nan_to_num(columns["digital_zoom"], nan=1.0)
    has_focal = np.isfinite(focal_mm).any()
    if has_focal:
        zoom = zoom * np.nan_to_num(focal_mm, nan=np.nanmedian(focal_mm))
    if calibration:
        camera = calibration
    elif has_focal:
        camera = _make_camera(*size, float(zoom.min()))
    else:
        camera = _magnify_camera(make_default_camera(source, size), float(zoom.min()))
    return camera, zoom / zoom.min()


def _magnify_camera(camera: Camera, magnification: float) -> Camera:
    return replace(camera, fx=camera.fx * magnification, fy=camera.fy * magnification)


def make_samples(
    columns: CaptureColumns, camera: Camera, magnifications: Array
) -> list[TelemetrySample | None]:
    """None for a record without a height, a pitch or a yaw."""
    hfovs_deg = {m: _magnify_camera(camera, m).hfov_deg for m in set(magnifications.tolist())}
    records = zip(*(columns[name].tolist() for name in CaptureRecord._fields), strict=True)
    return [
        TelemetrySample(
            record.time_s,
            record.height_m,
            Attitude(float(np.nan_to_num(record.roll_deg)), record.pitch_deg, record.yaw_deg),
            make_gps_position(record.lat, record.lon),
            hfov_deg=hfovs_deg[magnification] if len(hfovs_deg) > 1 else None,
        )
        if math.isfinite(record.height_m + record.pitch_deg + record.yaw_deg)
        else None
        for record, magnification in zip(
            map(CaptureRecord._make, records), magnifications.tolist(), strict=True
        )
    ]


def select_rows(
    source: Path, names: Sequence[str], samples: Sequence[TelemetrySample | None]
) -> list[tuple[str, TelemetrySample]]:
    """The frames that have telemetry."""
    rows = [(name, sample) for name, sample in zip(names, samples, strict=True) if sample]
    if not rows:
        raise PilotageError(f"{source} has no telemetry for any of the {len(names)} frames")
    if len(rows) < len(names):
        log.warning("%d frames have no telemetry and are left out", len(names) - len(rows))
    return rows
