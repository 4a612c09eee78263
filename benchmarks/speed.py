"""Every speed figure, each beside its baseline. PILOTAGE_PROVIDER picks cpu, cuda or tensorrt."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from benchmarks import live
from benchmarks.baselines import XFEAT_IMAGE_PX, measure_paper_networks_ms, measure_xfeat
from benchmarks.city import write_city
from benchmarks.common import (
    GPS_OFF_S,
    SCRATCH,
    build_cached_site,
    build_town_site,
    read_real_flight,
    read_resident_mb,
    run_cases,
)
from pilotage.ground.replay import replay_flight
from pilotage.ground.sites.sources import SiteSources
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site, open_site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.localization.rectification import rectify
from pilotage.onboard.observation import Observation
from pilotage.onboard.pipeline import Pipeline
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import Town

PROVIDER = os.environ.get("PILOTAGE_PROVIDER", "cpu")
_TOWN_SEED = 131
_FULL_HD, _ULTRA_HD = (1920, 1080), (3840, 2160)
_XFEAT_FRAME_STRIDE = 12
_TRACKED_FRAME_COUNT, _LOST_FRAME_COUNT, _FRAME_PERIOD_S = 40, 80, 0.25


def _create_pipeline(site: Site, camera: Camera) -> Pipeline:
    return Pipeline(site, camera, Runtime(providers=[PROVIDER]))


def _measure_frames_ms(pipeline: Pipeline, observations: Iterable[Observation]) -> Array:
    durations_ms = []
    with ThreadPoolExecutor(1) as executor:
        for observation in observations:
            start_s = time.perf_counter()
            pipeline.process(observation, executor)
            durations_ms.append(1000 * (time.perf_counter() - start_s))
    return np.array(durations_ms)


def replay() -> None:
    """Both jobs on every campus frame, with JPEG decoding. Loading the models is not timed."""
    flight = read_real_flight("campus").drop_gps_from(GPS_OFF_S)
    sources = SiteSources((flight.directory / "map.tif",), flight.directory / "buildings.geojson")
    pipeline = _create_pipeline(build_cached_site(sources), flight.camera)
    start_s = time.perf_counter()
    frame_count = sum(1 for _ in replay_flight(flight, pipeline))
    frame_ms = 1000 * (time.perf_counter() - start_s) / frame_count
    baseline_ms = measure_paper_networks_ms(PROVIDER)
    print(
        f"replay of campus: {frame_ms:.1f} ms a frame; "
        f"the paper's networks {baseline_ms:.0f} ms; {baseline_ms / frame_ms:.1f}x"
    )


def _generate_view_map_pairs(flight: Flight, site: Site) -> Iterator[tuple[Image, Image]]:
    """Frames warped to the ground from their logged pose, each with the map of the same square."""
    assert site.map
    for index in range(0, len(flight), _XFEAT_FRAME_STRIDE):
        observation = flight.read_observation(index)
        sensors = observation.sensors
        assert sensors.gps and observation.frame is not None
        pose = Pose(np.append(site.frame.to_local(sensors.gps), sensors.height_m), sensors.attitude)
        axis = sensors.attitude.optical_to_world[:, 2]
        centre = pose.position[:2] - axis[:2] / axis[2] * sensors.height_m
        grid = Grid.from_centre(centre, XFEAT_IMAGE_PX, site.map.grid.step_m)
        pyramid = ImagePyramid(observation.frame, flight.camera)
        view = rectify(pyramid, pose, TerrainModel.from_prior(), grid, XFEAT_IMAGE_PX).image
        column, row = (round(n) - XFEAT_IMAGE_PX // 2 for n in site.map.grid.to_cells(centre))
        yield view, site.map.read_window(column, row, XFEAT_IMAGE_PX, XFEAT_IMAGE_PX)


def map_fix() -> None:
    """One fix without GPS, with odometry and without decoding. It needs the `benchmark` extra."""
    flight = read_real_flight("campus")
    site = build_cached_site(SiteSources((flight.directory / "map.tif",)))
    flown = flight.drop_gps_from(GPS_OFF_S)
    durations_ms = _measure_frames_ms(_create_pipeline(site, flight.camera), flown)
    fix_ms = durations_ms[[sensors.gps is None for _, sensors in flown.rows]].mean()
    baseline_ms, match_count = measure_xfeat(list(_generate_view_map_pairs(flight, site)))
    print(
        f"a fix while tracking: {fix_ms:.1f} ms; XFeat + LighterGlue {baseline_ms:.0f} ms "
        f"for {match_count:.0f} matches; {baseline_ms / fix_ms:.1f}x"
    )


@cache
def _get_town() -> Town:
    return Town(_TOWN_SEED)


def _compare_lost_frames(site: Site) -> str:
    """After some tracked frames, GPS ends and the image is mirrored, so that nothing matches."""
    aircraft = Aircraft(_get_town(), FlightPlan())

    def make_observation(index: int) -> Observation:
        time_s = index * _FRAME_PERIOD_S
        image, sensors = aircraft.capture_frame(time_s), aircraft.sample_telemetry(time_s)
        if index < _TRACKED_FRAME_COUNT:
            return Observation("", image, sensors)
        return Observation("", cv2.flip(image, 1), replace(sensors, gps=None))

    observations = map(make_observation, range(_TRACKED_FRAME_COUNT + _LOST_FRAME_COUNT))
    durations_ms = _measure_frames_ms(_create_pipeline(site, aircraft.plan.camera), observations)
    tracked_ms = np.median(durations_ms[:_TRACKED_FRAME_COUNT])
    lost_ms = durations_ms[_TRACKED_FRAME_COUNT:]
    return (
        f"a tracked frame {tracked_ms:.1f} ms; a lost frame {lost_ms.mean():.1f} ms "
        f"({lost_ms.mean() / tracked_ms:.1f}x), at worst {lost_ms.max():.0f} ms"
    )


def lost_frame() -> None:
    print(f"1 km2: {_compare_lost_frames(build_town_site(_get_town(), with_buildings=True))}")


def _measure_live(site: Site, size: tuple[int, int]) -> None:
    aircraft, directory = Aircraft(_get_town(), FlightPlan()), Path(tempfile.mkdtemp(dir=SCRATCH))
    print(f"{size[1]}p in: {live.measure_daemon(directory, site, aircraft, size, PROVIDER)}")


def video_1080p() -> None:
    _measure_live(build_town_site(_get_town(), with_buildings=True), _FULL_HD)


def video_4k() -> None:
    _measure_live(build_town_site(_get_town(), with_buildings=True), _ULTRA_HD)


def large_site() -> None:
    """It takes several minutes."""
    write_city(_get_town(), directory := SCRATCH / "city")
    sources = ("--map", directory / "map.tif", "--buildings", directory / "buildings.geojson")
    start_s, peak_mb = time.perf_counter(), 0.0
    with subprocess.Popen(
        [sys.executable, "-m", "pilotage", "site", "build", directory / "site", *sources]
    ) as build:
        while build.poll() is None:
            with suppress(IndexError):  # the process has just ended
                peak_mb = read_resident_mb(build.pid, "VmHWM")
            time.sleep(0.5)
    print(f"100 km2 at 0.5 m: built in {time.perf_counter() - start_s:.0f} s and {peak_mb:.0f} MB")
    print(f"100 km2: {_compare_lost_frames(open_site(directory / 'site'))}")


if __name__ == "__main__":
    run_cases(replay, map_fix, lost_frame, video_1080p, video_4k, large_site)
