"""The core's input for each frame."""

from dataclasses import dataclass

from pilotage.onboard.arrays import Image
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude


@dataclass(frozen=True)
class TelemetrySample:
    """What the aircraft reported for the instant of capture."""

    time_s: float  # on any monotonic clock
    height_m: float  # above take-off
    attitude: Attitude  # the camera's
    gps: LatLon | None  # the receiver's own fix, never the autopilot's estimate
    takeoff_amsl_m: float | None = None
    velocity_m_s: tuple[float, float] | None = None  # east, north, while the autopilot has one
    hfov_deg: float | None = None  # as a zoom camera reports it

    @property
    def amsl_m(self) -> float:
        return self.height_m + (self.takeoff_amsl_m or 0)


@dataclass(frozen=True)
class Observation:
    name: str
    frame: Image | None  # None while the camera stalls; GPS is still monitored
    sensors: TelemetrySample
