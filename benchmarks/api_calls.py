"""The time of each call of the Python API, imports included, and the program's peak memory.

Usage: python -m benchmarks.api_calls SITE FLIGHT. It processes the first 100 frames.
"""

import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import pilotage

_MAX_FRAME_COUNT = 100


def measure_calls(site_directory: Path, flight_path: Path) -> None:
    durations_ms = defaultdict(list)

    @contextmanager
    def measure_call(name: str) -> Iterator[None]:
        start_s = time.perf_counter()
        yield
        durations_ms[name].append(1000 * (time.perf_counter() - start_s))

    with measure_call("open_site"):
        site = pilotage.open_site(site_directory)
    with measure_call("open_flight"):
        flight = pilotage.open_flight(flight_path)
    with measure_call("Pipeline"):
        pipeline = pilotage.Pipeline(site, flight.camera)
    observations = iter(flight)
    for _ in range(min(len(flight), _MAX_FRAME_COUNT)):
        with measure_call("reading a frame"):
            observation = next(observations)
        with measure_call("process"):
            result = pipeline.process(observation)
        with measure_call("geolocate"):
            pipeline.geolocate(result, flight.camera.cx, flight.camera.cy)
        with measure_call("to_json and from_json"):
            pilotage.Result.from_json(result.to_json())
    for name, values in durations_ms.items():
        print(f"{name}: median {median(values):.1f} ms, maximum {max(values):.1f} ms")
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    measure_calls(Path(sys.argv[1]), Path(sys.argv[2]))
