"""The entries of a flight's history. The page, the exports and stored flights share them."""

from typing import Annotated

import msgspec

from pilotage.onboard.utils.text_enum import TextEnum

Latitude = Annotated[float, msgspec.Meta(ge=-90, le=90)]
Longitude = Annotated[float, msgspec.Meta(ge=-180, le=180)]
Box = tuple[float, float, float, float]
Seconds = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]


class PositionSource(TextEnum):
    MAP = "map"
    ODOMETRY = "odometry"
    GPS = "gps"
    SUSPECT_GPS = "suspect gps"

    @property
    def track_name(self) -> str:
        return "vision" if self in (PositionSource.MAP, PositionSource.ODOMETRY) else self.value


class Subject(TextEnum):
    GPS = "gps"  # its states are `GpsState`
    FIX = "fix"  # `Availability`
    LINK = "link"  # `Availability`
    DAEMON = "daemon"  # `Availability`
    AIDING = "aiding"  # `AidingState`


class Availability(TextEnum):
    AVAILABLE = "available"
    LOST = "lost"


class _Entry(msgspec.Struct, tag_field="kind", omit_defaults=True, frozen=True, gc=False):
    time_s: Seconds


class Position(_Entry, tag="position", frozen=True):
    source: PositionSource
    lat: Latitude
    lon: Longitude
    radius_m: float | None = None
    height_m: float | None = None  # above take-off
    amsl_m: float | None = None
    heading_deg: float | None = None
    starts_segment: bool = False  # the track has a gap before it


class StateChange(_Entry, tag="state", frozen=True):
    subject: Subject
    state: str
    reason: str | None = None


class Footprint(_Entry, tag="footprint", frozen=True):
    corners: list[tuple[Latitude, Longitude]]  # empty while no ground is in view


class BuildingObservation(_Entry, tag="building", frozen=True):
    """Logged when a building is first named, and whenever its score improves."""

    id: str
    name: str
    lat: Latitude
    lon: Longitude
    score: float
    radius_m: float | None = None
    box: Box | None = None  # in image widths


class MarkedPoint(_Entry, tag="mark", frozen=True):
    id: str
    name: str
    lat: Latitude
    lon: Longitude
    radius_m: float


class Message(_Entry, tag="message", frozen=True):
    text: str
    is_warning: bool = False


Entry = Position | StateChange | Footprint | BuildingObservation | MarkedPoint | Message
