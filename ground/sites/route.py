"""A mission as closely spaced camera positions over a site."""

from dataclasses import dataclass, replace

import numpy as np

from pilotage.ground.sites.mission import AltitudeFrame, Mission, WaypointKind
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site

MAX_ROUTE_KM = 500
_SAMPLE_SPACING_M = 10.0


@dataclass(frozen=True)
class Route:
    points: Array  # (n, 2) east, north
    altitudes_m: Array  # above home
    terrain_m: Array  # above home; zero without an elevation model
    headings_deg: Array
    lengths_m: Array  # of the stretch that each sample stands for
    waypoint_indices: Array  # of the waypoint that ends each sample's leg

    @classmethod
    def from_mission(cls, mission: Mission, site: Site) -> "Route":
        """Sample every leg but the vertical take-offs and landings."""
        waypoints = mission.to_local(site.frame, site.elevation)
        legs = np.diff(waypoints, axis=0)
        with np.errstate(invalid="ignore"):
            leg_lengths_m = np.hypot(legs[:, 0], legs[:, 1])
        if not leg_lengths_m.sum() <= MAX_ROUTE_KM * 1000:
            raise PilotageError(
                f"the mission is over the limit of {MAX_ROUTE_KM} km, or far from the site: "
                "check its home position"
            )
        is_cruise = np.array([w.kind is WaypointKind.CRUISE for w in mission.waypoints[1:]])
        if not is_cruise.any():  # a hover: judge the top of the climb
            is_cruise = np.array([w.kind is WaypointKind.TAKEOFF for w in mission.waypoints[1:]])
            waypoints[:-1][is_cruise] = waypoints[1:][is_cruise]
            legs = np.diff(waypoints, axis=0)
        counts = is_cruise * np.maximum(np.ceil(leg_lengths_m / _SAMPLE_SPACING_M), 1).astype(int)
        leg_indices = np.repeat(np.arange(len(legs)), counts)
        fractions = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
        samples = waypoints[leg_indices] + fractions[:, None] * legs[leg_indices]
        terrain_m = np.zeros(len(samples))
        if site.elevation:
            home_m = site.elevation.interpolate(waypoints[0, :2])
            terrain_m = site.elevation.interpolate(samples[:, :2]) - home_m
            # A leg to a waypoint in the terrain frame follows the terrain between its ends.
            ends_m = site.elevation.interpolate(waypoints[:, :2]) - home_m
            chord_m = ends_m[leg_indices] + fractions * np.diff(ends_m)[leg_indices]
            frames = np.array([waypoint.altitude_frame for waypoint in mission.waypoints[1:]])
            samples[:, 2] += (frames == AltitudeFrame.TERRAIN)[leg_indices] * (terrain_m - chord_m)
        # A vertical leg keeps the heading of the last horizontal one.
        heading_indices = np.maximum.accumulate(np.arange(len(legs)) * (leg_lengths_m > 1))
        headings_deg = np.degrees(np.arctan2(legs[:, 0], legs[:, 1]))[heading_indices]
        return cls(
            samples[:, :2],
            samples[:, 2],
            terrain_m,
            headings_deg[leg_indices],
            leg_lengths_m[leg_indices] / counts[leg_indices],
            leg_indices + 1,
        )

    @property
    def heights_m(self) -> Array:
        """Above the ground."""
        return np.asarray(self.altitudes_m - self.terrain_m)

    def set_altitude(self, altitude_m: float) -> "Route":
        return replace(self, altitudes_m=np.full(len(self.points), altitude_m))
