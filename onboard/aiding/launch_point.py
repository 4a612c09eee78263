"""The launch point that replaces GPS on the ground: its sources, its checks and the EKF origin."""

import math
from enum import Enum, auto
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.gps import make_gps_position
from pilotage.onboard.mavlink.link import Address
from pilotage.onboard.mavlink.vehicle_state import VehicleState

LAUNCH_POINT_COMMAND = mavlink.MAV_CMD_SPATIAL_USER_1
MAX_LAUNCH_ERROR_M = 75.0
_MAX_PROJECTED_DISTANCE_M = 200_000.0
_GPS_STEADY_S = 8.0  # ArduPilot needs 10 s of fixes before it sets an origin
_GPS_ACQUISITION_S = 30.0  # since boot, before a stored point stands in for GPS
_HOME_REPLY_TIMEOUT_S = 5.0
_ORIGIN_RETRY_INTERVAL_S = 1.0


class LaunchState(Enum):
    UNUSED = auto()  # there is no launch point, or GPS makes it unnecessary
    HOLDING = auto()  # the EKF is fed the launch point
    CONFLICT = auto()  # a GPS that appeared later contradicts it, so neither is used


def measure_site_distance(site: Site, first: LatLon, second: LatLon) -> float:
    """In metres; infinite where the site's projection is undefined."""
    distance_m = math.dist(site.frame.to_local(first), site.frame.to_local(second))
    return distance_m if math.isfinite(distance_m) else math.inf


def find_launch_point_fault(site: Site, lat: float, lon: float) -> str | None:
    """The operator's text if the point cannot be used."""
    if (point := make_gps_position(lat, lon)) is None:
        return "launch point is not a valid position"
    if site.map is None:
        return "launch point needs a site with a map"
    if measure_site_distance(site, point, site.frame.origin) > _MAX_PROJECTED_DISTANCE_M:
        return "launch point is over 200 km off the site"
    return None if site.map.covers(site.frame.to_local(point)) else "launch point is off the site"


class LaunchPointManager:
    """Decides, while the vehicle is disarmed, whether it will take off on GPS or on vision."""

    def __init__(self, site: Site, vehicle: VehicleState, now_s: float) -> None:
        self._site, self._vehicle, self._started_s = site, vehicle, now_s
        self.state = LaunchState.UNUSED
        self.point: LatLon | None = None
        self.fault: str | None = None
        self._amsl_m: float | None = None
        self._is_from_operator = False
        self._last_steady_gps: LatLon | None = None
        self._is_origin_explained = self._was_origin_absent = False
        self._is_origin_altitude_unknown = False
        self._origin_sent_s = -math.inf

    def set_point(
        self, lat: float, lon: float, amsl_m: float | None = None, *, is_from_operator: bool
    ) -> bool:
        """A point from the settings is not `is_from_operator`: it may be an earlier flight's.

        A refused point also cancels the previous one, which the operator meant to replace.
        """
        self.fault = find_launch_point_fault(self._site, lat, lon)
        self.point = None if self.fault else LatLon(lat, lon)
        self._amsl_m, self._is_from_operator = amsl_m, is_from_operator
        return self.point is not None

    def resume_holding(self, point: LatLon | None) -> None:
        """After a landing or a restart; None if the vehicle's position is no longer known."""
        self.point, self._is_from_operator, self._is_origin_explained = point, False, True
        self.state = LaunchState.HOLDING if point else LaunchState.UNUSED

    def update_state(self, now_s: float, uptime_s: float) -> str | None:
        """Return the operator's text if GPS and the launch point conflict."""
        vehicle = self._vehicle
        gps = vehicle.gps if now_s - vehicle.gps_fix_start_s >= _GPS_STEADY_S else None
        self._last_steady_gps = gps or self._last_steady_gps
        self._adopt_manual_origin(now_s)
        if self.point is None:
            self.state = LaunchState.UNUSED
        elif gps is None:
            is_confirmed = self.state == LaunchState.CONFLICT and self._is_from_operator
            is_first_use = self.state == LaunchState.UNUSED
            if is_confirmed or (is_first_use and self._can_replace_gps(self.point, uptime_s)):
                self.state = LaunchState.HOLDING
        elif self._is_near(gps, self.point) and self._is_origin_altitude_unknown:
            # The EKF would keep that altitude, and terrain following would err by all of it.
            self.state = LaunchState.CONFLICT
            return "GPS found: reboot to correct the altitude"
        elif self._is_near(gps, self.point):
            self.state = LaunchState.UNUSED
        elif self._is_from_operator and find_launch_point_fault(self._site, *gps):
            self.state = LaunchState.HOLDING  # a spoofer has put GPS off the site
        elif self.state == LaunchState.UNUSED:
            return "launch point ignored: GPS disagrees"
        else:
            self.state = LaunchState.CONFLICT
        return "GPS and the launch point disagree" if self.state == LaunchState.CONFLICT else None

    def _is_near(self, first: LatLon, second: LatLon) -> bool:
        return measure_site_distance(self._site, first, second) <= MAX_LAUNCH_ERROR_M

    def _can_replace_gps(self, point: LatLon, uptime_s: float) -> bool:
        if self._vehicle.gps:
            return False
        home = self._vehicle.home
        last_position = self._last_steady_gps or (home and home.position)
        is_consistent = not last_position or self._is_near(last_position, point)
        return self._is_from_operator or (is_consistent and uptime_s >= _GPS_ACQUISITION_S)

    def _adopt_manual_origin(self, now_s: float) -> None:
        """An origin that neither GPS nor this daemon has set is the operator's launch point."""
        vehicle, origin = self._vehicle, self._vehicle.origin
        has_waited = now_s - self._started_s > _HOME_REPLY_TIMEOUT_S
        self._is_origin_explained |= self._last_steady_gps is not None and origin is not None
        if origin is None:
            self._was_origin_absent |= has_waited
            return
        # An EKF that has ever had a position has a home.
        is_manual = self._was_origin_absent or (has_waited and vehicle.home is None)
        if is_manual and not (self._is_origin_explained or vehicle.gps):
            self._is_origin_explained = True
            self.set_point(*origin.position, origin.amsl_m, is_from_operator=True)

    def get_amsl_m(self) -> float | None:
        """The launch point's altitude as stated, or from the site's elevation."""
        elevation = self._site.elevation
        if self._amsl_m is None and elevation and self.point:
            return float(elevation.interpolate(self._site.frame.to_local(self.point)))
        return self._amsl_m

    def make_origin_messages(self, autopilot: Address, now_s: float) -> list[Any]:
        """The first origin lasts until a reboot, so it is sent only while there is none."""
        is_needed = self.state == LaunchState.HOLDING and self._vehicle.origin is None
        if not (is_needed and self.point) or now_s - self._origin_sent_s < _ORIGIN_RETRY_INTERVAL_S:
            return []
        self._origin_sent_s, self._is_origin_explained = now_s, True
        lat_e7, lon_e7 = (round(degrees * 1e7) for degrees in self.point)
        self._is_origin_altitude_unknown = self.get_amsl_m() is None
        amsl_mm = round((self.get_amsl_m() or 0.0) * 1000)
        return [
            mavlink.MAVLink_set_gps_global_origin_message(autopilot[0], lat_e7, lon_e7, amsl_mm)
        ]
