"""Keeps the autopilot's home on the pad while the launch point's error is corrected."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.launch_point import measure_site_distance
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.link import Address, make_command
from pilotage.onboard.mavlink.vehicle_state import VehicleState

_RETRY_INTERVAL_S = 1.0
_TOLERANCE_M = 0.1
_SAME_HOME_M = 5.0
_USE_CURRENT_POSITION = 1


class HomeManager:
    def __init__(self, site: Site, vehicle: VehicleState) -> None:
        self._site, self._vehicle = site, vehicle
        self.locked_home: LatLon | None = None
        """The home last set by command. Arming no longer moves such a home."""
        self._own_home: LatLon | None = None
        self._sent_s = -math.inf

    def start_flight(self, pad: LatLon) -> None:
        self._own_home = pad

    def _is_at(self, point: LatLon | None, tolerance_m: float) -> bool:
        home = self._vehicle.home
        return bool(
            home and point and measure_site_distance(self._site, home.position, point) < tolerance_m
        )

    def move_home(self, autopilot: Address, pad: LatLon, now_s: float) -> list[Any]:
        """Move home to `pad`, at its present altitude, unless the operator has moved it."""
        home, origin = self._vehicle.home, self._vehicle.origin
        if self._is_at(self.locked_home, _TOLERANCE_M):
            self._own_home = self.locked_home
        is_own_home = home is None or self._is_at(self._own_home, _SAME_HOME_M)
        is_needed = not self._is_at(pad, _TOLERANCE_M if self.locked_home else 1.0)
        reference = home or origin
        if (
            not (is_own_home and is_needed and reference)
            or now_s - self._sent_s < _RETRY_INTERVAL_S
        ):
            return []
        self._sent_s, self.locked_home = now_s, pad
        lat_e7, lon_e7 = (round(degrees * 1e7) for degrees in pad)
        return [
            mavlink.MAVLink_command_int_message(
                *autopilot,
                mavlink.MAV_FRAME_GLOBAL,
                mavlink.MAV_CMD_DO_SET_HOME,
                *(0, 0, 0, 0, 0, 0),
                lat_e7,
                lon_e7,
                reference.amsl_m,
            )
        ]

    def reset_locked_home(self, autopilot: Address, now_s: float) -> list[Any]:
        """Call this at arming: it does what the autopilot would do for an unlocked home."""
        estimate = self._vehicle.get_estimate(now_s)
        if not (estimate and self._is_at(self.locked_home, _SAME_HOME_M)):
            return []
        self.locked_home = estimate.position
        return [make_command(autopilot, mavlink.MAV_CMD_DO_SET_HOME, _USE_CURRENT_POSITION)]
