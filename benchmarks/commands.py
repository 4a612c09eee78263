"""CPU time and peak memory of the commands: on small and large inputs, and to refuse others."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common import SCRATCH, measure_command, run_cases
from pilotage.simulator.aircraft import FlightPlan
from pilotage.simulator.record import record_flight
from pilotage.simulator.scene.town import FRAME, Town

_ADDRESS_SPACE_LIMIT_BYTES = 1 << 30
_BUILD = "site build refused --buildings {}"
_CHECK = "site check site --plan {} --camera camera.yaml --pitch -45"
_POINT = {"type": "Point", "coordinates": [8.5, 47.3]}
_FEATURE = json.dumps({"type": "Feature", "properties": {"name": "A"}, "geometry": _POINT})
_COLLECTION = '{"type": "FeatureCollection", "features": [%s]}'
_OVERSIZE_INPUTS: dict[str, tuple[str, Callable[[], str]]] = {
    "nested.geojson": (
        _BUILD,
        lambda: _COLLECTION % _FEATURE.replace('"A"', "[" * 2000 + "]" * 2000),
    ),
    "million.geojson": (_BUILD, lambda: _COLLECTION % ",".join([_FEATURE] * 1_000_000)),
    "six-million.csv": (_BUILD, lambda: "name,lat,lon\n" + "House,47.3,8.5\n" * 6_000_000),
    "one-line.csv": (_BUILD, lambda: "name,lat,lon" + ",x" * 50_000_000),
    "nested.kml": (_BUILD, lambda: "<kml>" + "<Folder>" * 1_000_000),
    "nested.osm": (_BUILD, lambda: '<osm version="0.6">' + "<way>" * 1_000_000),
    "nested.yaml": ("run --config {}", lambda: "site: " + "[" * 5000 + "]" * 5000),
    "aliases.yaml": (
        "doctor --config {}",
        lambda: (
            "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
        ),
    ),
    "nested.plan": (_CHECK, lambda: '{"mission":' * 5000 + "1" + "}" * 5000),
    "long.waypoints": (_CHECK, lambda: "QGC WPL 110\n" + "1 0 3 16 0 0 0 0 4 8 9 1\n" * 300_000),
}


def _write_mission(path: Path, town: Town, leg_count: int) -> None:
    points = np.random.default_rng(0).uniform(-0.4, 0.4, (leg_count + 1, 2)) * town.size_m
    rows = (
        "{} 0 3 16 0 0 0 0 {} {} 80 1\n".format(number, *FRAME.to_lat_lon(point))
        for number, point in enumerate(points, 1)
    )
    path.write_text("QGC WPL 110\n" + "".join(rows))


def _measure_commands(*commands: str) -> None:
    for command in commands:
        usage = measure_command(*command.split())
        assert usage.exit_code == 0, usage.last_line
        print(f"{command}: {usage}", flush=True)


def _measure_flight_commands(town: Town, frame_count: int, leg_count: int) -> None:
    shutil.rmtree(SCRATCH / "flight", ignore_errors=True)
    record_flight(SCRATCH / "flight", town, FlightPlan(), seconds=frame_count, fps=1)
    _write_mission(SCRATCH / "mission.waypoints", town, leg_count)
    shutil.copy(SCRATCH / "flight" / "camera.yaml", SCRATCH)
    _measure_commands(
        "site build site --map flight/map.tif --buildings flight/buildings.geojson",
        "site show site",
        _CHECK.format("mission.waypoints"),
        "replay flight --site site --out results.jsonl",
        "export results.jsonl --site site --out flight.geojson",
        "export results.jsonl --site site --out flight.mcap",
        "export results.jsonl --site site --out flight.html",
        "evaluate flight --site site",
    )


def measure_start_up() -> None:
    """Three frames and one leg over a town of 0.25 km2."""
    _measure_commands("--version", "--help", "site presets", "calibrate board")
    _measure_flight_commands(Town(1, 500), 3, 1)


def measure_large_inputs() -> None:
    """300 frames and 100 legs over a town of 4 km2."""
    _measure_flight_commands(Town(1, 2000), 300, 100)


def measure_refusals() -> None:
    for name, (command, make_content) in _OVERSIZE_INPUTS.items():
        (SCRATCH / name).write_text(make_content())
        usage = measure_command(
            *command.format(name).split(), address_space_bytes=_ADDRESS_SPACE_LIMIT_BYTES
        )
        print(f"{name}: exit {usage.exit_code}, {usage}; {usage.last_line}", flush=True)
        (SCRATCH / name).unlink()


if __name__ == "__main__":
    run_cases(measure_start_up, measure_large_inputs, measure_refusals)
