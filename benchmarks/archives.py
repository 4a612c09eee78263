"""Replay of a video with an onboard log: its alignment, and the cost of a 1 GB log."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.common import SCRATCH, read_resident_mb, run_cases
from pilotage.ground.flights.captures import make_nominal_camera
from pilotage.ground.flights.logs.reading import read_flight_log
from pilotage.ground.flights.motion.alignment import AlignmentError, align_video
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.video import VideoReader
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.sinks.video.writer import VideoWriter
from pilotage.onboard.utils.progress import report_no_progress
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.log_writers import LoggedState, write_dataflash_log, write_ulog
from pilotage.simulator.scene.town import Town

_VIDEO_S, _LOG_S, _SIZE = 60, 100, (640, 360)
_WRITERS = {".bin": write_dataflash_log, ".ulg": write_ulog}


def _align_flight(seed: int, is_stabilised: bool, pitch_deg: float, hfov_deg: float) -> str:
    rng = np.random.default_rng(seed)
    plan = FlightPlan(
        rng.uniform(60, 120), 12, pitch_deg, is_stabilised, Camera.from_hfov(*_SIZE, hfov_deg)
    )
    aircraft, start_s = Aircraft(Town(seed, 900), plan), rng.uniform(0, _LOG_S - _VIDEO_S)
    with closing(VideoWriter.open_file(SCRATCH / "video.mp4", _SIZE)) as writer:
        for time_s in np.arange(0, _VIDEO_S, 0.4).tolist():
            writer.write(aircraft.capture_frame(start_s + time_s), time_s)
    readings = {
        time_s: aircraft.read_sensors(time_s) for time_s in np.arange(0, _LOG_S, 0.1).tolist()
    }
    suffix = [*_WRITERS][seed % 2]
    states = (LoggedState(t, r.body, r.height_m, r.gps) for t, r in readings.items())
    _WRITERS[suffix](SCRATCH / "log", states)
    video, overrides = VideoReader(SCRATCH / "video.mp4"), ReplayOverrides()
    flight_log, camera = read_flight_log(SCRATCH / "log", overrides), make_nominal_camera(_SIZE)
    try:
        alignment, *ties = align_video(video, flight_log, camera, overrides, report_no_progress)
    except AlignmentError as error:
        return f"refused: {error}"
    mount = alignment.mount
    estimated = Attitude(mount.roll_deg, mount.pitch_deg, mount.yaw_deg).optical_to_world
    difference = Rotation.from_matrix(estimated @ aircraft.true_mount.optical_to_world.T)
    tilt_deg = np.hypot(*difference.as_rotvec(degrees=True)[:2])
    return (
        f"{suffix}, start {1000 * (alignment.start_s - start_s):+.0f} ms "
        f"(sd {1000 * alignment.start_sd_s:.0f}), {len(ties)} ties; {mount.kind}, "
        f"tilt {tilt_deg:.1f} deg off; field of view {alignment.camera.hfov_deg:.1f}"
    )


def measure_alignment() -> None:
    cases = [(s, pitch) for s in (True, False) for pitch in (-90, -60, -45, -25)]
    for seed, (is_stabilised, pitch_deg) in enumerate(cases, 201):
        hfov_deg = (53, 97, 72)[seed % 3]
        name = f"{'stabilised' if is_stabilised else 'fixed'}, pitch {pitch_deg}, {hfov_deg} deg"
        print(f"{name}: {_align_flight(seed, is_stabilised, pitch_deg, hfov_deg)}", flush=True)


def _load_log(path: Path) -> str:
    start_s = time.process_time()
    record_count = len(read_flight_log(path, ReplayOverrides()).body)
    return (
        f"{record_count} attitudes in {time.process_time() - start_s:.1f} CPU s, "
        f"peak {read_resident_mb(os.getpid(), 'VmHWM'):.0f} MB"
    )


def measure_large_logs() -> None:
    """Two hours at 25 Hz, filled to 1 GB with IMU records, each loaded in a new process."""
    for suffix, write_log in _WRITERS.items():
        states = (
            LoggedState(tick / 25, Attitude(0, 0, tick / 5), 80, LatLon(47 + tick / 1e7, 8))
            for tick in range(180_000)
        )
        write_log(path := SCRATCH / f"large{suffix}", states, imu_count=152)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            summary = pool.submit(_load_log, path).result()
        print(f"{suffix}, {path.stat().st_size / 1e9:.2f} GB: {summary}", flush=True)
        path.unlink()


if __name__ == "__main__":
    run_cases(measure_alignment, measure_large_logs)
