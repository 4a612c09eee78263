"""What the benchmarks share: the real data, sites built from it, and replays."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pilotage.ground.replay import replay_flight
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.formats.flight import Flight, read_flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import Result
from pilotage.onboard.utils.thread_pools import limit_thread_pools
from pilotage.simulator.scene.town import Town

limit_thread_pools()
GPS_OFF_S = 60.0
_scratch = tempfile.TemporaryDirectory(prefix="pilotage-benchmark-")
SCRATCH = Path(_scratch.name)


def get_data_directory() -> Path:
    if "PILOTAGE_DATA" not in os.environ:
        sys.exit("Skipped: PILOTAGE_DATA does not name the data directory (see docs/figures.md).")
    return Path(os.environ["PILOTAGE_DATA"])


def read_real_flight(name: str) -> Flight:
    return read_flight(get_data_directory() / "flights" / name)


@cache
def build_cached_site(sources: SiteSources) -> Site:
    return build_site(Path(tempfile.mkdtemp(dir=SCRATCH)), sources, Runtime())


@cache
def build_town_site(town: Town, with_buildings: bool) -> Site:
    directory = Path(tempfile.mkdtemp(dir=SCRATCH))
    town.write_sources(directory)
    return build_cached_site(
        SiteSources(
            (directory / "map.tif",), directory / "buildings.geojson" if with_buildings else None
        )
    )


def map_samples(flight: Flight, change: Callable[[TelemetrySample], TelemetrySample]) -> Flight:
    return replace(flight, rows=[(name, change(sensors)) for name, sensors in flight.rows])


def add_compass_error(flight: Flight, degrees: float) -> Flight:
    return map_samples(flight, lambda s: replace(s, attitude=s.attitude.add_yaw(degrees)))


def replay(flight: Flight, site: Site) -> list[Result]:
    return [result for _, result in replay_flight(flight, Pipeline(site, flight.camera, Runtime()))]


def run_cases(*cases: Callable[[], None]) -> None:
    """Run the cases named on the command line, or all."""
    by_name = {case.__name__: case for case in cases}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"The cases are: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
        sys.stdout.flush()


def read_resident_mb(pid: int, field: str = "VmRSS") -> float:
    """On Linux. `VmHWM` gives the peak."""
    return _parse_status_mb(Path(f"/proc/{pid}/status"), field)


def _parse_status_mb(path: Path, field: str) -> float:
    return int(path.read_text().partition(f"{field}:")[2].split()[0]) / 1024


@dataclass(frozen=True)
class CommandUsage:
    exit_code: int
    cpu_s: float
    peak_mb: float
    last_line: str

    def __str__(self) -> str:
        return f"{self.cpu_s:.2f} s of CPU, peak {self.peak_mb:.0f} MB"


# `ru_maxrss` would include the memory that the parent had when it forked.
_MEASURED_PROGRAM = """
import atexit, resource, shutil
resource.setrlimit(resource.RLIMIT_AS, ({0}, {0}))
atexit.register(shutil.copyfile, "/proc/self/status", "status")
import pilotage.__main__
"""


def measure_command(*arguments: str | Path, address_space_bytes: int = -1) -> CommandUsage:
    """Run `pilotage` in `SCRATCH`, on Linux."""
    command = [sys.executable, "-c", _MEASURED_PROGRAM.format(address_space_bytes), *arguments]
    start_s = sum(os.times()[2:4])
    process = subprocess.run(command, cwd=SCRATCH, capture_output=True, text=True)
    return CommandUsage(
        process.returncode,
        sum(os.times()[2:4]) - start_s,
        _parse_status_mb(SCRATCH / "status", "VmHWM"),
        process.stderr.strip().rpartition("\n")[2],
    )
