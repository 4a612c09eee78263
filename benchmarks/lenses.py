"""Position and names through wide lenses, beside a 72 degree one, on the same rendered flights."""

import time
from dataclasses import replace

import numpy as np

from benchmarks.common import build_town_site, run_cases
from pilotage.ground.evaluation.naming_scores import NameScore
from pilotage.ground.evaluation.position_scores import TrackScore
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.observation import Observation
from pilotage.onboard.pipeline import Pipeline
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import FRAME, Town

_GPS_OFF_S, _DURATION_S = 30, 90
_LABEL_INTERVAL_S = 5
_RATIONAL = (0.62, 0.05, 2e-4, -1e-4, 0.0, 0.93, 0.16, 3e-3)
_CAMERAS = {
    "pinhole": Camera.from_hfov(960, 540, 72),
    "rational": Camera(960, 540, 470, 470, 479.5, 269.5, _RATIONAL),
    "fisheye": Camera.from_hfov(960, 540, 140, "fisheye"),
    "widest fisheye": Camera.from_hfov(960, 540, 160, "fisheye"),
}


def _compare_lenses(town: Town, plan: FlightPlan) -> None:
    site = build_town_site(town, with_buildings=True)
    for name, camera in _CAMERAS.items():
        aircraft, pipeline = Aircraft(town, replace(plan, camera=camera)), Pipeline(site, camera)
        results, name_score, cpu_s = [], NameScore(), 0.0
        for time_s in range(_DURATION_S):
            frame, sample = aircraft.capture_frame(time_s), aircraft.sample_telemetry(time_s)
            if time_s >= _GPS_OFF_S:
                sample = replace(sample, gps=None)
            start_s = time.process_time()
            results.append(pipeline.process(Observation("", frame, sample)))
            cpu_s += time.process_time() - start_s
            if time_s >= _GPS_OFF_S and time_s % _LABEL_INTERVAL_S == 0:
                name_score.add(results[-1].tags, aircraft.compute_labels(time_s))
        truth = [FRAME.to_lat_lon(aircraft.route.get_state(t).position) for t in range(_DURATION_S)]
        score = TrackScore.from_results(
            results, site.frame.to_local(np.array(truth)), site.frame, _GPS_OFF_S
        )
        print(
            f"town {town.seed}, {name} {camera.hfov_deg:.0f} deg: {score}; {name_score}; "
            f"{1000 * cpu_s / _DURATION_S:.0f} CPU ms a frame",
            flush=True,
        )


def compare_oblique() -> None:
    _compare_lenses(Town(111, 1200), FlightPlan(pitch_deg=-50))


def compare_nadir() -> None:
    _compare_lenses(Town(112, 1200), FlightPlan(pitch_deg=-90, stabilised=False))


if __name__ == "__main__":
    run_cases(compare_oblique, compare_nadir)
