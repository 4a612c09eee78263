"""The loop that advances the vehicle, the pilot and the companion computer on one clock."""

import time
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.mavlink.transport import Transport
from pilotage.simulator.scenarios.companion import Companion
from pilotage.simulator.scenarios.gimbal import SimulatedMount
from pilotage.simulator.scenarios.ground_truth import GroundTruthMonitor
from pilotage.simulator.scenarios.pilot import Pilot
from pilotage.simulator.scenarios.scenario import Scenario
from pilotage.simulator.scenarios.vehicle import Vehicle

STEP_S = 0.02
_LOCK_STEP_EPOCH_S = 1000.0  # differs from the autopilot's, as a real computer's clock does


class Simulation:
    def __init__(
        self, scenario: Scenario, vehicle: Vehicle, ground_station: Transport | None
    ) -> None:
        self._vehicle, self._ground_station = vehicle, ground_station
        self._is_real_time, self._step_count = scenario.is_real_time, 0
        self._companion: tuple[Companion, SimulatedMount] | None = None
        self._codec = mavlink.MAVLink(None)
        self._codec.robust_parsing = True
        self.now_s = 0.0
        self.pilot, self.truth = Pilot(vehicle.pilot_link, scenario.vehicle), GroundTruthMonitor()
        self.feed_times_s: list[float] = []
        """When the companion sent a position."""
        self.source_commands: list[tuple[float, int]] = []
        """When the companion commanded which EKF source set."""

    def attach_companion(self, companion: Companion, mount: SimulatedMount) -> None:
        self._companion = companion, mount

    def run_until(self, is_done: Callable[[], object], timeout_s: float) -> bool:
        """Return whether `is_done` became true within `timeout_s` of the simulation's clock."""
        self.step()
        deadline_s = self.now_s + timeout_s
        while not is_done():
            if self.now_s > deadline_s:
                return False
            self.step()
        return True

    def step(self) -> None:
        if self._is_real_time:
            time.sleep(max(self.now_s + STEP_S - time.monotonic(), 0))
            self.now_s = time.monotonic()
        else:
            self._step_count += 1
            self.now_s = _LOCK_STEP_EPOCH_S + self._step_count * STEP_S
        vehicle = self._vehicle
        vehicle.advance(self.now_s)
        for message in self.pilot.step(self.now_s):
            self.truth.receive_message(message, self.now_s)
        self._step_companion(vehicle.companion_port.read(0))
        if vehicle.ground_port:
            telemetry = vehicle.ground_port.read(0)
            if self._ground_station:
                self._ground_station.write(telemetry)
                vehicle.ground_port.write(self._ground_station.read(0))

    def _step_companion(self, received: bytes) -> None:
        if self._companion is None:
            return
        companion, mount = self._companion
        if sent := companion.exchange_packets(received + mount.step(self.now_s), self.now_s):
            messages = [
                m for m in self._codec.parse_buffer(sent) or [] if not mount.consume_command(m)
            ]
            for message in messages:
                self._record_aiding(message)
            self._vehicle.companion_port.write(b"".join(m.get_msgbuf() for m in messages))

    def _record_aiding(self, message: Any) -> None:
        kind = message.get_type()
        if kind == "VISION_POSITION_ESTIMATE":
            self.feed_times_s.append(self.now_s)
        elif kind == "COMMAND_LONG" and message.command == mavlink.MAV_CMD_SET_EKF_SOURCE_SET:
            self.source_commands.append((self.now_s, round(message.param1)))
