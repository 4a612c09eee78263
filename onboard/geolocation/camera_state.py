"""The part of a result that locates its pixels. docs/geolocation.md lists the keys."""

from dataclasses import dataclass
from typing import Any

from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.utils.text_enum import TextEnum


class PoseSource(TextEnum):
    VISION = "vision"
    GPS = "gps"  # with the logged attitude


@dataclass(frozen=True)
class GroundPoint:
    lat: float
    lon: float
    radius_m: float  # 95%
    height_m: float  # above take-off
    range_m: float  # from the camera


@dataclass(frozen=True)
class Mark:
    """A point that the operator selected in the video."""

    number: int  # from 1, since the daemon started
    time_s: float  # of the frame that was selected
    lat: float
    lon: float
    radius_m: float
    pixel: tuple[float, float] | None = None  # in this result's frame; None if out of view

    @property
    def name(self) -> str:
        return format_mark_name(self.number)


def format_mark_name(number: int) -> str:
    return f"Point {number}"


@dataclass(frozen=True)
class TerrainSample:
    """The estimated scene height on a square lattice, in rows from north to south."""

    west_m: float  # the lattice's outer corner, relative to the camera
    north_m: float
    step_m: float
    heights_m: tuple[float, ...]  # above take-off
    sd_m: tuple[float, ...]


@dataclass(frozen=True)
class CameraState:
    """The corrected pose and field of view of one frame, with their standard deviations."""

    lat: float
    lon: float
    height_m: float  # above take-off
    height_above_ground_m: float
    amsl_m: float | None
    roll_deg: float
    pitch_deg: float
    yaw_deg: float
    width: int  # of the calibration, whose pixels the result uses
    height: int
    hfov_deg: float
    vfov_deg: float
    focal_scale: float  # relative to the calibration
    source: PoseSource
    position_sd_m: float  # per axis
    yaw_sd_deg: float
    pitch_sd_deg: float
    map_offset_m: tuple[float, float]  # east, north: map position minus GNSS position
    terrain: TerrainSample
    aim_point: GroundPoint | None = None  # the terrain at the image centre
    footprint: tuple[tuple[float, float], ...] = ()  # latitude, longitude; clockwise

    @property
    def attitude(self) -> Attitude:
        return Attitude(self.roll_deg, self.pitch_deg, self.yaw_deg)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "CameraState":
        terrain = fields["terrain"]
        parsed: dict[str, Any] = {
            "source": PoseSource(fields["source"]),
            "map_offset_m": tuple(fields["map_offset_m"]),
            "terrain": TerrainSample(
                **terrain | {key: tuple(terrain[key]) for key in ("heights_m", "sd_m")}
            ),
            "aim_point": fields["aim_point"] and GroundPoint(**fields["aim_point"]),
            "footprint": tuple(map(tuple, fields["footprint"])),
        }
        return cls(**(fields | parsed))
