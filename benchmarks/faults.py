"""A camera, an autopilot and networks that fail on demand, and the daemon process among them."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.arrays import Image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.utils.text_enum import TextEnum
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.camera_server import CameraServer
from pilotage.simulator.daemon_process import DaemonProcess, write_settings
from pilotage.simulator.devices import run_devices
from pilotage.simulator.mock_autopilot.autopilot import MavlinkServer, MockAutopilot
from pilotage.simulator.mock_autopilot.scripted import ScriptedFlight
from pilotage.simulator.mock_autopilot.streams import Status
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.rendering.sensor_model import SensorModel
from pilotage.simulator.scene.town import FRAME, Town
from pilotage.simulator.udp import bind_loopback_socket

CAMERA_DELAY_S = 0.06
UNTHROTTLED_REPORTS = {"system_id": 1, "fix_rate_hz": 30, "budget_bytes_per_s": 20_000}
"""`mavlink` settings under which every fix is sent."""
_FIX_TIMEOUT_S = 120


class Fault(TextEnum):
    CAMERA_UNPLUGGED = "camera unplugged"
    CAMERA_FROZEN = "camera frozen"
    UNMAPPED_GROUND = "unmapped ground"
    AUTOPILOT_UNPLUGGED = "autopilot unplugged"
    AUTOPILOT_REBOOTING = "autopilot rebooting"
    NAN_ATTITUDE = "NaN attitude"
    ABSURD_HEIGHT = "absurd height"
    CORRUPT_PACKETS = "corrupt packets"
    CLOCK_JUMP = "clock jump"
    INFERENCE_FAILING = "inference failing"
    INFERENCE_HUNG = "inference hung"


# Runs in the daemon's process before it starts. A file named after a fault injects it.
_INFERENCE_FAULT_PRELUDE = f"""
import os, time
from pilotage.onboard.inference.providers import Network
call_network = Network.__call__
def call_with_faults(*arguments):
    while os.path.exists("{Fault.INFERENCE_HUNG}"):
        time.sleep(0.02)
    if os.path.exists("{Fault.INFERENCE_FAILING}"):
        raise RuntimeError("injected")
    return call_network(*arguments)
Network.__call__ = call_with_faults
"""


class FaultyVehicle:
    """A scripted flight whose frames and telemetry have the faults in `faults`."""

    def __init__(self, town: Town, speed_m_s: float = 3) -> None:
        self.faults: set[Fault] = set()
        self.plan = FlightPlan(speed_m_s=speed_m_s, camera=Camera.from_hfov(640, 360, 72))
        self.flight = ScriptedFlight(Aircraft(town, self.plan))
        self._town, self._rng = town, np.random.default_rng(0)
        self._image = np.zeros((360, 640, 3), np.uint8)

    def attach_autopilot(self, autopilot: MavlinkServer) -> None:
        """Its first port must be the companion computer's."""
        self._autopilot, self._port = autopilot, autopilot.ports[0]
        self._write_packet = self._port.write
        self._port.write = self._write_with_faults  # type: ignore[method-assign]

    @cached_property
    def _other_town_sensor(self) -> SensorModel:
        renderer = Renderer(Town(self._town.seed + 1, 600).world)
        return SensorModel(renderer, self.plan.camera, self._rng)

    def capture_frame(self, time_s: float) -> Image:
        if Fault.CAMERA_UNPLUGGED in self.faults:
            raise ConnectionResetError
        if Fault.UNMAPPED_GROUND in self.faults:
            pose = self.flight.aircraft.get_camera_pose(self.flight.get_flight_time_s(time_s))
            self._image = self._other_town_sensor.capture_frame(pose, time_s)
        elif Fault.CAMERA_FROZEN not in self.faults:
            self._image = self.flight.capture_frame(time_s)
        return self._image

    def get_status(self, now_s: float) -> Status:
        status = self.flight.get_status(now_s)
        if Fault.AUTOPILOT_REBOOTING in self.faults:
            self._autopilot.boot_time_s, self._port.rates_hz = now_s, {"HEARTBEAT": 1.0}
        if Fault.CLOCK_JUMP in self.faults:
            self._autopilot.boot_time_s = self.flight.start_s - 5000
        if Fault.NAN_ATTITUDE in self.faults:
            status = replace(status, body=Attitude(math.nan, math.inf, status.body.yaw_deg))
        return replace(status, height_m=2e6) if Fault.ABSURD_HEIGHT in self.faults else status

    def _write_with_faults(self, packet: bytes) -> None:
        if Fault.CORRUPT_PACKETS in self.faults and self._rng.random() < 0.3:
            length = self._rng.integers(len(packet))
            packet = packet[:length] + self._rng.bytes(int(self._rng.integers(20)))
        if not self.faults & {Fault.AUTOPILOT_UNPLUGGED, Fault.AUTOPILOT_REBOOTING}:
            self._write_packet(packet)


class FixMonitor:
    """The fixes that reach the ground station, against the truth."""

    def __init__(self, flight: ScriptedFlight) -> None:
        self._flight = flight
        self.exposure_times_s: list[float] = []
        self.arrival_times_s: list[float] = []
        self.errors_m: list[float] = []

    def receive_message(self, message: Any, now_s: float) -> None:
        if message.get_type() == "GLOBAL_POSITION_INT_COV":
            exposure_s = message.time_usec / 1e6
            truth = FRAME.to_local(self._flight.get_status(exposure_s).truth)
            fix = FRAME.to_local(LatLon(message.lat / 1e7, message.lon / 1e7))
            self.errors_m.append(float(np.linalg.norm(fix - truth)))
            self.arrival_times_s.append(now_s)
            self.exposure_times_s.append(exposure_s)


class FaultRig:
    """The daemon as a child process, on loopback sockets, in real time."""

    def __init__(
        self, directory: Path, vehicle: FaultyVehicle, site: Site, fps: float, **sections: Any
    ) -> None:
        """Each of `sections` replaces that section of the settings."""
        self.vehicle, self.fixes = vehicle, FixMonitor(vehicle.flight)
        self._directory, self._ground_socket = directory, bind_loopback_socket()
        self._video_socket = bind_loopback_socket()
        self._camera = CameraServer(vehicle.capture_frame, fps, CAMERA_DELAY_S)
        self._autopilot = MockAutopilot(vehicle.get_status, [self._ground_socket.getsockname()[1]])
        vehicle.attach_autopilot(self._autopilot)
        link_url = self._autopilot.companion.url
        defaults: dict[str, Any] = {
            "mavlink": {"url": link_url} | UNTHROTTLED_REPORTS,
            "recording": {"folder": "output", "fps": 2},
        }
        self._settings_path = write_settings(
            directory,
            site.directory,
            vehicle.plan,
            self._camera.url,
            link_url,
            self._video_socket.getsockname()[1],
            CAMERA_DELAY_S,
            **defaults | sections,
        )

    @contextmanager
    def run_daemon(self, prelude: str = "") -> Iterator[None]:
        with run_devices(self._camera, self._autopilot, self):
            self.daemon = DaemonProcess(self._settings_path, _INFERENCE_FAULT_PRELUDE + prelude)
            with closing(self.daemon):
                yield

    def read_log(self) -> str:
        return self.daemon.log.read_text()

    def wait_for_fix(self) -> float:
        """Return the seconds until the ground station gets a fix from a frame exposed from now."""
        start_s, exposure_times_s = time.monotonic(), self.fixes.exposure_times_s
        while not exposure_times_s or exposure_times_s[-1] < start_s:
            self.daemon.check_alive()
            if time.monotonic() - start_s > _FIX_TIMEOUT_S:
                raise TimeoutError(self.read_log())
            time.sleep(0.01)
        flight = self.vehicle.flight
        flight.start_s = min(flight.start_s, time.monotonic())  # it hovers until the first fix
        return time.monotonic() - start_s

    def run(self, stop: threading.Event) -> None:
        codec = mavlink.MAVLink(None)
        codec.robust_parsing = True
        self._ground_socket.settimeout(0.02)
        with self._ground_socket, self._video_socket:
            while not stop.is_set():
                for fault in (Fault.INFERENCE_HUNG, Fault.INFERENCE_FAILING):
                    flag = self._directory / fault
                    flag.touch() if fault in self.vehicle.faults else flag.unlink(missing_ok=True)
                with suppress(TimeoutError):
                    for message in codec.parse_buffer(self._ground_socket.recv(4096)) or []:
                        self.fixes.receive_message(message, time.monotonic())
