"""What a scenario needs of a simulated vehicle, and the mock's form of it."""

from typing import Any, Protocol

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.arducopter import ArduCopterAdapter
from pilotage.onboard.aiding.adapters.arduplane import ArduPlaneAdapter
from pilotage.onboard.mavlink.transport import Transport
from pilotage.simulator.mock_autopilot.airframes import Copter, Plane
from pilotage.simulator.mock_autopilot.flying import VehicleServer
from pilotage.simulator.mock_autopilot.port import MemoryPort
from pilotage.simulator.mock_autopilot.streams import Location
from pilotage.simulator.scenarios.scenario import Scenario

GROUND_STATION_SYSTEM_ID = 255


class MessageLink(Protocol):
    def receive_messages(self) -> list[Any]:
        """Return what has arrived, without blocking."""

    def send_message(self, message: Any) -> None: ...


class Vehicle(Protocol):
    @property
    def companion_port(self) -> Transport: ...

    @property
    def ground_port(self) -> Transport | None:
        """None if the user's ground station is connected to the vehicle directly."""

    @property
    def pilot_link(self) -> MessageLink: ...

    def advance(self, now_s: float) -> None:
        """Simulate until `now_s`. The first call's time is the power-on."""

    def close(self) -> None: ...


class TransportLink:
    """A ground station's `MessageLink` over a byte transport."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._codec = mavlink.MAVLink(
            transport, GROUND_STATION_SYSTEM_ID, mavlink.MAV_COMP_ID_MISSIONPLANNER
        )
        self._codec.robust_parsing = True

    def receive_messages(self) -> list[Any]:
        data = self._transport.read(0)
        return (self._codec.parse_buffer(data) or []) if data else []

    def send_message(self, message: Any) -> None:
        self._codec.send(message)


def get_boot_parameters(scenario: Scenario) -> dict[str, float]:
    """The product's own parameter set for the vehicle, and the fault that precedes power-on."""
    adapter = ArduPlaneAdapter() if scenario.vehicle == "plane" else ArduCopterAdapter()
    without_gps = scenario.boots_without_gps
    return adapter.get_advised_parameters(without_gps) | {"SIM_GPS_DISABLE": without_gps}


class LockStepMock:
    def __init__(self, scenario: Scenario, start: Location) -> None:
        self._ports = [MemoryPort() for _ in range(3)]
        self.companion_port, self.ground_port, pilot_port = (p.transport for p in self._ports)
        self.pilot_link = TransportLink(pilot_port)
        self._scenario, self._start = scenario, start
        self._server: VehicleServer | None = None

    def advance(self, now_s: float) -> None:
        scenario = self._scenario
        self._server = self._server or VehicleServer(
            get_boot_parameters(scenario),
            self._ports,
            now_s,
            Plane if scenario.vehicle == "plane" else Copter,
            self._start,
            scenario.seed,
        )
        self._server.step(now_s)

    def close(self) -> None:
        """There is no resource to release."""
