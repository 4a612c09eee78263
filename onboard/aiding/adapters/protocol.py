"""What aiding needs to know about one kind of autopilot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.link import Address
from pilotage.onboard.mavlink.vehicle_state import EkfEstimate

Version = tuple[int, int]


@dataclass(frozen=True)
class ParameterRule:
    advised: float
    minimum: float
    maximum: float
    alternative: float | None = None  # also acceptable, although outside the range
    is_bitmask: bool = False  # every bit of `advised` must be set; other bits are free

    @classmethod
    def require_value(cls, value: float) -> "ParameterRule":
        return cls(value, value, value)

    @classmethod
    def require_bits(cls, mask: int) -> "ParameterRule":
        return cls(mask, mask, mask, is_bitmask=True)

    def find_correction(self, value: float) -> float | None:
        """The value to set, or None if `value` is acceptable."""
        if self.is_bitmask:
            corrected = int(value) | int(self.advised)
            return None if corrected == value else corrected
        is_acceptable = self.minimum <= value <= self.maximum or value == self.alternative
        return None if is_acceptable else self.advised


@dataclass
class AutopilotConfiguration:
    """What the autopilot has reported since it booted."""

    version: Version | None = None
    parameters: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class FeedSample:
    """The position to send, valid at `time_s`, which is the time of sending."""

    time_s: float
    position: LatLon
    velocity_m_s: Array  # east, north
    sd_m: float  # along each axis
    origin: LatLon
    height_above_origin_m: float
    reset_count: int  # a change makes the EKF adopt the position at once
    is_in_use: bool  # whether the vehicle is armed and this feed is its source
    ekf_estimate: EkfEstimate | None


class AutopilotAdapter(Protocol):
    """An instance serves one boot of one autopilot, and may keep state."""

    name: str
    parameter_file: str
    """In launch/."""
    minimum_version: Version
    feed_interval_s: float
    has_source_sets: bool
    """If not, the EKF fuses whatever arrives: the feed is the switch, and GPS is never dropped."""
    can_launch_without_gps: bool
    optional_parameters: tuple[str, ...]
    """Read if they exist, in addition to those with a rule."""

    @staticmethod
    def supports(heartbeat: Any) -> bool: ...

    def get_parameter_rules(
        self, configuration: AutopilotConfiguration
    ) -> Mapping[str, ParameterRule]:
        """Aiding is refused while any of these is violated."""

    def list_arming_faults(self, parameters: Mapping[str, float], without_gps: bool) -> list[str]:
        """The changes without which the vehicle will refuse to arm."""

    def list_advisories(self, parameters: Mapping[str, float], without_gps: bool) -> list[str]:
        """The changes that would improve a flight on vision."""

    def decode_parameter(self, message: Any) -> float:
        """The value in a PARAM_VALUE."""

    def receive(self, message: Any, parameters: Mapping[str, float]) -> EkfSource | None:
        """Take any message of the autopilot; return the source if it shows a pilot's choice."""

    def make_source_command(self, autopilot: Address, source: EkfSource) -> Any | None:
        """A COMMAND_LONG; None without `has_source_sets`."""

    def make_feed_messages(
        self, sample: FeedSample, configuration: AutopilotConfiguration
    ) -> list[Any]: ...
