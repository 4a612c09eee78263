"""What the user supplies where a flight's own files lack it."""

from dataclasses import dataclass
from pathlib import Path

from pilotage.onboard.formats.settings import MountKind

DEFAULT_HFOV_DEG = 75.0


@dataclass(frozen=True)
class ReplayOverrides:
    """The flight options of `pilotage replay`, under the same names."""

    telemetry: Path | None = None
    camera: Path | None = None
    pitch: float | None = None
    yaw: float | None = None
    takeoff_altitude: float | None = None
    mount: MountKind | None = None
    video_start: float | None = None
    fps: float | None = None
    height: float | None = None
    system_id: int | None = None
    gimbal_id: int | None = None
