"""Injects a scenario's faults as the vehicle passes their distances."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pilotage.onboard.aiding.adapters.ardupilot import M_PER_DEGREE
from pilotage.onboard.utils.timers import Timers
from pilotage.simulator.scenarios.camera import SimulatedCamera
from pilotage.simulator.scenarios.companion import Companion
from pilotage.simulator.scenarios.pilot import Pilot
from pilotage.simulator.scenarios.scenario import (
    HEALTHY_GPS_SCENARIOS,
    IN_FLIGHT_FAULTS,
    CameraFault,
    Scenario,
)

BLIND_STRETCH_S = 15.0
_JUMP_DEG = 0.0009  # 100 m north
_SECOND_FAULT_FRACTION = 0.2  # of the way from the first fault to the end
_SPOOF_INTERVAL_S = 0.2
_SCENARIO_CAMERA_FAULTS = {
    "zoom": CameraFault.parse("zoom"),
    "freeze": CameraFault.parse("freeze"),
    "blind": CameraFault.parse("dark"),
    "blind-stretch": CameraFault("dark", BLIND_STRETCH_S),
}


@dataclass(frozen=True)
class _Event:
    distance_m: float
    description: str
    action: Callable[[], None]


class FaultInjector:
    def __init__(
        self,
        scenario: Scenario,
        route_length_m: float,
        pilot: Pilot,
        companion: Companion,
        camera: SimulatedCamera,
    ) -> None:
        self._scenario, self._pilot, self._companion = scenario, pilot, companion
        self._camera, self._timers = camera, Timers()
        self._now_s = self._spoof_start_s = math.inf
        self._events = self._list_events(route_length_m)
        self.first_fault_s: float | None = None
        self.restart_s: float | None = None

    def _list_events(self, route_length_m: float) -> list[_Event]:
        scenario, set_parameters = self._scenario, self._pilot.set_parameters
        first_m = scenario.get_fault_distance_m(route_length_m)
        second_m = first_m + _SECOND_FAULT_FRACTION * (route_length_m - first_m)
        loss = _Event(first_m, "GPS is lost", partial(set_parameters, SIM_GPS_DISABLE=1))
        events = {
            "loss": [loss],
            "jam": [_Event(first_m, "GPS is jammed", partial(set_parameters, SIM_GPS_JAM=1))],
            "jump": [
                _Event(
                    first_m, "GPS jumps 100 m", partial(set_parameters, SIM_GPS_GLITCH_X=_JUMP_DEG)
                )
            ],
            "spoof": [_Event(first_m, "GPS starts to drift north", self._start_spoofing)],
            "recovery": [
                loss,
                _Event(second_m, "GPS returns", partial(set_parameters, SIM_GPS_DISABLE=0)),
            ],
            "restart": [loss, _Event(second_m, "kill -9 of the daemon", self._restart_daemon)],
            "no-gps": [] if scenario.boots_without_gps else [replace(loss, distance_m=0)],
            "blind": [loss],
            "blind-stretch": [loss],
        }.get(scenario.name, [])
        is_first = scenario.name in (*HEALTHY_GPS_SCENARIOS, "no-gps")
        faults = (_SCENARIO_CAMERA_FAULTS.get(scenario.name), scenario.camera_fault)
        # An option of the same kind as the scenario's own fault replaces it.
        for fault in {f.kind: f for f in faults if f and f.kind in IN_FLIGHT_FAULTS}.values():
            value = f"={fault.value:g}" if math.isfinite(fault.value) else ""
            action = partial(self._start_camera_fault, fault)
            distance_m = first_m if is_first else second_m
            events.append(_Event(distance_m, f"Camera fault: {fault.kind}{value}", action))
        return events

    def _start_camera_fault(self, fault: CameraFault) -> None:
        self._camera.start_fault(fault, self._now_s)

    def _start_spoofing(self) -> None:
        self._spoof_start_s = self._now_s

    def _restart_daemon(self) -> None:
        self.restart_s = self._now_s
        self._companion.kill_and_restart(self._now_s)

    def step(self, flown_m: float, now_s: float) -> list[str]:
        """Return the description of each fault that starts now."""
        self._now_s, descriptions = now_s, []
        while self._events and flown_m >= self._events[0].distance_m:
            event = self._events.pop(0)
            event.action()
            descriptions.append(event.description)
            self.first_fault_s = self.first_fault_s or now_s
        if now_s > self._spoof_start_s and self._timers.mark_if_due(
            "spoof", _SPOOF_INTERVAL_S, now_s
        ):
            offset_m = self._scenario.spoof_speed_m_s * (now_s - self._spoof_start_s)
            self._pilot.set_parameters(SIM_GPS_GLITCH_X=offset_m / M_PER_DEGREE)
        return descriptions
