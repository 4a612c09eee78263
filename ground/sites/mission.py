"""The route that an autopilot flies for a list of MAVLink mission items."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pymavlink.dialects.v20 import common as mavlink
from pyproj import Geod

from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame

if TYPE_CHECKING:  # SciPy would delay the refusal of a bad file by a second
    from pilotage.onboard.geometry.raster import Raster

MAX_ITEM_COUNT = 65_535  # MISSION_COUNT is a uint16
_MAX_ALTITUDE_M = 20_000
_MAX_LOITER_RADIUS_M = 10_000
_CIRCLE_VERTEX_COUNT = 12
_GEOD = Geod(ellps="WGS84")


class Command(IntEnum):
    WAYPOINT = mavlink.MAV_CMD_NAV_WAYPOINT
    LAND = mavlink.MAV_CMD_NAV_LAND


class Frame(IntEnum):
    GLOBAL = mavlink.MAV_FRAME_GLOBAL
    GLOBAL_RELATIVE_ALT = mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT


class AltitudeFrame(Enum):
    HOME = auto()
    SEA_LEVEL = auto()
    TERRAIN = auto()


class WaypointKind(Enum):
    """How the aircraft reaches a waypoint; `TAKEOFF` and `LAND` legs are vertical."""

    TAKEOFF = auto()
    CRUISE = auto()
    LAND = auto()


_ALTITUDE_FRAMES = {
    mavlink.MAV_FRAME_GLOBAL: AltitudeFrame.SEA_LEVEL,
    mavlink.MAV_FRAME_GLOBAL_INT: AltitudeFrame.SEA_LEVEL,
    mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT: AltitudeFrame.HOME,
    mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT_INT: AltitudeFrame.HOME,
    mavlink.MAV_FRAME_GLOBAL_TERRAIN_ALT: AltitudeFrame.TERRAIN,
    mavlink.MAV_FRAME_GLOBAL_TERRAIN_ALT_INT: AltitudeFrame.TERRAIN,
}
_LOITER_RADIUS_INDICES = {
    mavlink.MAV_CMD_NAV_LOITER_TURNS: 2,
    mavlink.MAV_CMD_NAV_LOITER_TO_ALT: 1,
}
_LANDING_COMMANDS = {mavlink.MAV_CMD_NAV_LAND, mavlink.MAV_CMD_NAV_VTOL_LAND}
_POSITION_COMMANDS = {
    mavlink.MAV_CMD_NAV_WAYPOINT,
    mavlink.MAV_CMD_NAV_SPLINE_WAYPOINT,
    mavlink.MAV_CMD_NAV_LOITER_UNLIM,
    mavlink.MAV_CMD_NAV_LOITER_TIME,
    mavlink.MAV_CMD_NAV_PAYLOAD_PLACE,
    mavlink.MAV_CMD_NAV_TAKEOFF,
    mavlink.MAV_CMD_NAV_VTOL_TAKEOFF,
    *_LOITER_RADIUS_INDICES,
    *_LANDING_COMMANDS,
}


class MissionItem(NamedTuple):
    number: int  # as DO_JUMP and the ground station count
    command: int
    frame: int
    parameters: tuple[float, ...]  # seven, ending in latitude, longitude and altitude


@dataclass(frozen=True)
class Waypoint:
    item_number: int
    position: LatLon
    altitude_m: float
    altitude_frame: AltitudeFrame
    kind: WaypointKind
    speed_m_s: float | None = None  # of the leg that ends here, if the mission sets one


@dataclass(frozen=True)
class Mission:
    home: LatLon
    home_amsl_m: float | None
    waypoints: tuple[Waypoint, ...]  # in flying order; the first is home, on the ground

    @property
    def lat_lon(self) -> Array:
        return np.array([waypoint.position for waypoint in self.waypoints])

    def to_local(self, frame: LocalFrame, elevation: "Raster | None" = None) -> Array:
        """(n, 3) east, north and metres above home. Without `elevation` the ground is level."""
        points = frame.to_local(self.lat_lon)
        terrain_m = elevation.interpolate(points) if elevation else np.zeros(len(points))
        frames = np.array([waypoint.altitude_frame for waypoint in self.waypoints])
        up_m = np.array([waypoint.altitude_m for waypoint in self.waypoints])
        up_m += (frames == AltitudeFrame.TERRAIN) * (terrain_m - terrain_m[0])
        if (is_absolute := frames == AltitudeFrame.SEA_LEVEL).any():
            if self.home_amsl_m is None and elevation is None:
                raise PilotageError(
                    "the mission has altitudes above sea level but no home altitude: "
                    "set one, or build the site with --elevation"
                )
            up_m -= is_absolute * (terrain_m[0] if self.home_amsl_m is None else self.home_amsl_m)
        return np.column_stack([points, up_m])


def check_item_count(count: int, source: str) -> None:
    if count > MAX_ITEM_COUNT:
        raise PilotageError(f"{source} is over the limit of {MAX_ITEM_COUNT:,} mission items")


def compile_mission(home: Sequence[float], items: Sequence[MissionItem], source: str) -> Mission:
    """Follow `items` from `home`: latitude, longitude and altitude, or empty if unstated."""
    check_item_count(len(items), source)
    positions = (
        _get_position(item.parameters[4:], f"{source} item {item.number}")
        for item in items
        if item.command in _POSITION_COMMANDS
    )
    planned_home = _get_position(home, f"{source} home")
    if (start := planned_home or next(filter(None, positions), None)) is None:
        raise PilotageError(f"{source} has no waypoint")
    waypoints = [Waypoint(0, start, 0.0, AltitudeFrame.TERRAIN, WaypointKind.LAND)]
    speed_m_s = None
    for item in _follow_jumps(items, source):
        if item.command == mavlink.MAV_CMD_DO_CHANGE_SPEED:
            if item.parameters[0] in (0, 1) and 0 < item.parameters[1] < math.inf:
                speed_m_s = item.parameters[1]  # airspeed or ground speed, not a climb rate
            continue
        previous = replace(waypoints[-1], item_number=item.number, speed_m_s=speed_m_s)
        waypoints += _compile_item(item, previous, start, f"{source} item {item.number}")
    if len(waypoints) == 1:
        raise PilotageError(f"{source} has no waypoint")
    # Ground stations write 0 for a home altitude that they could not look up.
    has_altitude = planned_home and len(home) > 2 and 0 < abs(home[2]) < _MAX_ALTITUDE_M
    return Mission(start, home[2] if has_altitude else None, tuple(waypoints))


def _follow_jumps(items: Sequence[MissionItem], source: str) -> Iterator[MissionItem]:
    """`items` in execution order. Each DO_JUMP is taken once, which covers every leg."""
    indices = {item.number: index for index, item in enumerate(items)}
    taken_jumps: set[int] = set()
    index = 0
    for _ in range(2 * MAX_ITEM_COUNT):
        if index == len(items):
            return
        item, index = items[index], index + 1
        if item.command != mavlink.MAV_CMD_DO_JUMP:
            yield item
            continue
        target, repeat_count = item.parameters[:2]
        if repeat_count and index not in taken_jumps:
            if not target.is_integer() or int(target) not in indices:
                raise PilotageError(f"{source} item {item.number}: no item {target:g} to jump to")
            taken_jumps.add(index)
            index = indices[int(target)]
    raise PilotageError(f"{source}: its jumps repeat over the limit of {MAX_ITEM_COUNT:,} items")


def _get_position(coordinate: Sequence[float], location: str) -> LatLon | None:
    """None for NaN or 0, 0, which mean the current position."""
    if len(coordinate) < 2 or any(map(math.isnan, coordinate[:2])) or not any(coordinate[:2]):
        return None
    lat, lon = coordinate[:2]
    if abs(lat) > 90 or abs(lon) > 180:
        raise PilotageError(f"{location}: {lat:g}, {lon:g} is not a latitude and longitude")
    return LatLon(lat, lon)


def _compile_item(
    item: MissionItem, previous: Waypoint, home: LatLon, location: str
) -> Iterator[Waypoint]:
    is_return = item.command == mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH
    if not is_return and item.command not in _POSITION_COMMANDS:
        return
    is_landed = previous.kind is WaypointKind.LAND
    position = home if is_return else _get_position(item.parameters[4:], location)
    target = replace(previous, position=position or previous.position, kind=WaypointKind.CRUISE)
    if is_return or item.command in _LANDING_COMMANDS:
        if not is_landed:
            if target.position != previous.position:
                yield target
            yield replace(
                target, altitude_m=0.0, altitude_frame=AltitudeFrame.TERRAIN, kind=WaypointKind.LAND
            )
        return
    if item.frame not in _ALTITUDE_FRAMES:
        raise PilotageError(f"{location}: frame {item.frame} is not a global coordinate frame")
    if abs(altitude_m := item.parameters[6]) > _MAX_ALTITUDE_M:
        raise PilotageError(f"{location}: altitude {altitude_m:g} m is over {_MAX_ALTITUDE_M} m")
    if altitude_m and not math.isnan(altitude_m):  # otherwise the altitude is kept
        target = replace(target, altitude_m=altitude_m, altitude_frame=_ALTITUDE_FRAMES[item.frame])
    if is_landed:
        yield replace(target, position=previous.position, kind=WaypointKind.TAKEOFF)
    radius_index = _LOITER_RADIUS_INDICES.get(item.command)
    radius_m = 0.0 if radius_index is None else item.parameters[radius_index]
    if 0 < abs(radius_m) <= _MAX_LOITER_RADIUS_M:  # a negative radius is anticlockwise
        for azimuth_deg in np.linspace(0, math.copysign(360, radius_m), _CIRCLE_VERTEX_COUNT + 1):
            lon, lat, _ = _GEOD.fwd(*target.position[::-1], float(azimuth_deg), abs(radius_m))
            yield replace(target, position=LatLon(lat, lon))
    elif not is_landed or target.position != previous.position:
        yield target
