"""The cost of the sinks, and of exporting a two-hour flight."""

import socket
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np

from benchmarks.common import SCRATCH, measure_command, run_cases
from benchmarks.long_flight import (
    CAMERA,
    DURATION_S,
    FRAME,
    RESULTS_PER_S,
    create_grid_site,
    make_result,
    write_results,
)
from pilotage.ground.export.formats import WRITERS
from pilotage.onboard.daemon.mailbox import ResultMailbox, StampedResult
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geolocation.marker import PointMarker
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.sinks.protocol import SinkContext
from pilotage.onboard.sinks.registry import SINK_FACTORIES


def _measure_ms(call: Callable[[StampedResult], object], inputs: list[StampedResult]) -> float:
    started_s = time.process_time()
    for stamped in inputs:
        call(stamped)
    return 1000 * (time.process_time() - started_s) / len(inputs)


def sinks() -> None:
    site, image = (
        create_grid_site(),
        np.random.default_rng(0).integers(90, 110, (720, 1280, 3), np.uint8),
    )
    geolocator, marker = Geolocator(site, CAMERA), PointMarker(CAMERA, FRAME)
    results = [replace(make_result(geolocator, n / 15), image=image) for n in range(150)]
    pose = Pose(np.array([0, 0, 100]), Attitude(0, -60, 90))
    estimate = CameraPoseEstimate.from_telemetry(pose, CAMERA, TerrainModel.from_prior())
    camera_ms = _measure_ms(
        lambda stamped: geolocator.add_radii(
            geolocator.describe_camera(estimate, stamped.sensors), stamped.result.tags
        ),
        results,
    )
    pixel_ms = _measure_ms(lambda s: geolocator.geolocate(s.result.camera, 600, 400), results)
    print(f"`camera` and the tags' radii: {camera_ms:.2f} ms; one pixel: {pixel_ms:.2f} ms")
    mailbox = ResultMailbox()
    for _ in SINK_FACTORIES:
        mailbox.subscribe(16)
    marker.annotate(results[0].result, geolocator)
    for _ in range(10):
        marker.mark_point(0.5, 0.5, 0)
    handover_ms = _measure_ms(mailbox.put, results)
    marks_ms = _measure_ms(lambda stamped: marker.annotate(stamped.result, geolocator), results)
    print(f"added to a frame: {handover_ms:.2f} ms for the sinks, {marks_ms:.2f} ms for 10 marks")
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        output = {"url": f"udp://127.0.0.1:{receiver.getsockname()[1]}"}
        settings = Settings.model_validate(
            {
                "site": site.directory,
                "camera": {"source": 0, "calibration": "camera.yaml", "mount": {"pitch_deg": -60}},
                "mavlink": {"url": "/dev/null"},
                "cot": output,
                "mpegts": output,
            }
        )
        for name, create_sink in SINK_FACTORIES.items():
            if sink := create_sink(SinkContext(settings, site, CAMERA, print)):
                with closing(sink):
                    print(f"{name}, on its own thread: {_measure_ms(sink.write, results):.2f} ms")


def export() -> None:
    source, site = write_results(DURATION_S), create_grid_site()
    print(f"{DURATION_S * RESULTS_PER_S} results, {source.stat().st_size / 1e6:.0f} MB")
    for suffix in WRITERS:
        out = SCRATCH / f"export{suffix}"
        usage = measure_command("export", source, "--site", site.directory, "--out", out)
        assert usage.exit_code == 0, usage.last_line
        print(f"{suffix}: {usage}, file {out.stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    run_cases(sinks, export)
