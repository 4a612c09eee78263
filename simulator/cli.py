"""`pilotage demo`, `sim` and `render`."""

import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
from pydantic import ValidationError

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import CotSettings, MountKind
from pilotage.onboard.utils.progress import show_progress_bar
from pilotage.simulator.scenarios.scenario import (
    CAMERA_FAULTS,
    SCENARIO_NAMES,
    VEHICLE_PROFILES,
    CameraFault,
    Scenario,
    VehicleKind,
)
from pilotage.simulator.scene.ground import Ground

if TYPE_CHECKING:
    from pilotage.simulator.scenarios.outcome import Outcome


def _make_range(low: float, high: float) -> Callable[[str], float]:
    """An option type that, unlike `click.FloatRange`, refuses NaN."""

    def number(text: str) -> float:
        if not low <= float(text) <= high:
            raise ValueError(f"{text} is not in the range {low:g} to {high:g}")
        return float(text)

    return number


PATH, PORT = click.Path(path_type=Path), click.IntRange(1, 65534)
_ground_option = click.option(
    "--ground", type=click.Choice(get_args(Ground)), default="town", show_default=True
)
_seed_option = click.option(
    "--seed", type=click.IntRange(0), default=1, show_default=True, help="Picks the town."
)
_seconds_option = click.option(
    "--seconds", type=_make_range(1, 3600), default=60, show_default=True
)


@click.command()
@_seconds_option
@_seed_option
@click.option("--out", type=PATH, default="pilotage-demo", show_default=True)
@click.option("--cot", "cot_url", metavar="udp://HOST:PORT", help="Send Cursor on Target there.")
def demo(seconds: float, seed: int, out: Path, cot_url: str | None) -> None:
    """Fly the daemon over a simulated town, and lose GPS on the way."""
    from pilotage.simulator.demo import Demo

    try:
        cot = None if cot_url is None else CotSettings(url=cot_url)
    except ValidationError:
        raise PilotageError(
            f"--cot takes udp://HOST:PORT or tcp://HOST:PORT, not {cot_url!r}"
        ) from None
    _unwind_on_sigterm()
    Demo(seconds, seed, out, cot=cot).run()


def _unwind_on_sigterm() -> None:
    """Child processes would otherwise outlive this one."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@click.command(context_settings={"show_default": True})
@click.option("--scenario", "name", type=click.Choice(SCENARIO_NAMES), default="loss")
@click.option("--vehicle", type=click.Choice(get_args(VehicleKind)), default="copter")
@click.option("--connect", default="127.0.0.1:5760", help="The first port of a running SITL.")
@click.option("--binary", type=PATH, help="Start this SITL binary instead, in lock step.")
@click.option("--defaults", type=PATH, help="ArduPilot's .parm file, if not in the binary's tree.")
@click.option("--stand-in", is_flag=True, help="Fly the built-in mock autopilot instead.")
@click.option("--real-time", "is_real_time", is_flag=True, help="Run the daemon's own process.")
@_seed_option
@_ground_option
@click.option("--site", "site_directory", type=PATH, help="Rehearse over this site's map.")
@click.option("--plan", "plan_path", type=PATH, help="Fly this mission instead of a square.")
@click.option("--camera", "camera_path", type=PATH, help="Render through this calibration.")
@click.option("--mount", "mount_kind", type=click.Choice(get_args(MountKind)), default="fixed")
@click.option("--pitch", "pitch_deg", type=_make_range(-90, -10), default=-75, help="Degrees.")
@click.option("--fps", "frame_rate_hz", type=_make_range(2, 25), default=5)
@click.option(
    "--length", "length_m", type=_make_range(200, 50_000), help="Copter 2000, plane 3500."
)
@click.option("--height", "height_m", type=_make_range(15, 200), help="Copter 80, plane 150.")
@click.option("--speed", "speed_m_s", type=_make_range(2, 35), help="m/s: copter 10, plane 25.")
@click.option(
    "--fault-after", "fault_after_m", type=_make_range(0, 1e5), help="Copter 300, plane 1000."
)
@click.option("--wind", "wind_m_s", type=_make_range(0, 15), default=5, help="m/s.")
@click.option(
    "--hover-seconds", "hover_s", type=_make_range(0, 3600), default=0, help="After the fault."
)
@click.option("--low-height", "low_height_m", type=_make_range(15, 200), default=25, help="In low.")
@click.option(
    "--spoof-speed", "spoof_speed_m_s", type=_make_range(0.1, 4), default=1, help="m/s, in spoof."
)
@click.option(
    "--launch-error", "launch_error_m", type=_make_range(0, 200), default=0, help="In no-gps."
)
@click.option("--camera-fault", metavar="KIND[=VALUE]", help=f"{', '.join(CAMERA_FAULTS)}.")
@click.option("--aided/--unaided", "is_aided", default=True)
@click.option("--land/--hover", "lands", default=True, help="How the mission ends.")
@click.option("--buildings/--no-buildings", "has_buildings", default=True)
@click.option(
    "--outputs/--no-outputs", "has_outputs", default=True, help="Streams, recording and plot."
)
@click.option("--mavlink-port", type=PORT, default=14550, help="The ground station's.")
@click.option("--video-port", type=PORT, default=5600)
@click.option("--out", type=PATH, default="pilotage-sim")
def sim(
    connect: str,
    binary: Path | None,
    defaults: Path | None,
    stand_in: bool,
    out: Path,
    **options: Any,
) -> "Outcome":
    """Fly an autopilot on the daemon, through a fault. Distances are in metres."""
    from pilotage.onboard.sinks.recording.store import create_run_directory
    from pilotage.onboard.utils.thread_pools import limit_thread_pools
    from pilotage.simulator.scenarios.runner import load_inputs, run_scenario
    from pilotage.simulator.scenarios.vehicle import LockStepMock, Vehicle
    from pilotage.simulator.sitl.attached import AttachedSitl, parse_address
    from pilotage.simulator.sitl.process import SitlProcess, find_defaults

    if stand_in and binary:
        raise PilotageError("--stand-in and --binary each choose the autopilot: give one")
    is_attached = not (stand_in or binary)
    scenario = create_scenario(options, is_attached)
    inputs, urls = load_inputs(scenario), parse_address(connect)
    if binary:
        binary = binary.resolve(strict=True)
        defaults_text = (defaults or find_defaults(binary, scenario)).read_text()
    _unwind_on_sigterm()
    limit_thread_pools()
    vehicle: Vehicle | None = AttachedSitl(*urls) if is_attached else None
    directory = create_run_directory(out)
    (out / "outcome.json").unlink(missing_ok=True)  # a failed run must not leave an earlier one's
    if binary:
        vehicle = SitlProcess(scenario, inputs.start, binary, defaults_text, directory / "sitl")
    with closing(vehicle or LockStepMock(scenario, inputs.start)) as vehicle:
        outcome = run_scenario(scenario, inputs, vehicle, directory, click.echo)
    shutil.copy(directory / "outcome.json", out)
    click.echo("\n".join([*outcome.notes, str(outcome)]))
    click.echo(f"Saved the site, the results and outcome.json in {directory}")
    return outcome


def create_scenario(options: dict[str, Any], is_attached: bool) -> Scenario:
    profile = VEHICLE_PROFILES[options["vehicle"]]
    for name in ("length_m", "height_m", "speed_m_s"):
        options[name] = getattr(profile, name) if options[name] is None else options[name]
    options["camera_fault"] = options["camera_fault"] and CameraFault.parse(options["camera_fault"])
    options["is_real_time"] |= is_attached
    scenario = Scenario(**options)
    if scenario.boots_without_gps and is_attached:
        raise PilotageError("--scenario no-gps starts at power-on: give --binary or --stand-in")
    return scenario


@click.command()
@click.argument("directory", metavar="FLIGHT", type=PATH)
@_seconds_option
@_seed_option
@click.option("--fps", type=_make_range(0.1, 60), default=2, show_default=True)
@click.option("--height", type=_make_range(15, 500), default=110, show_default=True, help="Metres.")
@click.option(
    "--pitch",
    type=_make_range(-90, 0),
    default=-50,
    show_default=True,
    help="Degrees; -90 looks down.",
)
@_ground_option
def render(
    directory: Path,
    seconds: float,
    seed: int,
    fps: float,
    height: float,
    pitch: float,
    ground: Ground,
) -> None:
    """Record a simulated flight, with its map, buildings and truth, in a new directory."""
    from pilotage.simulator.aircraft import FlightPlan, clear_route
    from pilotage.simulator.record import record_flight
    from pilotage.simulator.scene.town import Town

    if directory.exists() and any(directory.iterdir()):
        raise PilotageError(f"{directory} is not empty")
    plan = FlightPlan(height_m=height, pitch_deg=pitch)
    record_flight(
        directory,
        clear_route(Town(seed, ground=ground), plan, seconds),
        plan,
        seconds,
        fps,
        show_progress_bar,
    )
