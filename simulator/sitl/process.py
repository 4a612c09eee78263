"""ArduPilot SITL as a child process, in a network namespace of its own and in lock step.

SITL's `--slave` option makes each physics step wait for a packet from a ride-along controller, and
answer it with the new state. Sending a counted number of those packets steps an unmodified binary.
"""

import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from pilotage.onboard.errors import PilotageError
from pilotage.simulator.mock_autopilot.streams import Location
from pilotage.simulator.scenarios.scenario import Scenario
from pilotage.simulator.scenarios.vehicle import TransportLink, get_boot_parameters
from pilotage.simulator.sitl import namespace
from pilotage.simulator.udp import UdpTransport

_MODELS = {"copter": "+", "plane": "plane"}
_DEFAULTS_PATHS = {
    "copter": Path("Tools/autotest/default_params/copter.parm"),
    "plane": Path("Tools/autotest/models/plane.parm"),
}
_ISOLATE = ("unshare", "--map-root-user", "--net", "setpriv", "--pdeathsig", "KILL")
_RIDE_ALONG_ADDRESS = "127.0.0.1", 9012
_SERVO_PACKET = struct.pack("<HHI32x", 18458, 0, 0)
_PHYSICS_RATE_HZ = 1000
_MAX_CATCH_UP_S = 0.1
_POLL_TIMEOUT_S, _STEP_TIMEOUT_S = 0.5, 60.0
_UNUSED_SERIAL_PORTS = (5, 6, 7, 8)


def find_defaults(binary: Path, scenario: Scenario) -> Path:
    relative_path = _DEFAULTS_PATHS[scenario.vehicle]
    for directory in binary.parents:
        if (directory / relative_path).exists():
            return directory / relative_path
    raise PilotageError(f"name ArduPilot's own {relative_path.name} with --defaults")


class SitlProcess:
    def __init__(
        self, scenario: Scenario, start: Location, binary: Path, defaults: str, directory: Path
    ) -> None:
        """`defaults` is the text of ArduPilot's parameter file. SITL runs in `directory`."""
        if sys.platform != "linux":
            raise PilotageError("only Linux can isolate SITL: start it yourself and use --connect")
        directory.mkdir()
        parameters = get_boot_parameters(scenario) | {
            "SIM_RATE_HZ": _PHYSICS_RATE_HZ,
            "EK2_ENABLE": 0,
            "SERIAL1_BAUD": 921,
            "SERIAL2_BAUD": 921,
            "LOG_BACKEND_TYPE": scenario.has_outputs,
            "LOG_FILE_RATEMAX": 10,
        }
        lines = [defaults, *(f"{name} {float(value)}" for name, value in parameters.items())]
        (directory / "all.parm").write_text("\n".join(lines) + "\n")
        arguments = ["-w", "--model", _MODELS[scenario.vehicle], "--defaults", "all.parm"]
        arguments += ["--home", "{},{},{},0".format(*start.position, start.amsl_m)]
        arguments += ["--slave", "1", "--speedup", "1000"]
        for index, port in enumerate(namespace.UDP_PORTS[:3]):
            arguments += [f"--serial{index}", f"udpclient:127.0.0.1:{port}"]
        for index in _UNUSED_SERIAL_PORTS:
            arguments += [f"--serial{index}", "none:"]
        self._log_path = directory / "sitl.log"
        *sockets, self._clock_socket = self._start_isolated([str(binary), *arguments], directory)
        self._transports = list(map(UdpTransport, sockets))
        self.ground_port, self.companion_port, pilot_port = self._transports
        self.pilot_link = TransportLink(pilot_port)
        self._clock_socket.settimeout(_POLL_TIMEOUT_S)
        self._time_s: float | None = None

    def _start_isolated(self, command: list[str], directory: Path) -> list[socket.socket]:
        parent_socket, child_socket = socket.socketpair()
        launcher = [*_ISOLATE, sys.executable, "-I", namespace.__file__, str(child_socket.fileno())]
        with parent_socket:
            with child_socket, self._log_path.open("w") as log:
                self._process = subprocess.Popen(
                    [*launcher, *command],
                    cwd=directory,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[child_socket.fileno()],
                )
            descriptors = socket.recv_fds(parent_socket, 1, len(namespace.UDP_PORTS))[1]
        if not descriptors:
            self._process.wait()
            raise PilotageError(
                f"SITL cannot be isolated from the network ({self._read_last_line()}): "
                "allow user namespaces, or start it yourself and use --connect"
            )
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def _read_last_line(self) -> str:
        return self._log_path.read_text(errors="replace").strip().rpartition("\n")[2]

    def advance(self, now_s: float) -> None:
        if self._time_s is None:
            self._time_s = now_s
            self._send_steps(1)
            self._wait_for_step(should_resend=True)  # until SITL has bound its port
        self._time_s = max(self._time_s, now_s - _MAX_CATCH_UP_S)
        step_count = round((now_s - self._time_s) * _PHYSICS_RATE_HZ)
        self._time_s += step_count / _PHYSICS_RATE_HZ
        self._send_steps(step_count)
        for _ in range(step_count):
            self._wait_for_step()

    def _send_steps(self, step_count: int) -> None:
        for _ in range(step_count):
            self._clock_socket.sendto(_SERVO_PACKET, _RIDE_ALONG_ADDRESS)

    def _wait_for_step(self, should_resend: bool = False) -> None:
        deadline_s = time.monotonic() + _STEP_TIMEOUT_S
        while True:
            try:
                self._clock_socket.recv(1)
                return
            except TimeoutError:
                if self._process.poll() is not None:
                    raise PilotageError(f"SITL stopped: {self._read_last_line()}") from None
                if time.monotonic() > deadline_s:
                    raise PilotageError(f"SITL made no step in {_STEP_TIMEOUT_S:g} s") from None
                self._send_steps(should_resend)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._clock_socket.close()
        for transport in self._transports:
            transport.close()
