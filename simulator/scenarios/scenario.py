"""The description of one simulated flight. It imports nothing heavy, as `--help` reads it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import MountKind
from pilotage.simulator.scene.ground import Ground

VehicleKind = Literal["copter", "plane"]
ScenarioName = Literal[
    "loss",
    "jam",
    "jump",
    "recovery",
    "restart",
    "blind",
    "blind-stretch",
    "spoof",
    "no-gps",
    "zoom",
    "freeze",
    "low",
    "healthy",
]
SCENARIO_NAMES: tuple[ScenarioName, ...] = get_args(ScenarioName)
HEALTHY_GPS_SCENARIOS = ("zoom", "freeze", "low", "healthy")


@dataclass(frozen=True)
class FaultRange:
    default: float
    low: float
    high: float


INSTALLATION_FAULTS = {
    "fov": FaultRange(1.2, 0.5, 1.5),  # the calibration's field of view over the true one
    "pitch": FaultRange(10, -25, 25),  # degrees of unknown mount error
    "roll": FaultRange(10, -25, 25),
    "yaw": FaultRange(45, -180, 180),
    "delay": FaultRange(0.2, 0, 2),  # seconds beyond `camera.delay_s`
    "map-offset": FaultRange(30, 0, 200),  # metres
}
"""Present from power-on."""
IN_FLIGHT_FAULTS = {
    "zoom": FaultRange(1.5, 0.5, 4),  # the factor on the focal length
    "blur": FaultRange(4, 0.5, 30),  # the deviation in pixels
    # The value of each of these is its duration in seconds.
    **dict.fromkeys(("freeze", "dark", "cloud", "invert"), FaultRange(math.inf, 0, math.inf)),
}
CAMERA_FAULTS = INSTALLATION_FAULTS | IN_FLIGHT_FAULTS


@dataclass(frozen=True)
class CameraFault:
    kind: str
    value: float

    @classmethod
    def parse(cls, text: str) -> "CameraFault":
        """Parse `KIND` or `KIND=VALUE`."""
        kind, _, value_text = text.partition("=")
        if (limits := CAMERA_FAULTS.get(kind)) is None:
            raise PilotageError(f"--camera-fault {kind!r} is none of {', '.join(CAMERA_FAULTS)}")
        try:
            value = float(value_text) if value_text else limits.default
        except ValueError:
            value = math.nan
        if not limits.low <= value <= limits.high:
            raise PilotageError(
                f"--camera-fault {kind} takes {limits.low:g} to {limits.high:g}, not {value_text!r}"
            )
        return cls(kind, value)


@dataclass(frozen=True)
class VehicleProfile:
    length_m: float
    fault_after_m: float
    height_m: float
    speed_m_s: float
    speed_range_m_s: tuple[float, float]
    min_length_m: float


VEHICLE_PROFILES: dict[VehicleKind, VehicleProfile] = {
    "copter": VehicleProfile(2000, 300, 80, 10, (2, 20), 200),
    "plane": VehicleProfile(3500, 1000, 150, 25, (15, 35), 1500),
}


@dataclass(frozen=True)
class Scenario:
    """Each field is an option of `pilotage sim`; docs/simulator.md explains them."""

    name: ScenarioName
    vehicle: VehicleKind
    seed: int
    ground: Ground
    length_m: float
    fault_after_m: float | None  # by default the profile's, or half of a shorter route
    height_m: float
    low_height_m: float
    speed_m_s: float
    wind_m_s: float
    hover_s: float
    spoof_speed_m_s: float
    launch_error_m: float
    mount_kind: MountKind
    pitch_deg: float
    frame_rate_hz: float
    camera_fault: CameraFault | None
    is_aided: bool
    lands: bool
    has_buildings: bool
    has_outputs: bool
    is_real_time: bool
    mavlink_port: int
    video_port: int
    site_directory: Path | None
    plan_path: Path | None
    camera_path: Path | None

    def __post_init__(self) -> None:
        profile = VEHICLE_PROFILES[self.vehicle]
        low_m_s, high_m_s = profile.speed_range_m_s
        if not low_m_s <= self.speed_m_s <= high_m_s:
            raise PilotageError(f"--speed must be {low_m_s:g} to {high_m_s:g} for a {self.vehicle}")
        if self.length_m < profile.min_length_m:
            raise PilotageError(
                f"--length must be at least {profile.min_length_m:g} for a {self.vehicle}"
            )
        if self.site_directory and self.get_installation_fault("map-offset") is not None:
            raise PilotageError("--camera-fault map-offset applies to a generated town, not --site")

    @property
    def boots_without_gps(self) -> bool:
        """ArduPlane's take-off needs GPS, so a plane loses it in the climb instead."""
        return self.name == "no-gps" and self.vehicle == "copter"

    def get_fault_distance_m(self, route_length_m: float) -> float:
        if self.fault_after_m is None:
            return min(VEHICLE_PROFILES[self.vehicle].fault_after_m, route_length_m / 2)
        return self.fault_after_m

    def get_installation_fault(self, kind: str) -> float | None:
        fault = self.camera_fault
        return fault.value if fault and fault.kind == kind else None
