"""Assembles one scenario, flies it and saves its outcome."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from pilotage.ground.sites.plan import read_plan
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site, open_site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.result import Result
from pilotage.simulator.mock_autopilot.flying import DEFAULT_START
from pilotage.simulator.mock_autopilot.streams import Location
from pilotage.simulator.scenarios import flight
from pilotage.simulator.scenarios.camera import SimulatedCamera, load_camera
from pilotage.simulator.scenarios.companion import (
    LockStepCompanion,
    ProcessCompanion,
    make_settings_writer,
)
from pilotage.simulator.scenarios.environment import drape_site, generate_town
from pilotage.simulator.scenarios.faults import FaultInjector
from pilotage.simulator.scenarios.ground_truth import GroundTruthMonitor
from pilotage.simulator.scenarios.mission import (
    FlightRoute,
    add_manoeuvres,
    convert_mission,
    plan_circuit,
)
from pilotage.simulator.scenarios.outcome import Outcome, score_flight
from pilotage.simulator.scenarios.scenario import Scenario
from pilotage.simulator.scenarios.simulation import Simulation
from pilotage.simulator.scenarios.vehicle import Vehicle
from pilotage.simulator.udp import UdpTransport, bind_loopback_socket

_MAX_FAULT_FRACTION = 0.8
_MAX_HOME_DISTANCE_M = 50.0
_SLOW_FRAME_FACTOR = 1.25


@dataclass(frozen=True)
class FlightInputs:
    """What the user's files say. They are all read and checked before anything starts."""

    site: Site | None
    lens: Camera
    route: FlightRoute
    start: Location


def load_inputs(scenario: Scenario) -> FlightInputs:
    site = open_site(scenario.site_directory) if scenario.site_directory else None
    home, home_amsl_m = DEFAULT_START.position, None
    if scenario.plan_path:
        mission = read_plan(scenario.plan_path)
        home, home_amsl_m, route = mission.home, mission.home_amsl_m, convert_mission(mission, site)
    else:
        route = plan_circuit(scenario)
        if site and site.map:
            home = site.frame.to_lat_lon(site.map.bounds.reshape(2, 2).mean(axis=0))
    if site and site.elevation:
        home_amsl_m = float(site.elevation.interpolate(site.frame.to_local(home)))
    if scenario.get_fault_distance_m(route.length_m) > _MAX_FAULT_FRACTION * route.length_m:
        raise PilotageError(
            f"--fault-after must be within the first 80% of the route's {route.length_m:.0f} m"
        )
    start = Location(home, DEFAULT_START.amsl_m if home_amsl_m is None else home_amsl_m)
    return FlightInputs(site, load_camera(scenario), add_manoeuvres(route, scenario), start)


def _get_launch_point(scenario: Scenario, frame: LocalFrame) -> LatLon | None:
    """The point that the operator states, `launch_error_m` from the pad."""
    if not scenario.boots_without_gps:
        return None
    bearing = np.random.default_rng([scenario.seed, 16]).uniform(0, 2 * np.pi)
    return frame.to_lat_lon(scenario.launch_error_m * np.array([np.sin(bearing), np.cos(bearing)]))


def describe_speed(scenario: Scenario, frame_time_s: float | None) -> list[str]:
    """A note, if this computer cannot process frames at the camera's rate."""
    period_s = 1 / scenario.frame_rate_hz
    if frame_time_s is None or frame_time_s < _SLOW_FRAME_FACTOR * period_s:
        return []
    consequence = (
        "The daemon skipped frames, which affects this outcome."
        if scenario.is_real_time
        else "Lock step waited for each frame, so this outcome is unaffected."
    )
    return [
        f"This computer is too slow for real time: a frame took {1000 * frame_time_s:.0f} ms, "
        f"and the camera gives one every {1000 * period_s:.0f} ms. {consequence}"
    ]


def _save_tracks(directory: Path, truth: GroundTruthMonitor, results: Sequence[Result]) -> None:
    (directory / "results.jsonl").write_text("".join(r.to_json() + "\n" for r in results), "utf-8")
    estimates = np.array(truth.estimates)
    rows = np.column_stack([estimates, truth.interpolate_track(estimates[:, 0])])
    header = "time_s,estimated_east_m,estimated_north_m,east_m,north_m,up_m"
    np.savetxt(directory / "track.csv", rows, "%.3f", ",", header=header, comments="")


def _draw_plot(path: Path, site: Site, truth: GroundTruthMonitor, results: list[Result]) -> None:
    from pilotage.ground.report import draw_report  # matplotlib takes a second to import

    positions = truth.interpolate_track(np.array([result.time_s for result in results]))
    reference = site.frame.to_local(np.array([truth.frame.to_lat_lon(p) for p in positions]))
    draw_report(path, site, results, reference, "the true position")


@contextmanager
def _redirect_daemon_log(path: Path) -> Iterator[None]:
    """In lock step the daemon's workers log in this process."""
    logger = logging.getLogger("pilotage.onboard")
    with closing(logging.FileHandler(path, encoding="utf-8")) as handler:
        logger.addHandler(handler)
        logger.propagate = False
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.propagate = True


def run_scenario(
    scenario: Scenario,
    inputs: FlightInputs,
    vehicle: Vehicle,
    directory: Path,
    report: Callable[[str], None],
) -> Outcome:
    """Leave the site, the daemon's files, the tracks and `outcome.json` in `directory`."""
    route = inputs.route
    with ExitStack() as stack:
        stack.enter_context(_redirect_daemon_log(directory / "daemon.log"))
        ground_station = None
        if scenario.has_outputs:
            ground_station = UdpTransport(bind_loopback_socket(), scenario.mavlink_port)
            stack.callback(ground_station.close)
        simulation = Simulation(scenario, vehicle, ground_station)
        flight.connect_vehicle(scenario, simulation)
        frame = simulation.truth.frame
        if inputs.site:
            distance_m = np.linalg.norm(frame.to_local(inputs.start.position))
            if distance_m > _MAX_HOME_DISTANCE_M:
                raise PilotageError(
                    f"the vehicle is {distance_m:.0f} m from the route's home: "
                    "start SITL with --home {:.7f},{:.7f},{:.1f},0".format(
                        *inputs.start.position, inputs.start.amsl_m
                    )
                )
            environment = drape_site(scenario, inputs.site, route, frame, directory)
        else:
            report("Building the town")
            environment = generate_town(scenario, route, frame, directory)
        camera = SimulatedCamera(scenario, inputs.lens, environment, simulation.truth)
        camera.capture_frame(simulation.now_s)  # compiles the renderer

        report("Taking off once the daemon and the autopilot are ready")
        flight.prepare_vehicle(scenario, simulation, route)
        launch_point = _get_launch_point(scenario, frame)
        write_settings = make_settings_writer(
            scenario, camera, environment.site.directory, launch_point, directory
        )
        companion_class = ProcessCompanion if scenario.is_real_time else LockStepCompanion
        companion = companion_class(scenario, camera, write_settings)
        stack.callback(companion.close)
        simulation.attach_companion(companion, camera.mount)
        flight.take_off(scenario, simulation)
        injector = FaultInjector(scenario, route.length_m, simulation.pilot, companion, camera)
        log = flight.MissionMonitor(scenario, simulation, route, injector, report).fly_mission()

    results, frame_time_s = companion.get_results(), companion.get_frame_time_s()
    notes = [*environment.notes, *describe_speed(scenario, frame_time_s)]
    if scenario.name == "no-gps" and not scenario.boots_without_gps:
        notes.append("ArduPlane cannot take off without GPS: it was lost at the take-off's end.")
    outcome = score_flight(simulation, log, route, results, frame_time_s, notes)
    (directory / "outcome.json").write_text(json.dumps(asdict(outcome), indent=2))
    _save_tracks(directory, simulation.truth, results)
    if results and scenario.has_outputs:
        _draw_plot(directory / "track.png", environment.site, simulation.truth, results)
    return outcome
