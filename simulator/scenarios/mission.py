"""The route of a scenario, in metres from home, and its MAVLink mission."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.ground.sites.mission import Mission, WaypointKind
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.simulator.scenarios.scenario import Scenario

MAX_WAYPOINT_COUNT = 300  # with a speed change each, within SITL's mission storage
MAX_ROUTE_LENGTH_M = 100_000.0
PLANE_TAKEOFF_HEIGHT_M = 40.0
_MAX_LAP_M = 3500.0
_FAULT_LEAD_M = 15.0
_DESCENT_SLOPES = {"copter": 1.5, "plane": 0.15}


@dataclass(frozen=True)
class RoutePoint:
    position: Array  # east, north, up
    speed_m_s: float | None = None  # of the leg that ends here; by default the cruise speed
    hold_s: float = 0.0


class MissionItem(NamedTuple):
    command: int
    position: LatLon = LatLon(0, 0)
    height_m: float = 0.0
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True)
class FlightRoute:
    points: tuple[RoutePoint, ...]  # the first is above home, at the take-off height

    @property
    def positions(self) -> Array:
        return np.array([point.position for point in self.points])

    @property
    def distances_m(self) -> Array:
        legs_m = np.linalg.norm(np.diff(self.positions[:, :2], axis=0), axis=1)
        return np.concatenate([[0], np.cumsum(legs_m)])

    @property
    def length_m(self) -> float:
        return float(self.distances_m[-1])

    def estimate_duration_s(self, cruise_speed_m_s: float) -> float:
        speeds_m_s = [point.speed_m_s or cruise_speed_m_s for point in self.points[1:]]
        vertical_m = np.abs(np.diff(self.positions[:, 2], prepend=0, append=0)).sum()
        stops_s = sum(point.hold_s + 5 for point in self.points)
        return float((np.diff(self.distances_m) / speeds_m_s).sum() + vertical_m / 2 + stops_s)

    def insert_point(self, distance_m: float, hold_s: float = 0.0) -> tuple["FlightRoute", int]:
        """Return the route with a point at `distance_m` along it, and that point's index."""
        distances_m = self.distances_m
        index = int(np.clip(np.searchsorted(distances_m, distance_m), 1, len(self.points) - 1))
        position = np.array([np.interp(distance_m, distances_m, a) for a in self.positions.T])
        point = RoutePoint(position, self.points[index].speed_m_s, hold_s)
        return FlightRoute((*self.points[:index], point, *self.points[index:])), index


def plan_circuit(scenario: Scenario) -> FlightRoute:
    """From home to a corner, round a square, and home. A long route flies several laps."""
    lap_count = math.ceil(scenario.length_m / _MAX_LAP_M)
    lap = [[1, -1], [-1, -1], [-1, 1], [1, 1]]
    corners = np.array([[0, 0], [1, 1], *lap * lap_count, [0, 0]])
    half_side_m = scenario.length_m / (8 * lap_count + 2 * math.sqrt(2))
    bearing_deg = int(np.random.default_rng([scenario.seed, 13]).integers(360))
    positions = half_side_m * corners @ make_yaw_rotation(bearing_deg).T
    return FlightRoute(tuple(RoutePoint(np.append(p, scenario.height_m)) for p in positions))


def convert_mission(mission: Mission, site: Site | None) -> FlightRoute:
    """The cruise of a user's mission. Its take-off and landings become the scenario's own."""
    frame = LocalFrame(mission.home)
    heights_m = mission.to_local(site.frame, site.elevation) if site else mission.to_local(frame)
    positions = np.column_stack([frame.to_local(mission.lat_lon), heights_m[:, 2]])
    points = [
        RoutePoint(position, waypoint.speed_m_s)
        for position, waypoint in zip(positions[1:], mission.waypoints[1:], strict=True)
        if waypoint.kind != WaypointKind.LAND
    ]
    if not 0 < len(points) <= MAX_WAYPOINT_COUNT:
        raise PilotageError(
            f"--plan has {len(points)} waypoints; a rehearsal flies 1 to {MAX_WAYPOINT_COUNT}"
        )
    if np.linalg.norm(points[0].position[:2]) > 1:
        points.insert(0, RoutePoint(np.array([0, 0, points[0].position[2]])))
    route = FlightRoute(tuple(points))
    if route.length_m > MAX_ROUTE_LENGTH_M:
        raise PilotageError(
            f"--plan is {route.length_m / 1000:.0f} km long; "
            f"a rehearsal flies up to {MAX_ROUTE_LENGTH_M / 1000:.0f} km"
        )
    return route


def add_manoeuvres(route: FlightRoute, scenario: Scenario) -> FlightRoute:
    """Add the timed hover, and the descent of `low`, just after the first fault."""
    if scenario.name != "low" and not scenario.hover_s:
        return route
    distance_m = scenario.get_fault_distance_m(route.length_m) + _FAULT_LEAD_M
    route, index = route.insert_point(distance_m, scenario.hover_s)
    if scenario.name != "low":
        return route
    descent_m = max(route.points[index].position[2] - scenario.low_height_m, 1)
    route, index = route.insert_point(distance_m + descent_m / _DESCENT_SLOPES[scenario.vehicle])
    low_points = (
        replace(p, position=np.append(p.position[:2], min(scenario.low_height_m, p.position[2])))
        for p in route.points[index:]
    )
    return FlightRoute((*route.points[:index], *low_points))


def compile_items(route: FlightRoute, frame: LocalFrame, scenario: Scenario) -> list[MissionItem]:
    """Item 0 stands for home, item 1 is the take-off, and the last one never completes."""
    is_copter, takeoff_height_m = scenario.vehicle == "copter", route.points[0].position[2]
    if not is_copter:
        takeoff_height_m = min(takeoff_height_m, PLANE_TAKEOFF_HEIGHT_M)
    items = [
        MissionItem(mavlink.MAV_CMD_NAV_WAYPOINT, frame.origin),
        MissionItem(mavlink.MAV_CMD_NAV_TAKEOFF, height_m=takeoff_height_m, parameters=(15,)),
    ]
    speed_m_s = scenario.speed_m_s
    for point in route.points[1:]:
        if point.speed_m_s not in (None, speed_m_s):
            speed_m_s = point.speed_m_s or speed_m_s
            parameters = (is_copter, speed_m_s, -1)  # ground speed or airspeed; any throttle
            items.append(MissionItem(mavlink.MAV_CMD_DO_CHANGE_SPEED, parameters=parameters))
        command = mavlink.MAV_CMD_NAV_LOITER_TIME if point.hold_s else mavlink.MAV_CMD_NAV_WAYPOINT
        position = frame.to_lat_lon(point.position)
        items.append(MissionItem(command, position, point.position[2], (point.hold_s,)))
    last_item = items[-1]._replace(parameters=())
    if not scenario.lands:
        return [*items, last_item._replace(command=mavlink.MAV_CMD_NAV_LOITER_UNLIM)]
    ends_at_home = np.linalg.norm(route.points[-1].position[:2]) < 1
    if is_copter and not ends_at_home:
        return [*items, last_item._replace(command=mavlink.MAV_CMD_NAV_LAND)]
    # The return flies the last leg, so that it depends on where the autopilot believes home is.
    cruise_items = items[:-1] if ends_at_home and not route.points[-1].hold_s else items
    return [*cruise_items, MissionItem(mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH)]
