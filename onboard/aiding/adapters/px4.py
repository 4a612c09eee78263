"""PX4's EKF2, by external vision position. Written from the source of 1.15 to 1.18; not flown."""

import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from pyproj import Proj

from pilotage.onboard.aiding.adapters.protocol import (
    AutopilotConfiguration,
    FeedSample,
    ParameterRule,
)
from pilotage.onboard.aiding.adapters.vision_message import make_vision_message
from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.link import Address

_EARTH_RADIUS_M = 6_371_000
_RULES = {
    "EKF2_EV_CTRL": ParameterRule.require_value(1),  # horizontal position only
    "EKF2_EV_DELAY": ParameterRule(0, 0, 300),
    "EKF2_EV_NOISE_MD": ParameterRule.require_value(0),
    "EKF2_EV_QMIN": ParameterRule.require_value(0),
    "EKF2_EVP_NOISE": ParameterRule(2, 1, 10),
    "EKF2_HGT_REF": ParameterRule.require_value(0),  # barometer
}


@lru_cache(maxsize=1)
def _create_projection(origin: LatLon) -> Proj:
    """PX4's local frame is an azimuthal equidistant projection of a sphere."""
    return Proj(proj="aeqd", lat_0=origin.lat, lon_0=origin.lon, R=_EARTH_RADIUS_M)


class Px4Adapter:
    name = "PX4"
    parameter_file = "px4.params"
    minimum_version = (1, 15)
    feed_interval_s = 0.1  # fusion starts only on samples under 0.2 s apart
    has_source_sets = False
    can_launch_without_gps = True
    optional_parameters: tuple[str, ...] = ("COM_ARM_WO_GPS",)

    @staticmethod
    def supports(heartbeat: Any) -> bool:
        surface_types = (mavlink.MAV_TYPE_GROUND_ROVER, mavlink.MAV_TYPE_SURFACE_BOAT)
        is_aircraft = heartbeat.type not in (*surface_types, mavlink.MAV_TYPE_SUBMARINE)
        return is_aircraft and heartbeat.autopilot == mavlink.MAV_AUTOPILOT_PX4

    def get_parameter_rules(
        self, configuration: AutopilotConfiguration
    ) -> dict[str, ParameterRule]:
        return _RULES

    def list_arming_faults(self, parameters: Mapping[str, float], without_gps: bool) -> list[str]:
        needs_gps = parameters.get("COM_ARM_WO_GPS") == 0
        return ["set COM_ARM_WO_GPS to 1 to arm"] if without_gps and needs_gps else []

    def list_advisories(self, parameters: Mapping[str, float], without_gps: bool) -> list[str]:
        return ["aiding has never flown on PX4, and cannot make it drop a spoofed GPS"]

    def decode_parameter(self, message: Any) -> float:
        """PX4 copies an integer's bytes into the float field."""
        if message.param_type == mavlink.MAV_PARAM_TYPE_INT32:
            return float(struct.unpack("<i", struct.pack("<f", message.param_value))[0])
        return float(message.param_value)

    def receive(self, message: Any, parameters: Mapping[str, float]) -> EkfSource | None:
        """PX4 has no source switch for the pilot."""
        return None

    def make_source_command(self, autopilot: Address, source: EkfSource) -> Any | None:
        return None

    def make_feed_messages(
        self, sample: FeedSample, configuration: AutopilotConfiguration
    ) -> list[Any]:
        lat, lon = sample.position
        east_m, north_m = _create_projection(sample.origin)(lon, lat)
        delay_s = configuration.parameters["EKF2_EV_DELAY"] / 1000
        return [make_vision_message(sample, np.array([north_m, east_m]), delay_s, sample.sd_m**2)]


ADAPTER_CLASS = Px4Adapter
