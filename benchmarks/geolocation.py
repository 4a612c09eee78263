"""Geolocation of pixels without GPS: in the simulator, and against the campus map."""

import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import GPS_OFF_S, SCRATCH, build_cached_site, read_real_flight, run_cases
from pilotage.ground.sites.build import SiteSources
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geolocation.camera_state import GroundPoint
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.observation import Observation
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import Result
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.scene.town import FRAME, Town

_MAX_RANGE_M = 300.0
_OPEN_GROUND_M = 0.5  # above the terrain
_PATCH_CELLS, _SEARCH_CELLS = 40, 40  # half widths
_MAX_DISAGREEMENT_CELLS = 2


def _summarize(name: str, rows: list[tuple[float, float]]) -> None:
    errors_m, radii_m = np.array(rows).T
    print(
        f"{name}: {len(rows)} points, median {np.median(errors_m):.1f} m, "
        f"p95 {np.percentile(errors_m, 95):.1f} m; {np.mean(errors_m <= radii_m):.0%} inside a "
        f"median radius of {np.median(radii_m):.1f} m",
        flush=True,
    )


def _to_local(frame: LocalFrame, point: GroundPoint) -> Array:
    return frame.to_local(LatLon(point.lat, point.lon))


def _fly_town(seed: int, plan: FlightPlan, has_elevation: bool) -> None:
    town, directory = Town(seed, 750), Path(tempfile.mkdtemp(dir=SCRATCH))
    town.write_sources(directory)
    site = build_cached_site(
        SiteSources(
            (directory / "map.tif",),
            directory / "buildings.geojson",
            elevations=(directory / "elevation.tif",) if has_elevation else (),
        )
    )
    aircraft, renderer, camera = Aircraft(town, plan), Renderer(town.world), plan.camera
    pipeline, rng = Pipeline(site, camera), np.random.default_rng(seed)
    open_rows: list[tuple[float, float]] = []
    other_rows: list[tuple[float, float]] = []
    for time_s in np.arange(GPS_OFF_S - 30, GPS_OFF_S + 40).tolist():
        sensors = aircraft.sample_telemetry(time_s)
        sensors = sensors if time_s < GPS_OFF_S else replace(sensors, gps=None)
        result = pipeline.process(Observation("", aircraft.capture_frame(time_s), sensors))
        if time_s < GPS_OFF_S or time_s % 3:
            continue
        pose = aircraft.get_camera_pose(time_s)
        inverse_depth = renderer.render(camera, pose).inverse_depth
        for x, y in rng.integers(0, [camera.width, camera.height], (25, 2)).tolist():
            offset = pose.attitude.optical_to_world @ camera.unproject(np.array([[x, y]]))[0]
            if np.linalg.norm(offset) > _MAX_RANGE_M * inverse_depth[y, x]:
                continue
            truth, point = (
                pose.position + offset / inverse_depth[y, x],
                pipeline.geolocate(result, x, y),
            )
            row = (np.inf, 0.0)
            if point:
                row = float(np.linalg.norm(_to_local(FRAME, point) - truth[:2])), point.radius_m
            is_open = truth[2] - town.world.terrain.interpolate(truth[:2]) < _OPEN_GROUND_M
            (open_rows if is_open else other_rows).append(row)
    name = (
        f"town {seed}, {-plan.pitch_deg:g} deg down, {'with' if has_elevation else 'no'} elevation"
    )
    _summarize(f"{name}, open ground", open_rows)
    _summarize(f"{name}, buildings and trees", other_rows)


def simulated() -> None:
    _fly_town(201, FlightPlan(), has_elevation=False)
    _fly_town(202, FlightPlan(pitch_deg=-35), has_elevation=True)
    _fly_town(203, FlightPlan(pitch_deg=-90, height_m=80), has_elevation=False)
    _fly_town(204, FlightPlan(pitch_deg=-35), has_elevation=False)


def _compute_features(image: Image) -> tuple[Array, Array]:
    """Band-passed intensity, and gradient orientation regardless of the contrast's sign."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32)
    intensity = cv2.GaussianBlur(grey, (0, 0), 1.5)
    gradient = cv2.Sobel(intensity, -1, 1, 0) + 1j * cv2.Sobel(intensity, -1, 0, 1)
    double_angle = gradient**2 / (np.abs(gradient) ** 2 + 40**2)
    edges = np.dstack([double_angle.real, double_angle.imag]).astype(np.float32)
    return intensity - cv2.GaussianBlur(grey, (0, 0), 8), edges


def _measure_landmark(
    pipeline: Pipeline,
    result: Result,
    image: Image,
    pixel: Array,
    frame: LocalFrame,
    imagery: Raster,
) -> tuple[float, float] | None:
    """The distance from the geolocated pixel to where two correlations both find it on the map."""
    point = pipeline.geolocate(result, *pixel)
    if point is None or result.camera is None or point.range_m > _MAX_RANGE_M:
        return None
    position = _to_local(frame, point) + result.camera.map_offset_m
    column, row = imagery.grid.to_cells(position).round().astype(int).tolist()
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * _PATCH_CELLS
    world = imagery.grid.to_world(corners + np.array([column, row])) - result.camera.map_offset_m
    pixels = pipeline.geolocator.project(
        result.camera, [replace(point, **frame.to_lat_lon(p)._asdict()) for p in world]
    )
    if np.isnan(pixels).any():
        return None
    warp = cv2.getPerspectiveTransform(
        pixels.astype(np.float32), (corners + _PATCH_CELLS).astype(np.float32)
    )
    patch = cv2.warpPerspective(image, warp, (2 * _PATCH_CELLS + 1,) * 2)
    half = _PATCH_CELLS + _SEARCH_CELLS
    window = imagery.read_window(column - half, row - half, 2 * half + 1, 2 * half + 1)
    first, second = (
        np.array(cv2.minMaxLoc(cv2.matchTemplate(*pair, cv2.TM_CCOEFF_NORMED))[3])
        for pair in zip(_compute_features(window), _compute_features(patch), strict=True)
    )
    if np.linalg.norm(first - second) > _MAX_DISAGREEMENT_CELLS:
        return None
    error_m = np.linalg.norm((first + second) / 2 - _SEARCH_CELLS) * imagery.grid.step_m
    return float(error_m), point.radius_m


def campus() -> None:
    flight = read_real_flight("campus").drop_gps_from(GPS_OFF_S)
    site = build_cached_site(
        SiteSources((flight.directory / "map.tif",), flight.directory / "buildings.geojson")
    )
    assert site.map
    pipeline, rng = Pipeline(site, flight.camera), np.random.default_rng(0)
    size, rows = [flight.camera.width, flight.camera.height], []
    for index, observation in enumerate(flight):
        result = pipeline.process(observation)
        if result.time_s >= GPS_OFF_S and index % 4 == 0 and observation.frame is not None:
            image = cv2.GaussianBlur(observation.frame, (0, 0), 1)
            for pixel in rng.uniform(0, size, (30, 2)):
                if row := _measure_landmark(pipeline, result, image, pixel, site.frame, site.map):
                    rows.append(row)
    _summarize("campus, against the map", rows)


if __name__ == "__main__":
    run_cases(simulated, campus)
