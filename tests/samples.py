"""Small synthetic sites and results for the tests of geolocation and of the outputs."""

from dataclasses import replace

import numpy as np

from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.site import Building, create_site, open_site
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Fix, GpsState, Result, Tag

CAMERA = Camera.from_hfov(640, 360, 70)
FRAME = LocalFrame(LatLon(47.3, 8.5))
TAKEOFF_AMSL_M = 400.0
SPECIAL_CHARACTER_NAMES = [
    "工程館",
    '=cmd|"x", y',
    "<img src=x onerror=alert(1)> & ]]>",
    "Café Müller",
]


def make_building(building_id, east_m, north_m, side_m=20.0, height_m=None, name=None):
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * side_m / 2
    return Building(
        building_id, name or building_id, corners + np.array([east_m, north_m]), height_m
    )


def make_site(directory, buildings=(), elevation_m=None, has_map=False):
    """Rasters span 1 km around the origin; `elevation_m` is a function of east and north."""
    with create_site(directory, FRAME) as draft:
        draft.add_buildings(list(buildings))
        grid = Grid(-500, 500, 2)
        if has_map:
            imagery = draft.add_raster("map", grid, (500, 500, 3), np.uint8)
            imagery.values[:] = np.random.default_rng(0).integers(60, 120, (500, 500, 3))
        if elevation_m:
            points = grid.to_world(np.dstack(np.meshgrid(np.arange(500), np.arange(500))))
            elevation = draft.add_raster("elevation", grid, (500, 500), np.float32)
            elevation.values[:] = TAKEOFF_AMSL_M + elevation_m(points[..., 0], points[..., 1])
        draft.write_manifest()
    return open_site(directory)


def make_camera_state(site, position=(0, 0, 100), attitude=(0, -45, 0), camera=CAMERA, **changes):
    """The state of a pose that matched the map, over terrain that is known to 1 m."""
    pose = Pose(np.array(position, float), Attitude(*attitude))
    terrain = TerrainModel.from_prior(site.elevation, TAKEOFF_AMSL_M)
    estimate = CameraPoseEstimate(pose, camera, terrain, True, 1.5, 0.3, 0.3, np.zeros(2))
    telemetry = TelemetrySample(0, position[2], pose.attitude, None, TAKEOFF_AMSL_M)
    state = Geolocator(site, camera).describe_camera(replace(estimate, **changes), telemetry)
    return replace(state, terrain=replace(state.terrain, sd_m=(1.0,) * len(state.terrain.sd_m)))


def make_tag(building_id, name="Hall", east_m=0.0, north_m=100.0, score=0.8):
    lat, lon = FRAME.to_lat_lon(np.array([east_m, north_m]))
    return Tag(building_id, name, lat, lon, (100, 120, 200, 220), score, 150, 30, {}, 6.0)


def make_result(time_s, east_m=0.0, gps=GpsState.ABSENT, **fields):
    fix = Fix(*FRAME.to_lat_lon(np.array([east_m, 0.0])), 4.896, "map", 3.0, 4.0)
    return Result(f"f{time_s:g}.jpg", time_s, gps, **{"fix": fix} | fields)


def stamp_result(result, image=None, gps=None):
    telemetry = TelemetrySample(result.time_s, 100, Attitude(0, -45, 0), gps, TAKEOFF_AMSL_M)
    return StampedResult(result, telemetry, image=image)
