"""The core's output for each frame, and its form in a results file."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from pilotage.onboard.geolocation.camera_state import CameraState, Mark
from pilotage.onboard.utils.text_enum import TextEnum

RADIUS_IN_SD = 2.448


class GpsState(TextEnum):
    """MAVLink status records encode the index of the member: append, never reorder."""

    GOOD = "good"
    ABSENT = "absent"
    SUSPECT = "suspect"


class NoFixReason(TextEnum):
    """Why a frame has no map fix. The values are shown to the operator."""

    NO_MAP = "the site has no map"
    NO_IMAGE = "no picture from the camera"
    NO_GROUND = "the camera sees too little ground"
    NO_DETAIL = "the picture shows no detail"
    FROZEN_IMAGE = "the picture does not move"
    TOO_LOW = "too low to match the map"
    OFF_MAP = "off the map"
    NO_MATCH = "the view does not match the map"
    CONFIRMING = "confirming a new match"
    UNCERTAIN = "the match is too uncertain"


@dataclass(frozen=True)
class Fix:
    lat: float
    lon: float
    radius_m: float  # holds the truth 95% of the time
    source: Literal["map", "odometry"]
    east_m_s: float
    north_m_s: float
    coasted_s: float = 0.0  # since vision last measured anything

    @property
    def variance_m2(self) -> float:
        """Along each axis."""
        return (self.radius_m / RADIUS_IN_SD) ** 2


@dataclass(frozen=True)
class Tag:
    id: str
    name: str
    lat: float
    lon: float
    box: tuple[float, ...]
    score: float
    range_m: float
    bearing_deg: float
    scores: dict[str, float]
    radius_m: float | None = None  # 95%, of a point geolocated at the building in this frame


@dataclass(frozen=True)
class UnnamedBox:
    """A detected building whose name is unknown or too uncertain."""

    box: tuple[float, ...]
    score: float  # the detector's confidence, 0-1


@dataclass(frozen=True)
class Result:
    frame: str
    time_s: float
    gps: GpsState
    fix: Fix | None = None
    reason: NoFixReason | None = None
    tags: list[Tag] = field(default_factory=list)
    advisories: tuple[str, ...] = ()  # what self-calibration has found to differ from the settings
    camera: CameraState | None = None
    marks: list[Mark] = field(default_factory=list)  # set by the daemon
    unnamed: list[UnnamedBox] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False, allow_nan=False)

    @classmethod
    def from_json(cls, line: str) -> "Result":
        fields = json.loads(line)
        fix = fields["fix"] and Fix(**fields["fix"])
        tags = [Tag(**{**tag, "box": tuple(tag["box"])}) for tag in fields["tags"]]
        parsed = {
            "gps": GpsState(fields["gps"]),
            "fix": fix,
            "reason": fields["reason"] and NoFixReason(fields["reason"]),
            "tags": tags,
            "camera": fields.get("camera") and CameraState.from_dict(fields["camera"]),
            "marks": [
                Mark(**mark | {"pixel": mark["pixel"] and tuple(mark["pixel"])})
                for mark in fields.get("marks", ())
            ],
            "unnamed": [UnnamedBox(tuple(x["box"]), x["score"]) for x in fields.get("unnamed", ())],
            "advisories": tuple(fields.get("advisories", ())),
        }
        return cls(**(fields | parsed))
