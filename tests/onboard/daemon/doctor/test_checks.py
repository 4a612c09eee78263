"""`pilotage doctor` over loopback. Rates depend on the machine's load, and are not asserted."""

import os
import tty
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from network import UdpListener

from pilotage.onboard.cli import main
from pilotage.simulator.camera_server import CameraServer
from pilotage.simulator.daemon_process import write_settings
from pilotage.simulator.devices import run_devices
from pilotage.simulator.mock_autopilot.autopilot import MockAutopilot
from pilotage.simulator.mock_autopilot.scripted import ScriptedFlight


def run_doctor(settings_path):
    arguments = ["doctor", "--config", str(settings_path)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def test_working_chain_passes_and_a_camera_id_collision_fails(aircraft, site, tmp_path):
    image = aircraft.capture_frame(0)
    video, camera = UdpListener(), CameraServer(lambda t: image ^ int(t * 10) % 8, 10, 0)
    autopilot = MockAutopilot(ScriptedFlight(aircraft).get_status, [])
    autopilot.parameters["CAM1_TYPE"] = 6
    link_url = autopilot.companion.url
    path = write_settings(tmp_path, site.directory, aircraft.plan, camera.url, link_url, video.port)
    with run_devices(video, camera, autopilot):
        exit_code, output = run_doctor(path)
    assert exit_code == 1
    for expected in (
        "ok networks run on cpu",
        "new frames a second",
        "ok MAVLink autopilot 1",
        "ok coverage the aircraft is on the map",
        "FAIL other cameras CAM1_TYPE",
        "ok video",
    ):
        assert expected in output


@pytest.mark.parametrize(("noise", "status"), [(b"", "silence"), (b"\0\x13\x80" * 9, "garbage")])
def test_silent_link_is_distinguished_from_invalid_bytes_and_later_checks_run(
    aircraft, tmp_path, noise, status
):
    controller_fd, device_fd = os.openpty()
    tty.setraw(device_fd)

    def write_noise(stop):
        while not stop.wait(0.5):
            os.write(controller_fd, noise)

    with run_devices(video := UdpListener(), SimpleNamespace(run=write_noise)):
        link_url, site_directory = os.ttyname(device_fd), tmp_path / "none"
        exit_code, output = run_doctor(
            write_settings(
                tmp_path, site_directory, aircraft.plan, "gone.mp4", link_url, video.port
            )
        )
    os.close(controller_fd)
    os.close(device_fd)
    assert exit_code == 1
    for expected in ("FAIL site", "FAIL camera", f"FAIL MAVLink {status}", "ok disk"):
        assert expected in output
