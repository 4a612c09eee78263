"""The fault matrix: whether the radius holds, and a true GPS stays trusted, under each fault."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np

from benchmarks.common import GPS_OFF_S, build_cached_site, run_cases
from benchmarks.fault_injection import Fault
from benchmarks.localization_runs import (
    FlightWithTruth,
    load_real_flight,
    render_flight,
    run_flight,
)
from benchmarks.maps import write_wrong_maps
from pilotage.ground.sites.build import SiteSources
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.simulator.aircraft import FlightPlan
from pilotage.simulator.scene.town import Town

# The campus flight reaches its height at 28 s, so both flights get 60 s of GPS from there.
_START_S, _GPS_UNTIL_S, _END_S = 28.0, 88.0, 170.0
_FAULT_S = 110.0
_FAULTS = {
    "field of view x0.7": Fault(fov_scale=0.7),
    "field of view x1.1": Fault(fov_scale=1.1),
    "field of view x1.3": Fault(fov_scale=1.3),
    "pitch -15": Fault(pitch_deg=-15),
    "pitch +15": Fault(pitch_deg=15),
    "roll -15": Fault(roll_deg=-15),
    "roll +15": Fault(roll_deg=15),
    "zoom 2x": Fault(zoom=2),
    "map 30 m off": Fault(map_offset_m=(0, 30)),
    "map 100 m off": Fault(map_offset_m=(-80, 60)),
    "compass 45": Fault(yaw_deg=45),
    "compass 180": Fault(yaw_deg=180),
    "height +30 m": Fault(height_m=30),
    "frozen": Fault(is_frozen=True),
    "cloud behind an overlay": Fault(has_cloud=True, has_overlay=True),
    "inverted": Fault(is_inverted=True),
    "24 deg lens": Fault(crop=3.4),
}
_PAIR_COUNT = 8


@cache
def _render_town_flight() -> FlightWithTruth:
    return render_flight(Town(301, 1000), FlightPlan(height_m=60, pitch_deg=-50), _END_S + 50, 1)


def _list_flights() -> list[FlightWithTruth]:
    return [load_real_flight("campus"), _render_town_flight()]


def _run_fault(flight: FlightWithTruth, name: str, fault: Fault) -> None:
    """A timed fault begins after the loss of GPS, and again while GPS is still there."""
    is_timed = fault.zoom != 1 or fault.is_frozen or fault.has_cloud
    for fault_s in (_FAULT_S, _GPS_UNTIL_S - 30) if is_timed else (0,):
        score = run_flight(flight.select(_START_S, _END_S), fault, fault_s, _GPS_UNTIL_S)
        print(f"{flight.name} | {name}{f' at {fault_s:g} s' * is_timed} | {score}", flush=True)


def single_faults() -> None:
    for flight in _list_flights():
        for name, fault in {"none": Fault(), **_FAULTS}.items():
            _run_fault(flight, name, fault)


def slow_zoom() -> None:
    for flight in _list_flights():
        for zoom, duration_s in (1.6, 10), (1.6, 20), (1.6, 40), (1.4, 60):
            fault = Fault(zoom=zoom, zoom_s=duration_s)
            _run_fault(flight, f"zoom {zoom}x in {duration_s} s", fault)


def fault_pairs() -> None:
    rng = np.random.default_rng(0)
    pairs = [
        (first, second)
        for first, second in combinations(_FAULTS, 2)
        if first.split()[0] != second.split()[0]
    ]
    for flight in _list_flights():
        for index in rng.choice(len(pairs), _PAIR_COUNT, replace=False):
            first, second = pairs[index]
            _run_fault(flight, f"{first} and {second}", _FAULTS[first].combine(_FAULTS[second]))


def gps_drift() -> None:
    cases = ((0.2, 90, 0), (0.2, 60, 200), (0.5, 120, 100), (1.0, 45, 290), (2.0, 90, 45))
    for flight in _list_flights():
        for speed_m_s, start_s, bearing_deg in cases:
            east, north = make_yaw_rotation(bearing_deg) @ [0, speed_m_s]
            part = flight.select(_START_S, start_s + 25 / speed_m_s + 20)
            score = run_flight(part, Fault(drift_m_s=(east, north)), start_s, np.inf)
            alarm_s = score.times_s[score.is_suspect].min(initial=np.inf)
            print(
                f"{flight.name} | {speed_m_s:g} m/s from {start_s} s | suspect at "
                f"{(alarm_s - start_s) * speed_m_s:.0f} m and in "
                f"{score.is_suspect[score.times_s >= alarm_s].mean():.0%} of later frames "
                f"| {score}",
                flush=True,
            )


def _iterate_wrong_map_flights() -> Iterator[FlightWithTruth]:
    for name in ("campus", "tabasalu"):
        yield load_real_flight(name)
    for seed, height_m, pitch_deg in (
        (312, 30, -90),
        (313, 30, -45),
        (314, 50, -45),
        (315, 100, -70),
        (316, 300, -90),
    ):
        yield render_flight(
            Town(seed, 1000), FlightPlan(height_m=height_m, pitch_deg=pitch_deg), 125, 2
        )


def wrong_maps() -> None:
    """The bound is the rule of three. Frames of one flight are correlated, so it is optimistic."""
    frame_count = fix_count = 0
    for flight in _iterate_wrong_map_flights():
        for name, path in write_wrong_maps(flight.site).items():
            site = build_cached_site(SiteSources((path,)))
            # Without any GPS, a rotated map cannot be told from a compass error.
            for gps_until_s in (np.inf, GPS_OFF_S if name == "rotated" else 0):
                score = run_flight(replace(flight, site=site), gps_until_s=gps_until_s)
                count = int(np.isfinite(score.errors_m).sum())
                frame_count, fix_count = frame_count + len(score.times_s), fix_count + count
                print(
                    f"{flight.name} | {name} | GPS to {gps_until_s} s | {count} fixes", flush=True
                )
    print(
        f"{fix_count} fixes in {frame_count} frames; none bounds the rate at {3 / frame_count:.2%}"
    )


if __name__ == "__main__":
    run_cases(single_faults, slow_zoom, fault_pairs, gps_drift, wrong_maps)
