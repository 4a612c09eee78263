"""The companion computer of a scenario: the daemon's workers in lock step, or its process."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Protocol

from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.camera.freeze import FreezeGuard
from pilotage.onboard.daemon.service import Daemon, DaemonParts
from pilotage.onboard.daemon.worker import Worker
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.yaml_files import read_yaml
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.transport import MemoryTransport
from pilotage.onboard.result import Result
from pilotage.simulator.aircraft import FlightPlan
from pilotage.simulator.camera_server import CameraServer
from pilotage.simulator.daemon_process import RESTART_DELAY_S, DaemonProcess, write_settings
from pilotage.simulator.devices import run_devices
from pilotage.simulator.scenarios.camera import SimulatedCamera
from pilotage.simulator.scenarios.scenario import Scenario
from pilotage.simulator.udp import UdpTransport, bind_loopback_socket

CAMERA_DELAY_S = 0.15
PROCESSING_DELAY_S = 0.1
"""Simulated time from a frame's arrival to its result, in lock step."""
STARTUP_DELAY_S = 1.5
"""Simulated time for a restarted daemon to import and to load its models, in lock step."""

SettingsWriter = Callable[[str, str], Path]
"""Takes the camera's and the MAVLink URL, and returns the settings file."""


class Companion(Protocol):
    def exchange_packets(self, received: bytes, now_s: float) -> bytes:
        """Take the autopilot's packets, run until `now_s`, and return the packets to send."""

    def kill_and_restart(self, now_s: float) -> None: ...

    def get_results(self) -> list[Result]: ...

    def get_frame_time_s(self) -> float | None:
        """The mean wall-clock time that a frame took."""

    def close(self) -> None: ...


def make_settings_writer(
    scenario: Scenario,
    camera: SimulatedCamera,
    site_directory: Path,
    launch_point: LatLon | None,
    directory: Path,
) -> SettingsWriter:
    aiding: dict[str, Any] = {"enabled": scenario.is_aided}
    if launch_point:
        aiding["launch_point"] = list(launch_point)
    pitch_deg = 0 if camera.mount.is_gimbal else scenario.pitch_deg
    recording = {"folder": "output", "fps": scenario.frame_rate_hz, "video": scenario.has_outputs}

    def write(camera_url: str, mavlink_url: str) -> Path:
        return write_settings(
            directory,
            site_directory,
            FlightPlan(camera=camera.calibration),
            camera_url,
            mavlink_url,
            scenario.video_port,
            camera={
                "source": camera_url,
                "calibration": "camera.yaml",
                "mount": {"kind": scenario.mount_kind, "pitch_deg": pitch_deg},
                "delay_s": CAMERA_DELAY_S,
            },
            aiding=aiding,
            recording=recording if scenario.has_outputs or scenario.is_real_time else None,
            inference={} if scenario.has_outputs else {"threads": 1},
        )

    return write


class LockStepCompanion:
    """Steps the daemon's own workers on the simulation's clock, with no thread or socket."""

    def __init__(self, scenario: Scenario, camera: SimulatedCamera, write: SettingsWriter) -> None:
        self._settings_path = write("simulated", "udpout:127.0.0.1:1")  # neither is opened
        self._camera, self._frame_period_s = camera, 1 / scenario.frame_rate_hz
        self._skipped_workers = {"capture"} if scenario.has_outputs else {"capture", "video"}
        self._transport, self._freeze_guard = MemoryTransport(), FreezeGuard()
        self._parts: DaemonParts | None = None
        self._workers: dict[str, Worker] = {}
        self._now_s = self._start_time_s = self._exposure_s = -math.inf
        self._frame_count, self._inference_time_s = 0, 0.0
        self._results: list[Result] = []

    def _start_daemon(self) -> DaemonParts:
        settings = read_yaml(self._settings_path, Settings)
        daemon = Daemon(settings, self._settings_path.parent, self._transport, lambda: self._now_s)
        parts = daemon.get_parts()
        for spec in parts.worker_specs:
            if spec.name not in self._skipped_workers and (worker := spec.create()):
                self._workers[spec.name] = worker
        self._exposure_s = self._now_s
        return parts

    def exchange_packets(self, received: bytes, now_s: float) -> bytes:
        self._now_s = now_s
        if now_s < self._start_time_s:
            return b""
        parts = self._parts = self._parts or self._start_daemon()
        self._transport.incoming += received
        parts.mavlink.step()
        if now_s >= self._exposure_s + CAMERA_DELAY_S + PROCESSING_DELAY_S:
            self._process_frame(parts, now_s)
            self._exposure_s += self._frame_period_s
        packets = bytes(self._transport.outgoing)
        self._transport.outgoing.clear()
        return packets

    def _process_frame(self, parts: DaemonParts, now_s: float) -> None:
        image = self._camera.capture_frame(self._exposure_s)
        if self._freeze_guard.is_new(image):
            parts.frames.put(Frame(self._frame_count, self._exposure_s, image))
        self._frame_count += 1
        for name, worker in self._workers.items():
            started_s = time.perf_counter()
            worker.step(now_s)
            self._inference_time_s += (name == "inference") * (time.perf_counter() - started_s)
        stamped = parts.mailbox.last_result
        if stamped and (not self._results or stamped.result is not self._results[-1]):
            self._results.append(stamped.result)

    def kill_and_restart(self, now_s: float) -> None:
        """Only the state file survives."""
        if self._parts and self._parts.state_store:
            self._parts.state_store.flush()  # its thread would have written the last entry
        self.close()
        self._start_time_s = now_s + RESTART_DELAY_S + STARTUP_DELAY_S

    def get_results(self) -> list[Result]:
        return self._results

    def get_frame_time_s(self) -> float | None:
        return self._inference_time_s / self._frame_count if self._frame_count else None

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        self._parts = None


class ProcessCompanion:
    """`pilotage run` as a child process, with its threads and sockets, in real time."""

    def __init__(self, scenario: Scenario, camera: SimulatedCamera, write: SettingsWriter) -> None:
        self._restart_time_s: float | None = None
        with ExitStack() as stack:
            self._transport = stack.enter_context(closing(UdpTransport(bind_loopback_socket())))
            server = CameraServer(camera.capture_frame, scenario.frame_rate_hz, CAMERA_DELAY_S)
            stack.enter_context(run_devices(server))
            settings_path = write(server.url, self._transport.url)
            self._daemon = stack.enter_context(closing(DaemonProcess(settings_path)))
            self._stack = stack.pop_all()

    def exchange_packets(self, received: bytes, now_s: float) -> bytes:
        if self._restart_time_s is None:
            self._daemon.check_alive()
        elif now_s >= self._restart_time_s:
            self._daemon.restart()
            self._restart_time_s = None
        self._transport.write(received)
        return self._transport.read()

    def kill_and_restart(self, now_s: float) -> None:
        self._daemon.kill()
        self._restart_time_s = now_s + RESTART_DELAY_S

    def get_results(self) -> list[Result]:
        return [
            Result.from_json(line.decode())
            for path in sorted(self._daemon.output.parent.glob("*/results.jsonl"))
            for line in path.read_bytes().splitlines(keepends=True)
            if line.endswith(b"\n")
        ]

    def get_frame_time_s(self) -> float | None:
        """The daemon skips the frames that it has no time for."""
        results = self.get_results()
        if len(results) < 2:
            return None
        return (results[-1].time_s - results[0].time_s) / (len(results) - 1)

    def close(self) -> None:
        self._stack.close()
