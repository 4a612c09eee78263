"""The daemon as a child process, and its settings for a simulated camera and autopilot."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import yaml

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import write_camera
from pilotage.onboard.result import Result
from pilotage.simulator.aircraft import FlightPlan

RESTART_DELAY_S = 0.5  # as a service manager waits


def write_settings(
    directory: Path,
    site: Path,
    plan: FlightPlan,
    camera_url: str,
    mavlink_url: str,
    video_port: int,
    delay_s: float = 0.0,
    is_aided: bool = False,
    **sections: Any,
) -> Path:
    """Each of `sections` replaces the section of its name."""
    write_camera(directory / "camera.yaml", plan.camera)
    mount = {"kind": "stabilised" if plan.stabilised else "fixed", "pitch_deg": plan.pitch_deg}
    settings = {
        "site": str(site.resolve()),
        "camera": {
            "source": camera_url,
            "calibration": "camera.yaml",
            "mount": mount,
            "delay_s": delay_s,
        },
        "mavlink": {"url": mavlink_url, "system_id": 1},
        "aiding": {"enabled": is_aided},
        "video": {"port": video_port},
        "recording": {"folder": "output", "fps": 1, "video": True},
    }
    (directory / "pilotage.yaml").write_text(yaml.safe_dump(settings | sections))
    return directory / "pilotage.yaml"


class DaemonProcess:
    def __init__(self, config: Path, prelude: str = "") -> None:
        """`prelude` is Python to run in the process first."""
        self._program = f"{prelude}\nimport pilotage.__main__"
        self.log = config.with_name("daemon.log")
        self.output = config.parent / "output" / "0001"
        self._read_bytes = 0
        self._config = config
        self.log.write_text("")
        self.process = self._start()

    def _start(self) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-c", self._program, "run", "--config", self._config.name]
        with self.log.open("a") as log:
            return subprocess.Popen(command, cwd=self._config.parent, stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.process = self._start()

    def kill_and_restart(self) -> None:
        self.kill()
        time.sleep(RESTART_DELAY_S)
        self.restart()

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            last_line = self.log.read_text().strip().rpartition("\n")[2]
            raise PilotageError(f"the daemon stopped: {last_line}")

    def read_new_results(self) -> list[Result]:
        """Those written since the last call."""
        self.check_alive()
        if not (path := self.output / "results.jsonl").exists():
            return []
        with path.open("rb") as file:
            file.seek(self._read_bytes)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_bytes += sum(map(len, lines))
        return [Result.from_json(line.decode()) for line in lines]

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()
