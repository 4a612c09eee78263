"""What replay needs of an autopilot's log, in any format."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.ground.flights.track import RotationTrack, Track
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import Mount, MountKind
from pilotage.onboard.geometry.pose import Attitude, wrap_deg
from pilotage.onboard.mavlink.gps import make_gps_position
from pilotage.onboard.observation import TelemetrySample

MAX_LOG_GB = 8
MAX_DURATION_H = 24
GPS_HOLD_S = 0.5
_MAX_GPS_LATENCY_S = 0.4
_MIN_SPEED_DEG_S = 3e-5  # about 3 m/s
_ATTITUDE_INTERVAL_US, _POSITION_INTERVAL_US = 20_000, 100_000
_BLOCK_SIZE = 1 << 16  # bounds the temporary arrays of a long log
LEVEL_NORTH = Attitude(0, 0, 0).optical_to_world
"""Optical axes to east, north, up. In optical axes, yaw, pitch and roll are about y, x and z."""


def decimate_records(times_us: Array, is_attitude: bool) -> Array:
    """A mask that keeps attitudes at up to 50 Hz, and other records at up to 10 Hz."""
    interval_us = _ATTITUDE_INTERVAL_US if is_attitude else _POSITION_INTERVAL_US
    return np.asarray(np.diff(times_us // interval_us, prepend=-1) != 0)


def make_attitude_track(times_s: Array, roll_pitch_yaw_deg: Array) -> RotationTrack:
    """A track of `Attitude.optical_to_world`."""
    is_valid = ((roll_pitch_yaw_deg > -1000) & (roll_pitch_yaw_deg < 1000)).all(axis=1)
    indices = np.flatnonzero(is_valid)
    quaternions = np.empty((len(indices), 4))
    for start in range(0, len(indices), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        angles_deg = roll_pitch_yaw_deg[indices[block], ::-1]
        rotations = Rotation.from_euler("YXZ", angles_deg, degrees=True)
        quaternions[block] = (Rotation.from_matrix(LEVEL_NORTH) * rotations).as_quat()
    return RotationTrack.from_quaternions(times_s[indices], quaternions)


def make_gps_track(times_s: Array, lats: Array, lons: Array, fix_types: Array) -> Track:
    is_valid = [
        make_gps_position(*report) is not None for report in zip(lats, lons, fix_types, strict=True)
    ]
    positions = np.where(np.array(is_valid, bool)[:, None], np.column_stack([lats, lons]), np.nan)
    return Track.from_samples(times_s, positions, hold_s=GPS_HOLD_S)


def remove_gps_latency(gps: Track, estimates: Track) -> Track:
    """A fix is logged on arrival; the autopilot's position `estimates` show how old it then is."""
    step_s = 0.2
    stride = len(gps) // _BLOCK_SIZE + 1
    current, previous = (
        estimates.interpolate(gps.times_s[::stride] - delay_s, True) for delay_s in (0, step_s)
    )
    steps, lags = wrap_deg(current - previous), wrap_deg(current - gps.values[::stride])
    squared_lengths = (steps**2).sum(axis=1)
    is_moving = (squared_lengths > (_MIN_SPEED_DEG_S * step_s) ** 2) & np.isfinite(lags[:, 0])
    if not is_moving.any():
        return gps
    latency_s = step_s * np.median(
        (lags * steps).sum(axis=1)[is_moving] / squared_lengths[is_moving]
    )
    return replace(gps, times_s=gps.times_s - np.clip(latency_s, 0, _MAX_GPS_LATENCY_S))


@dataclass(frozen=True)
class FlightLog:
    """Times are seconds into the log."""

    path: Path
    body: RotationTrack
    gimbal: RotationTrack  # relative to the earth; empty if none is logged
    heights: Track  # metres above take-off, and the take-off point's above sea level
    gps: Track  # latitude, longitude
    velocities: Track  # east, north
    start_time_utc_s: float | None = None

    def __post_init__(self) -> None:
        for name, track in (("attitude", self.body), ("height", self.heights)):
            if len(track) < 2:
                raise PilotageError(f"{self.path} holds no {name} records")
        if self.duration_s > 3600 * MAX_DURATION_H:
            raise PilotageError(f"{self.path} is over the limit of {MAX_DURATION_H} hours")

    @property
    def duration_s(self) -> float:
        return float(self.body.times_s[-1])

    def get_carrier_track(self, kind: MountKind) -> RotationTrack:
        """The attitude of the part to which the camera is fixed."""
        if kind == "fixed":
            return self.body
        if kind == "stabilised":
            east, north, _ = Rotation.from_quat(self.body.values).apply([0, 0, 1]).T
            yaw_deg = np.degrees(np.arctan2(east, north))
            return make_attitude_track(self.body.times_s, np.outer(yaw_deg, [0, 0, 1]))
        if not len(self.gimbal):
            raise PilotageError(
                f"{self.path} holds no gimbal attitude: "
                "leave out --mount, or give --mount stabilised with --pitch"
            )
        return self.gimbal

    def sample(self, mount: Mount, start_s: float, times_s: Array) -> list[TelemetrySample | None]:
        """Telemetry `times_s` after `start_s`; None where the log lacks an attitude or a height."""
        log_times_s = times_s + start_s
        mount_attitude = Attitude(mount.roll_deg, mount.pitch_deg, mount.yaw_deg)
        carriers = self.get_carrier_track(mount.kind).interpolate_matrices(log_times_s)
        return [
            TelemetrySample(
                time_s,
                height_m,
                Attitude.from_optical_matrix(carrier).compose(mount_attitude),
                make_gps_position(*position),
                takeoff_amsl_m if np.isfinite(takeoff_amsl_m) else None,
                velocity_m_s=(east_m_s, north_m_s) if np.isfinite(east_m_s + north_m_s) else None,
            )
            if np.isfinite(carrier[0, 0] + height_m)
            else None
            for time_s, carrier, (height_m, takeoff_amsl_m), position, (east_m_s, north_m_s) in zip(
                times_s.tolist(),
                carriers,
                self.heights.interpolate(log_times_s).tolist(),
                self.gps.interpolate(log_times_s, are_degrees=True).tolist(),
                self.velocities.interpolate(log_times_s).tolist(),
                strict=True,
            )
        ]
