"""The speed and temperature of this computer while it runs the pipeline."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from pilotage.onboard.camera.capture import compute_working_size
from pilotage.onboard.daemon.benchmark.scene import create_benchmark_site, generate_observations
from pilotage.onboard.formats.settings import InferenceSettings
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.identification.identifier import SCORINGS
from pilotage.onboard.inference.runtime import Runtime, count_cores
from pilotage.onboard.pipeline import Pipeline

THERMAL_DIRECTORY = Path("/sys/class/thermal")
_POWER_MODE_FILE = Path("/var/lib/nvpmodel/status")
_WARM_UP_FRAME_COUNT = 10


def read_temperatures(thermal_directory: Path = THERMAL_DIRECTORY) -> dict[str, float]:
    """Degrees Celsius by zone. A Jetson's powered-down zones fail to read, or give -256."""
    temperatures = {}
    for zone in sorted(thermal_directory.glob("thermal_zone*")):
        with suppress(OSError, TypeError, ValueError):
            if (celsius := int((zone / "temp").read_bytes()) / 1000) > -100:
                temperatures[(zone / "type").read_text().strip()] = celsius
    return temperatures


def describe_temperature(before: dict[str, float], after: dict[str, float]) -> str:
    if not (zones := before.keys() & after.keys()):
        return "no sensor"
    hottest = max(zones, key=after.__getitem__)
    return f"{before[hottest]:.0f} C at the start, {after[hottest]:.0f} C at the end ({hottest})"


def measure_pipeline(
    camera: Camera, settings: InferenceSettings, duration_s: float
) -> Iterator[tuple[str, str]]:
    """Yield each figure's name and value. Generating the frames is left out of the times."""
    runtime, size = Runtime.from_settings(settings), compute_working_size(camera)
    power_mode = _POWER_MODE_FILE.read_text().strip() if _POWER_MODE_FILE.exists() else None
    yield "computer", f"{count_cores()} cores" + (f", {power_mode}" if power_mode else "")
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(1) as executor:
        site = create_benchmark_site(Path(directory, "site"))
        pipeline = Pipeline(site, camera, runtime, SCORINGS[settings.scoring])
        observations = generate_observations(site, camera, size)
        for observation in islice(observations, _WARM_UP_FRAME_COUNT):
            pipeline.process(observation, executor)
        temperatures, deadline_s = read_temperatures(), time.perf_counter() + duration_s
        latencies_ms, map_fix_count = [], 0
        for observation in observations:
            start_s = time.perf_counter()
            fix = pipeline.process(observation, executor).fix
            latencies_ms.append(1000 * (time.perf_counter() - start_s))
            map_fix_count += fix is not None and fix.source == "map"
            if time.perf_counter() > deadline_s:
                break
    for name, backend in runtime.backends.items():
        yield "provider", f"{name}: {backend.description}"
    median_ms, p95_ms, max_ms = np.percentile(latencies_ms, [50, 95, 100])
    yield "frames", f"{len(latencies_ms)} of {size[0]}x{size[1]}, {map_fix_count} with a map fix"
    yield "frame rate", f"{1000 / np.mean(latencies_ms):.1f} frames/s"
    yield "latency", f"median {median_ms:.1f} ms, p95 {p95_ms:.1f} ms, maximum {max_ms:.1f} ms"
    yield "temperature", describe_temperature(temperatures, read_temperatures())
