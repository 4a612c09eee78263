"""A GPU provider against the CPU: site features, frame rate, fixes and names.

Usage: python -m benchmarks.gpu SITE FLIGHT [cuda|tensorrt]. It needs only flight libraries.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

from pilotage.onboard.daemon.benchmark.scene import create_benchmark_site, generate_observations
from pilotage.onboard.formats.flight import read_flight
from pilotage.onboard.formats.site import Site, open_site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.inference.runtime import Runtime, count_cores
from pilotage.onboard.observation import Observation
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import Result
from pilotage.onboard.utils.thread_pools import limit_thread_pools

_GPS_OFF_S = 60.0
_WARM_UP_FRAME_COUNT = 20  # they hold the first search
_VIDEO_SIZE, _VIDEO_HFOV_DEG, _VIDEO_FRAME_COUNT = (1280, 720), 70.0, 600


def _measure_site_features(site: Site, camera: Camera, provider: str) -> None:
    runtime = Runtime(providers=[provider], threads=count_cores())
    Pipeline(site, camera, runtime)  # loads the libraries and the fixed-shape networks
    shutil.rmtree(site.directory / "cache")
    start_s = time.perf_counter()
    Pipeline(site, camera, runtime)
    print(f"{provider}: site features in {time.perf_counter() - start_s:.1f} s")


def _measure_frames(
    site: Site, camera: Camera, observations: Sequence[Observation], provider: str
) -> list[Result]:
    """Decoding is not timed, since a live camera's runs in another thread."""
    runtime = Runtime(providers=[provider])
    pipeline, results, durations_ms = Pipeline(site, camera, runtime), [], []
    with ThreadPoolExecutor(1) as executor:
        for observation in observations:
            start_s = time.perf_counter()
            results.append(pipeline.process(observation, executor))
            durations_ms.append(1000 * (time.perf_counter() - start_s))
    steady_ms = durations_ms[_WARM_UP_FRAME_COUNT:]
    median_ms, p95_ms = np.percentile(steady_ms, [50, 95])
    print(
        f"{provider}: {1000 / np.mean(steady_ms):.0f} frames/s; "
        f"median {median_ms:.1f} ms, p95 {p95_ms:.1f} ms"
    )
    for name, backend in runtime.backends.items():
        print(f"  {name}: {backend.description}")
    stages = pipeline.stopwatch.total_us.items()
    print("  ms a frame:", ", ".join(f"{n} {us / len(results) / 1000:.1f}" for n, us in stages))
    return results


def _compare_results(site: Site, cpu_results: list[Result], gpu_results: list[Result]) -> None:
    pairs = list(zip(cpu_results, gpu_results, strict=True))
    positions = [
        site.frame.to_local(np.array([[cpu.fix.lat, cpu.fix.lon], [gpu.fix.lat, gpu.fix.lon]]))
        for cpu, gpu in pairs
        if cpu.fix and gpu.fix
    ]
    distances_m = [np.linalg.norm(cpu - gpu) for cpu, gpu in positions]
    median_m, p95_m, max_m = np.percentile(distances_m, [50, 95, 100])
    one_sided_count = sum((cpu.fix is None) != (gpu.fix is None) for cpu, gpu in pairs)
    print(
        f"{len(positions)} fixes differ by {median_m:.2f} m (median), {p95_m:.2f} (p95), "
        f"{max_m:.2f} (worst); {one_sided_count} frames have a fix on one provider only"
    )
    cpu_tags, gpu_tags = (
        {(result.time_s, tag.id) for result in results for tag in result.tags}
        for results in (cpu_results, gpu_results)
    )
    print(f"tags: {len(cpu_tags & gpu_tags)} on both, {len(cpu_tags ^ gpu_tags)} on one only")


def _compare_providers(
    site: Site, camera: Camera, observations: Sequence[Observation], provider: str
) -> None:
    results = []
    for name in ("cpu", provider):
        _measure_site_features(site, camera, name)
        results.append(_measure_frames(site, camera, observations, name))
    _compare_results(site, *results)


def measure_provider(site_directory: Path, flight_directory: Path, provider: str) -> None:
    limit_thread_pools()
    flight = read_flight(flight_directory).drop_gps_from(_GPS_OFF_S)
    with tempfile.TemporaryDirectory() as directory:
        print(f"{flight_directory}:")
        site = open_site(shutil.copytree(site_directory, Path(directory, "site")))
        _compare_providers(site, flight.camera, list(flight), provider)
        print("Generated 720p video at 30 frames/s:")
        site = create_benchmark_site(Path(directory, "generated"))
        camera = Camera.from_hfov(*_VIDEO_SIZE, _VIDEO_HFOV_DEG)
        video = islice(generate_observations(site, camera, _VIDEO_SIZE), _VIDEO_FRAME_COUNT)
        _compare_providers(site, camera, list(video), provider)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    measure_provider(Path(sys.argv[1]), Path(sys.argv[2]), (*sys.argv, "cuda")[3])
