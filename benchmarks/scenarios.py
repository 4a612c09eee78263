"""Whole missions in lock step. Each line that it prints ends with the command that repeats it.

    python -m benchmarks.scenarios healthy --flights 100 --jobs 8
    python -m benchmarks.scenarios targets --flights 5 --sitl ardupilot/build/sitl/bin

`healthy` and `denied` fly random flights; `cases` and `targets` fly each row `--flights` times.
"""

import io
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np

from pilotage.onboard.errors import PilotageError
from pilotage.simulator.cli import sim
from pilotage.simulator.scenarios.outcome import Outcome

_MAX_OUTSIDE_FRACTION = 0.1
_SPOOF_DETECTION_M = 25.0
_WITHDRAWAL_RADIUS_M = 25.0
_FAULT_VALUES = {
    "fov": (0.7, 1.3),
    "pitch": (-15, 15),
    "roll": (-15, 15),
    "yaw": (-180, 180),
    "delay": (0.05, 0.5),
    "map-offset": (15, 100),
    "zoom": (1.1, 2),
    "blur": (1, 8),
    **dict.fromkeys(("freeze", "dark", "cloud", "invert"), (5, 40)),
}


@dataclass(frozen=True)
class Flight:
    options: str
    check: Callable[[Outcome], bool]


def stays_on_gps(outcome: Outcome) -> bool:
    return outcome.has_completed and not outcome.has_left_gps


def keeps_radius(outcome: Outcome) -> bool:
    is_calibrated = outcome.outside_radius_count <= _MAX_OUTSIDE_FRACTION * outcome.fix_count
    return is_calibrated and not outcome.misleading_count


def is_bounded_or_withdrawn(outcome: Outcome) -> bool:
    """The radius holds, and the autopilot is never far off unless its failsafe acts."""
    is_near = outcome.worst_m < _SPOOF_DETECTION_M + _WITHDRAWAL_RADIUS_M
    return keeps_radius(outcome) and (outcome.has_failsafed or (outcome.has_completed and is_near))


def finishes_within_radius(outcome: Outcome) -> bool:
    return outcome.has_completed and keeps_radius(outcome)


def lands_on_pad(outcome: Outcome) -> bool:
    distance_m = outcome.landed_from_home_m
    return outcome.has_completed and distance_m is not None and distance_m <= 1


def meets_jamming_target(outcome: Outcome) -> bool:
    return outcome.has_completed and outcome.rms_m <= 2


def feeds_after_restart(outcome: Outcome) -> bool:
    gap_s = outcome.restart_feed_gap_s
    return outcome.has_completed and gap_s is not None and gap_s <= 3


def meets_plane_target(outcome: Outcome) -> bool:
    return outcome.has_completed and outcome.rms_m <= 4


_TABLES = {
    "cases": {
        "low": Flight("--scenario low --length 800 --fault-after 300 --hover", stays_on_gps),
        "zoom": Flight(
            "--scenario zoom --pitch -45 --length 400 --fault-after 300 --hover-seconds 30 --hover",
            stays_on_gps,
        ),
        "healthy": Flight("--scenario healthy --height 50 --length 1200 --hover", stays_on_gps),
        "freeze": Flight("--scenario freeze --length 500 --fault-after 250 --hover", stays_on_gps),
        "fov": Flight(
            "--scenario healthy --camera-fault fov=1.25 --length 500 --hover", stays_on_gps
        ),
        "plane": Flight(
            "--vehicle plane --scenario zoom --length 2000 --fault-after 1000", stays_on_gps
        ),
        "spoof": Flight(
            "--scenario spoof --length 900 --fault-after 350 --hover", is_bounded_or_withdrawn
        ),
    },
    "targets": {
        "no-gps": Flight("--scenario no-gps", lands_on_pad),
        "launch-error": Flight("--scenario no-gps --launch-error 50 --length 400", lands_on_pad),
        "jam": Flight("--scenario jam --length 1000", meets_jamming_target),
        "blind": Flight("--scenario blind-stretch --length 800 --hover", finishes_within_radius),
        # The view has no ground detail for 10 s from the kill, so no match can restart the feed.
        "restart": Flight(
            "--scenario restart --camera-fault cloud=10 --height 60 --length 600 --hover",
            feeds_after_restart,
        ),
        "restart-farmland": Flight(
            "--scenario restart --ground farmland --height 60 --length 700 --hover",
            feeds_after_restart,
        ),
        "plane": Flight("--vehicle plane --length 11000", meets_plane_target),
    },
}


def draw_flight(suite: str, seed: int) -> Flight:
    """A flight with a healthy GPS always has a camera fault; half of the others have one."""
    rng = np.random.default_rng([seed, suite == "healthy"])
    name = "healthy" if suite == "healthy" else rng.choice(["loss", "jam", "spoof"])
    options = [
        f"--scenario {name} --seed {seed} --hover",
        f"--height {np.exp(rng.uniform(np.log(15), np.log(200))):.0f}",
        f"--pitch {rng.uniform(-90, -40):.0f} --wind {rng.uniform(0, 8):.0f}",
        f"--mount {rng.choice(['fixed', 'stabilised'])}",
        f"--ground {rng.choice(['town', 'town', 'forest', 'farmland', 'snow'])}",
    ]
    length_m = 600 if name == "spoof" else 400
    if rng.random() < 0.2:
        options.append("--vehicle plane --length 1500 --fault-after 800")
    else:
        options.append(f"--length {length_m} --fault-after {rng.uniform(100, 200):.0f}")
    if name == "spoof":
        options.append(f"--spoof-speed {rng.uniform(0.5, 2):.1f}")
    if suite == "healthy" or rng.random() < 0.5:
        kind = str(rng.choice(list(_FAULT_VALUES)))
        options.append(f"--camera-fault {kind}={rng.uniform(*_FAULT_VALUES[kind]):.2f}")
    return Flight(
        " ".join(options), stays_on_gps if suite == "healthy" else is_bounded_or_withdrawn
    )


def list_flights(suite: str, seeds: range, rows: tuple[str, ...]) -> Iterator[Flight]:
    for seed in seeds:
        if suite not in _TABLES:
            yield draw_flight(suite, seed)
        for name, row in _TABLES.get(suite, {}).items():
            if not rows or name in rows:
                yield Flight(f"{row.options} --seed {seed}", row.check)


def fly(output_directory: Path | None, arguments: list[str]) -> Outcome | str:
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        arguments = [*arguments, "--out", str(output_directory or scratch)]
        try:
            outcome: Outcome = sim.main(arguments, standalone_mode=False)
        except PilotageError as error:
            return str(error)
    return outcome


@click.command(help=__doc__)
@click.argument("suite", type=click.Choice(["healthy", "denied", *_TABLES]))
@click.option("--flights", "flight_count", type=click.IntRange(1), default=5, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=100, show_default=True)
@click.option("--row", "rows", multiple=True, help="Only this row of `cases` or `targets`.")
@click.option("--fps", default=5.0, show_default=True)
@click.option("--jobs", "job_count", type=click.IntRange(1), default=1, show_default=True)
@click.option("--sitl", type=Path, help="The directory of arducopter and arduplane; else the mock.")
@click.option("--out", "output_directory", type=Path, help="Keep each flight's files there.")
def main(
    suite: str,
    flight_count: int,
    first_seed: int,
    rows: tuple[str, ...],
    fps: float,
    job_count: int,
    sitl: Path | None,
    output_directory: Path | None,
) -> None:
    flights = list(list_flights(suite, range(first_seed, first_seed + flight_count), rows))
    commands = []
    for flight in flights:
        binary_name = "arduplane" if "--vehicle plane" in flight.options else "arducopter"
        autopilot = ["--binary", str(sitl / binary_name)] if sitl else ["--stand-in"]
        common = ["--fps", f"{fps:g}", "--no-buildings", "--no-outputs"]
        commands.append([*autopilot, *flight.options.split(), *common])
    pass_count = 0
    with ProcessPoolExecutor(job_count) as pool:
        outcomes = pool.map(partial(fly, output_directory), commands)
        for flight, command, outcome in zip(flights, commands, outcomes, strict=True):
            has_passed = isinstance(outcome, Outcome) and flight.check(outcome)
            pass_count += has_passed
            status = "pass" if has_passed else "FAIL"
            print(f"{status}: {outcome} | pilotage sim {' '.join(command)}", flush=True)
    print(f"{suite}: {pass_count} of {len(flights)} flights passed")


if __name__ == "__main__":
    main()
