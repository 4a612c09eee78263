"""MAVSDK, a client that others wrote, against the daemon's MAVLink worker."""

from contextlib import closing
from types import SimpleNamespace

from mavsdk import ComponentType, Configuration, Mavsdk
from mavsdk.plugins.camera import Camera
from network import find_free_port, wait_until
from samples import make_site

from pilotage.onboard.daemon.service import Daemon
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.yaml_files import read_yaml
from pilotage.simulator.daemon_process import write_settings
from pilotage.simulator.devices import run_devices
from pilotage.simulator.mock_autopilot.autopilot import MockAutopilot
from pilotage.simulator.mock_autopilot.scripted import ScriptedFlight


def test_mavsdk_discovers_the_camera_and_its_stream(aircraft, tmp_path):
    ground_port, site = find_free_port(), make_site(tmp_path / "site")
    autopilot = MockAutopilot(ScriptedFlight(aircraft).get_status, [ground_port])
    link_url = autopilot.companion.url
    path = write_settings(tmp_path, site.directory, aircraft.plan, "unopened", link_url, 5699)
    worker = Daemon(read_yaml(path, Settings), tmp_path).get_parts().mavlink

    def step_worker(stop):
        with closing(worker):
            while not stop.is_set():
                worker.step(0.01)

    configuration = Configuration.create_with_component_type(ComponentType.GROUND_STATION)
    with run_devices(autopilot, SimpleNamespace(run=step_worker)), Mavsdk(configuration) as sdk:
        sdk.add_any_connection(f"udpin://127.0.0.1:{ground_port}")
        cameras = Camera(sdk.first_autopilot(60))
        (camera,) = wait_until(lambda: cameras.camera_list().cameras)
        assert (camera.component_id, camera.model_name) == (100, "Pilotage")
        assert wait_until(lambda: cameras.get_video_stream_info(100).settings.uri) == "5699"
