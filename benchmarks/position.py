"""Position on real flights: accuracy, hard ground, other sensors, any compass and a large site."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.common import GPS_OFF_S, build_cached_site, run_cases
from benchmarks.fault_injection import Fault
from benchmarks.keypoint_baselines import MATCHERS, estimate_position
from benchmarks.localization_runs import NO_FAULT, FlightWithTruth, load_real_flight, run_flight
from benchmarks.maps import write_large_map
from pilotage.ground.sites.build import SiteSources

_CRUISE_S = 28.0  # the campus flight's climb ends here
_BASELINE_FRAME_COUNT = 16


def _iterate_rows() -> Iterator[tuple[str, FlightWithTruth, Fault, float]]:
    """Name, flight, fault and the time at which GPS ends."""
    campus = load_real_flight("campus")
    yield "campus", campus, NO_FAULT, GPS_OFF_S
    yield "campus, every 20th frame", campus.select(stride=20), NO_FAULT, GPS_OFF_S
    yield "campus, cropped 2.5x", campus, Fault(crop=2.5), GPS_OFF_S
    yield "campus, inverted grey", campus, Fault(is_inverted=True), GPS_OFF_S
    yield "campus, false colour", campus, Fault(has_palette=True), GPS_OFF_S
    for name in ("tabasalu", "depot", "fields"):
        yield f"{name}, GPS on the first photo", load_real_flight(name), NO_FAULT, 1.0


def gps_lost() -> None:
    for name, flight, fault, gps_until_s in _iterate_rows():
        print(f"{name} | {run_flight(flight, fault, gps_until_s=gps_until_s)}", flush=True)


def keypoint_baselines() -> None:
    """Single frames of the same rows, told the position to 150 m."""
    for name, flight, fault, gps_until_s in _iterate_rows():
        assert flight.site.map
        part = flight.select(gps_until_s)
        part = part.select(stride=max(len(part.truth) // _BASELINE_FRAME_COUNT, 1))
        camera = fault.apply_to_camera(flight.camera)
        observations = list(fault.apply_to_observations(part.observations, part.site, 0))
        shares = []
        for method, match_keypoints in MATCHERS.items():
            positions = [
                estimate_position(match_keypoints, observation, camera, flight.site.map, truth, 150)
                for observation, truth in zip(observations, part.truth, strict=True)
            ]
            shares.append(f"{method} {np.mean(np.hypot(*(positions - part.truth).T) <= 15):.0%}")
        print(
            f"{name} | within 15 m, of {len(observations)} frames: {', '.join(shares)}", flush=True
        )


def any_compass() -> None:
    campus, rng = load_real_flight("campus"), np.random.default_rng(0)
    lock_frames, errors_m, misleading_count = [], [], 0
    for start_s in np.arange(_CRUISE_S, 235, 13):
        fault = Fault(yaw_deg=rng.uniform(-180, 180))
        score = run_flight(campus.select(start_s, start_s + 18), fault, gps_until_s=0)
        lock = int(np.append(np.isfinite(score.errors_m), True).argmax())
        lock_frames.append(lock + 1)
        errors_m += score.errors_m[lock:].tolist()
        misleading_count += score.misleading_count
    print(
        f"never GPS, any compass error: locked at frames {sorted(lock_frames)}; then "
        f"{np.less_equal(errors_m, 20).mean():.0%} within 20 m, misleading {misleading_count}"
    )


def large_site() -> None:
    campus = load_real_flight("campus")
    site = build_cached_site(SiteSources((write_large_map(campus.site, 10_000),)))
    truth = site.frame.to_local(np.array([o.sensors.gps for o in campus.observations]))
    flight = replace(campus, site=site, truth=truth)
    for start_s in np.arange(_CRUISE_S, 235, 40):
        started_s = time.process_time()
        score = run_flight(flight.select(start_s, start_s + 15), gps_until_s=0)
        print(
            f"100 km2, no prior, from {start_s:g} s: locked at frame "
            f"{np.append(np.isfinite(score.errors_m), True).argmax() + 1}, "
            f"{time.process_time() - started_s:.1f} CPU-s for {score}",
            flush=True,
        )


if __name__ == "__main__":
    run_cases(gps_lost, keypoint_baselines, any_compass, large_site)
