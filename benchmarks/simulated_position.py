"""Position over simulated ground that no network has seen, against exact truth."""

from functools import partial
from itertools import product
from unittest.mock import patch

from benchmarks.common import run_cases
from benchmarks.localization_runs import render_flight, run_flight
from pilotage.onboard.localization.match_schedule import MatchSchedule
from pilotage.simulator.aircraft import FlightPlan, clear_route
from pilotage.simulator.scene.town import Town

_DURATION_S = 120.0  # half of it with GPS
_VIDEO_DURATION_S = 24.0


def _print_flight(town: Town, plan: FlightPlan, fps: float) -> None:
    flight = render_flight(clear_route(town, plan, _DURATION_S), plan, _DURATION_S, fps)
    print(f"{flight.name} | {run_flight(flight)}", flush=True)


def low_flight() -> None:
    for seed in (411, 412, 421, 422):  # the first two guided the design
        town = Town(seed, 750)
        for height_m, pitch_deg in product((20, 30), (-90, -45, -20)):
            _print_flight(town, FlightPlan(height_m, speed_m_s=8, pitch_deg=pitch_deg), fps=2)


def high_flight() -> None:
    town = Town(403, 1500)
    for height_m, pitch_deg in product((120, 300), (-90, -45, -20)):
        _print_flight(town, FlightPlan(height_m, pitch_deg=pitch_deg), fps=1)


def ground_types() -> None:
    for town in (
        Town(404, ground="forest"),
        Town(405, ground="farmland"),
        Town(406, ground="snow"),
    ):
        for pitch_deg in (-90, -50):
            _print_flight(town, FlightPlan(pitch_deg=pitch_deg), fps=1)


def compare_match_schedules() -> None:
    """30 frames a second, against matching every frame. GPS lasts for half of the flight."""
    for seed, height_m, pitch_deg in (431, 90, -45), (434, 40, -90), (432, 30, -90), (433, 25, -45):
        plan = FlightPlan(height_m, pitch_deg=pitch_deg)
        town = clear_route(Town(seed, 750), plan, _VIDEO_DURATION_S)
        flight = render_flight(town, plan, _VIDEO_DURATION_S, fps=30)
        run = partial(run_flight, flight, gps_until_s=_VIDEO_DURATION_S / 2)
        print(f"{flight.name} | default | {run()}", flush=True)
        with patch.object(MatchSchedule, "extrapolate_match", return_value=None):
            print(f"{flight.name} | every frame | {run()}", flush=True)


if __name__ == "__main__":
    run_cases(low_flight, high_flight, ground_types, compare_match_schedules)
