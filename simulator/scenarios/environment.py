"""The ground that a scenario flies over: a generated town, or the user's own site."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site, open_site
from pilotage.onboard.geometry.geodesy import LocalFrame
from pilotage.onboard.inference.runtime import Runtime
from pilotage.simulator.scenarios.mission import PLANE_TAKEOFF_HEIGHT_M, FlightRoute
from pilotage.simulator.scenarios.scenario import Scenario
from pilotage.simulator.scene.drape import drape_map
from pilotage.simulator.scene.town import Town, limit_relief
from pilotage.simulator.scene.world import World

MAX_TOWN_SIZE_M = 2500.0
_MARGINS_M = {"copter": 220.0, "plane": 330.0}
_CLEARING_M = 25.0
_CLIMB_OUT_M = 300.0
_REHEARSAL_NOTE = (
    "The camera saw the site's own map, draped on its elevation. That flatters the matcher: "
    "real ground differs from its map in season, light and height."
)


@dataclass(frozen=True)
class Environment:
    site: Site
    world: World
    frame: LocalFrame  # of `world`
    notes: tuple[str, ...] = ()


def _compute_margin_m(scenario: Scenario, route: FlightRoute) -> float:
    return float(max(_MARGINS_M[scenario.vehicle], 1.5 * route.positions[:, 2].max()))


def generate_town(
    scenario: Scenario, route: FlightRoute, frame: LocalFrame, directory: Path
) -> Environment:
    """`frame` is centred on home. The site and its sources are written to `directory`."""
    path = route.positions
    size_m = 2 * (np.abs(path[:, :2]).max() + _compute_margin_m(scenario, route))
    if size_m > MAX_TOWN_SIZE_M:
        raise PilotageError(
            f"the route needs a town of {size_m:.0f} m, over {MAX_TOWN_SIZE_M:.0f} m: give --site"
        )
    min_height_m = path[:, 2].min()
    if scenario.vehicle == "plane":  # it takes off to the north
        path = np.vstack([[0, 0, 0], [0, _CLIMB_OUT_M, PLANE_TAKEOFF_HEIGHT_M], path[1:]])
    town = Town(
        scenario.seed,
        10 * round(size_m / 10),
        relief_m=limit_relief(min_height_m),
        frame=frame,
        clearing_m=_CLEARING_M,
        ground=scenario.ground,
        flight_path=tuple(map(tuple, path)),
        map_offset_m=scenario.get_installation_fault("map-offset"),
    )
    town.write_sources(directory)
    has_buildings = scenario.has_buildings and town.layout.structures
    sources = SiteSources(
        (directory / "map.tif",), directory / "buildings.geojson" if has_buildings else None
    )
    return Environment(build_site(directory / "site", sources, Runtime()), town.world, frame)


def _link_site(site: Site, directory: Path) -> Site:
    """A copy made of links, so that nothing learnt from rendered images reaches the original."""
    shutil.copytree(
        site.directory.resolve(),
        directory,
        ignore=shutil.ignore_patterns(site.state_directory.name),
        copy_function=lambda source, target: Path(target).symlink_to(source),
    )
    return open_site(directory)


def _find_terrain_conflict_m(world: World, route: FlightRoute, path: Array) -> float | None:
    """The distance along `route` at which `path`, its points in `world`, first meets the ground."""
    distances_m = np.arange(0, route.length_m, 10.0)
    samples = np.column_stack([np.interp(distances_m, route.distances_m, axis) for axis in path.T])
    is_below = samples[:, 2] < world.terrain.interpolate(samples[:, :2])
    return float(distances_m[is_below.argmax()]) if is_below.any() else None


def drape_site(
    scenario: Scenario, site: Site, route: FlightRoute, frame: LocalFrame, directory: Path
) -> Environment:
    if site.map is None:
        raise PilotageError(f"{site.directory} has no map to fly over: build it with --map")
    points = site.frame.to_local(np.array([frame.to_lat_lon(p) for p in route.positions]))
    if not any(map(site.map.covers, points)):
        raise PilotageError(f"no waypoint of the route is on the map of {site.directory}")
    margin_m = _compute_margin_m(scenario, route)
    bounds = np.concatenate([points.min(axis=0) - margin_m, points.max(axis=0) + margin_m])
    world = drape_map(site.map, site.elevation, bounds, points[0])
    notes = [_REHEARSAL_NOTE]
    if (step_m := world.top.grid.step_m) > site.map.grid.step_m:
        notes.append(f"The route is so large that the map was drawn at {step_m:.1f} m a pixel.")
    path = np.column_stack([points, route.positions[:, 2]])
    if (conflict_m := _find_terrain_conflict_m(world, route, path)) is not None:
        notes.append(f"The route runs below the site's terrain after {conflict_m:.0f} m.")
    return Environment(_link_site(site, directory / "site"), world, site.frame, tuple(notes))
