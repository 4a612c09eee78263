"""A synthetic two-hour flight over 19 km2 with 10,000 buildings."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.common import SCRATCH
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.site import Building, Site, create_site, open_site
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Fix, GpsState, Result, Tag

FRAME, CAMERA = LocalFrame(LatLon(47.3, 8.5)), Camera.from_hfov(1280, 720, 70)
DURATION_S, RESULTS_PER_S = 7200, 10
_SIDE_COUNT, _SPACING_M = 100, 40.0  # of the grid of buildings
_TAGS_IN_VIEW = 8


def _locate_on_route(building_index: float) -> tuple[float, float]:
    """The route passes over every building, row by row."""
    row, column = divmod(building_index, _SIDE_COUNT)
    column = _SIDE_COUNT - column if row % 2 else column
    return (column - _SIDE_COUNT / 2) * _SPACING_M, (row - _SIDE_COUNT / 2) * _SPACING_M


@cache
def create_grid_site() -> Site:
    square = np.array([[-9, -9], [9, -9], [9, 9], [-9, 9]])
    with create_site(SCRATCH / "site", FRAME) as draft:
        draft.add_buildings(
            [
                Building(f"b{n}", f"Building {n}", square + np.array(_locate_on_route(n)), None)
                for n in range(_SIDE_COUNT**2)
            ]
        )
        imagery = draft.add_raster("map", Grid(-2200, 2200, 1), (4400, 4400, 3), np.uint8)
        imagery.values[:] = np.random.default_rng(0).integers(70, 110, (4400, 1, 3))
        draft.write_manifest()
    return open_site(SCRATCH / "site")


def make_result(geolocator: Geolocator, time_s: float) -> StampedResult:
    index = time_s / DURATION_S * _SIDE_COUNT**2
    east, north = _locate_on_route(index)
    pose = Pose(np.array([east, north, 100]), Attitude(0, -60, 90 + 5 * math.sin(time_s)))
    telemetry = TelemetrySample(time_s, 100, pose.attitude, None, 400)
    estimate = CameraPoseEstimate.from_telemetry(pose, CAMERA, TerrainModel.from_prior())
    tags = [
        Tag(
            f"b{n}",
            f"Building {n}",
            *FRAME.to_lat_lon(np.array(_locate_on_route(n))),
            (100.5 * (n % 10), 200.5, 100.5 * (n % 10) + 90, 300.5),
            round(0.7 + 0.2 * math.sin(time_s + n), 3),
            150.5,
            30.5,
            {"angle": 0.9, "distance": 0.8, "size": 0.7, "visual": 0.6},
            8.5,
        )
        for n in range(int(index), min(int(index) + _TAGS_IN_VIEW, _SIDE_COUNT**2))
    ]
    fix = Fix(*FRAME.to_lat_lon(pose.position), 6.5, "map", 10.0, 0.0)
    gps = GpsState.GOOD if time_s % 600 < 300 else GpsState.ABSENT
    camera = geolocator.describe_camera(estimate, telemetry)
    return StampedResult(Result("f.jpg", time_s, gps, fix, None, tags, camera=camera), telemetry)


@cache
def write_results(duration_s: int) -> Path:
    """A new pose every second, repeated at `RESULTS_PER_S`."""
    geolocator, path = (
        Geolocator(create_grid_site(), CAMERA),
        SCRATCH / f"{duration_s}-seconds.jsonl",
    )
    with path.open("w") as file:
        for time_s in range(duration_s):
            line = replace(make_result(geolocator, time_s).result, time_s=-1).to_json()
            for step in range(RESULTS_PER_S):
                stamp = f'"time_s": {time_s + step / RESULTS_PER_S}'
                print(line.replace('"time_s": -1', stamp), file=file)
    return path
