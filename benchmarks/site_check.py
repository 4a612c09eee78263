"""How well `site check` predicts which frames of a flight have a fix once GPS is lost.

The predictor gets what a plan would give it: the track, the heights and the camera's pitch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.common import SCRATCH, build_cached_site, read_real_flight, run_cases
from pilotage.ground.importers.area import Area
from pilotage.ground.sites.build import SiteSources
from pilotage.ground.sites.coverage import MatchConfidenceMap
from pilotage.ground.sites.fix_prediction import FixKind, FixPredictor
from pilotage.ground.sites.route import Route
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.observation import Observation
from pilotage.onboard.pipeline import Pipeline
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.ground import Ground
from pilotage.simulator.scene.town import Town

_GPS_DURATION_S = 3.0
_SIMULATED_DURATION_S, _SIMULATED_FPS = 40, 2.5
_TOWN_SIZE_M = 700


@dataclass(frozen=True)
class Outcome:
    name: str
    site: Site
    camera: Camera
    pitch_deg: float
    route: Route
    sources: Array  # of each frame's fix: "map", "odometry", or "" for none

    def predict_kinds(self) -> Array:
        confidence_map = MatchConfidenceMap.from_site(self.site, Runtime())
        predictor = FixPredictor(confidence_map, self.camera, Attitude(0, self.pitch_deg, 0))
        return np.array([prediction.kind for prediction in predictor.predict_route(self.route)])


def fly(name: str, site: Site, camera: Camera, observations: Iterable[Observation]) -> Outcome:
    pipeline, samples, sources = Pipeline(site, camera, Runtime()), [], []
    for observation in observations:
        samples.append(sample := observation.sensors)
        if sample.time_s - samples[0].time_s >= _GPS_DURATION_S:
            sample = replace(sample, gps=None, velocity_m_s=None)
        fix = pipeline.process(replace(observation, sensors=sample)).fix
        sources.append(fix.source if fix else "")
    points = site.frame.to_local(np.array([sample.gps for sample in samples]))
    route = Route(
        points,
        np.array([sample.height_m for sample in samples]),
        np.zeros(len(points)),
        np.array([sample.attitude.heading_deg for sample in samples]),
        np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1),
        np.ones(len(points), int),
    )
    pitch_deg = float(np.median([sample.attitude.pitch_deg for sample in samples]))
    return Outcome(name, site, camera, pitch_deg, route, np.array(sources))


def build_partial_site(map_path: Path, points: Array) -> Site:
    """The map around the first third of the latitude, longitude `points`."""
    area = Area.from_points(points[: len(points) // 3], 40, str(map_path))
    return build_cached_site(SiteSources((map_path,), area=area))


def fly_real(name: str, is_map_partial: bool = False) -> Outcome:
    flight = read_real_flight(name)
    map_path, points = flight.directory / "map.tif", np.array([s.gps for _, s in flight.rows])
    if is_map_partial:
        site = build_partial_site(map_path, points)
        return fly(f"{name}, part of the map", site, flight.camera, flight)
    return fly(name, build_cached_site(SiteSources((map_path,))), flight.camera, flight)


def fly_simulated(
    seed: int, ground: Ground, cases: Iterable[tuple[float, float, float, bool]]
) -> Iterator[Outcome]:
    """Each case is the height, the pitch, the field of view, and whether the map is partial."""
    town, directory = Town(seed, _TOWN_SIZE_M, ground=ground), SCRATCH / f"town-{seed}"
    directory.mkdir()
    town.write_sources(directory)
    times_s = np.arange(0, _SIMULATED_DURATION_S, 1 / _SIMULATED_FPS).tolist()
    for height_m, pitch_deg, hfov_deg, is_map_partial in cases:
        camera = Camera.from_hfov(640, 360, hfov_deg)
        aircraft = Aircraft(town, FlightPlan(height_m, pitch_deg=pitch_deg, camera=camera))
        name = f"{ground} {seed}, {height_m} m, pitch {pitch_deg}, {hfov_deg} deg"
        if is_map_partial:
            points = np.array([aircraft.sample_telemetry(time_s).gps for time_s in times_s])
            site, name = (
                build_partial_site(directory / "map.tif", points),
                f"{name}, part of the map",
            )
        else:
            site = build_cached_site(SiteSources((directory / "map.tif",)))
        observations = (
            Observation("", aircraft.capture_frame(t), aircraft.sample_telemetry(t))
            for t in times_s
        )
        yield fly(name, site, camera, observations)


def print_scores(outcomes: Iterable[Outcome]) -> None:
    totals = np.zeros(4, int)
    for outcome in outcomes:
        is_passed, has_fix = outcome.predict_kinds() != FixKind.NONE, outcome.sources != ""
        counts = [len(has_fix), is_passed.sum(), has_fix.sum(), (is_passed & has_fix).sum()]
        print("{}: {} frames, {} passed, {} with a fix, {} both".format(outcome.name, *counts))
        totals += counts
    frame_count, passed_count, fix_count, both_count = totals
    print(
        f"Of {frame_count} frames: {both_count / passed_count:.1%} of those passed have a fix; "
        f"{both_count / fix_count:.1%} of those with a fix are passed"
    )


def real_flights() -> None:
    cases = [("campus", False), ("campus", True), ("suburb", False), ("tabasalu", False)]
    print_scores(fly_real(*case) for case in [*cases, ("depot", False), ("fields", False)])


# The thresholds were chosen on seeds 301 to 304, and on none of these.
SIMULATED_CASES: dict[tuple[int, Ground], list[tuple[float, float, float, bool]]] = {
    (311, "town"): [(100, -50, 72, True), (45, -90, 72, False), (25, -45, 72, False)],
    (312, "town"): [(70, -35, 90, False), (90, -70, 30, False), (15, -90, 72, False)],
    (313, "forest"): [(110, -90, 72, False), (55, -60, 72, False)],
    (314, "farmland"): [(120, -45, 72, False), (50, -90, 72, False)],
}


def simulated_flights() -> None:
    print_scores(o for key, cases in SIMULATED_CASES.items() for o in fly_simulated(*key, cases))


if __name__ == "__main__":
    run_cases(real_flights, simulated_flights)
