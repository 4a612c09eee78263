import time
from contextlib import closing

import pytest
from network import wait_until

from pilotage.simulator.devices import run_devices
from pilotage.simulator.mock_autopilot.autopilot import serve_in_real_time
from pilotage.simulator.mock_autopilot.flying import VehicleServer
from pilotage.simulator.mock_autopilot.port import UdpPort
from pilotage.simulator.scenarios.pilot import Pilot
from pilotage.simulator.sitl.attached import DroneKitLink, parse_address


class UdpVehicleServer(VehicleServer):
    """A mock copter on UDP ports, in real time."""

    def __init__(self):
        self.companion, self.pilot = UdpPort(None, {}), UdpPort(None, {})
        super().__init__({}, [self.companion, self.pilot], time.monotonic())

    def run(self, stop):
        serve_in_real_time(self, [self.companion, self.pilot], stop)


def test_the_ports_after_the_ground_stations_are_used():
    assert parse_address("localhost:5770") == ("tcp:localhost:5772", "tcp:localhost:5773")


def test_the_pilot_commands_a_running_autopilot_through_dronekit():
    autopilot = UdpVehicleServer()
    with run_devices(autopilot), closing(DroneKitLink(autopilot.pilot.url)) as link:
        pilot = Pilot(link, "copter")
        pilot.set_parameters(SIM_WIND_SPD=7.5)

        def is_confirmed():
            pilot.step(time.monotonic())
            return pilot.has_position and not pilot.pending_parameters

        wait_until(is_confirmed)
    assert autopilot.parameters["SIM_WIND_SPD"] == pytest.approx(7.5)
