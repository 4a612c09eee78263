"""Flies the mission: preflight, take-off, faults, and the end."""

import math
from collections.abc import Callable

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.errors import PilotageError
from pilotage.simulator.scenarios.faults import FaultInjector
from pilotage.simulator.scenarios.mission import FlightRoute, compile_items
from pilotage.simulator.scenarios.outcome import FlightLog
from pilotage.simulator.scenarios.scenario import Scenario
from pilotage.simulator.scenarios.simulation import Simulation

_PREFLIGHT_TIMEOUT_S = 120.0
_REPLY_TIMEOUT_S = 30.0
_BOOT_WITHOUT_GPS_S = 20.0
_FIRST_CRUISE_INDEX = 2
_RETURN_RADIUS_M = 200.0
_ARM_AND_TAKE_OFF_IN_AUTO = 3
_DAEMON_PREFIX = "Pilotage: "


def _get_flight_parameters(scenario: Scenario) -> dict[str, float]:
    parameters = {
        "SIM_GPS_DISABLE": scenario.boots_without_gps,
        "SIM_GPS_JAM": 0,
        "SIM_GPS_GLITCH_X": 0,
        "SIM_WIND_SPD": scenario.wind_m_s,
        "SIM_WIND_DIR": int(np.random.default_rng([scenario.seed, 15]).integers(360)),
    }
    if scenario.vehicle == "plane":
        return parameters | {
            "AIRSPEED_CRUISE": scenario.speed_m_s,
            "AIRSPEED_MAX": 40,
            "ROLL_LIMIT_DEG": 45,
        }
    return parameters | {
        "AUTO_OPTIONS": _ARM_AND_TAKE_OFF_IN_AUTO,
        "WPNAV_SPEED": 100 * scenario.speed_m_s,
        "WPNAV_SPEED_UP": 500,
        "WPNAV_SPEED_DN": 300,
    }


def _describe_texts(simulation: Simulation, prefixes: tuple[str, ...]) -> str:
    texts = dict.fromkeys(text for _, text in simulation.truth.texts if text.startswith(prefixes))
    return "; ".join(list(texts)[-6:]) or "it gave no reason"


def connect_vehicle(scenario: Scenario, simulation: Simulation) -> None:
    pilot = simulation.pilot
    if not simulation.run_until(
        lambda: simulation.truth.track and pilot.mode is not None, _REPLY_TIMEOUT_S
    ):
        raise PilotageError("the vehicle is not a simulator: it sends no SIM_STATE")
    if pilot.is_armed:
        raise PilotageError("the vehicle is already armed: land it first")
    if (pilot.vehicle_type == mavlink.MAV_TYPE_FIXED_WING) != (scenario.vehicle == "plane"):
        raise PilotageError(f"the autopilot is not a {scenario.vehicle}: see --vehicle")


def prepare_vehicle(scenario: Scenario, simulation: Simulation, route: FlightRoute) -> None:
    """Set the parameters, upload the mission and let the EKF settle."""
    pilot = simulation.pilot
    pilot.set_parameters(**_get_flight_parameters(scenario))
    if not simulation.run_until(lambda: not pilot.pending_parameters, _REPLY_TIMEOUT_S):
        raise PilotageError(
            f"the autopilot has no {min(pilot.pending_parameters)}; scenarios need ArduPilot 4.6"
        )
    if scenario.boots_without_gps:
        simulation.run_until(lambda: False, _BOOT_WITHOUT_GPS_S)
    elif not simulation.run_until(lambda: pilot.has_position, _PREFLIGHT_TIMEOUT_S):
        raise PilotageError(f"the autopilot had no position after {_PREFLIGHT_TIMEOUT_S:g} s")
    pilot.upload_mission(compile_items(route, simulation.truth.frame, scenario))
    if not simulation.run_until(lambda: not pilot.is_uploading, _PREFLIGHT_TIMEOUT_S):
        raise PilotageError("the autopilot did not accept the mission")


def take_off(scenario: Scenario, simulation: Simulation) -> None:
    expected = _DAEMON_PREFIX + ("aiding ready" if scenario.is_aided else "")
    texts = simulation.truth.texts
    if not simulation.run_until(
        lambda: any(text.startswith(expected) for _, text in texts), _PREFLIGHT_TIMEOUT_S
    ):
        reason = _describe_texts(simulation, (_DAEMON_PREFIX,))
        raise PilotageError(f"the daemon did not get ready: {reason}")
    simulation.pilot.take_off()
    if not simulation.run_until(lambda: simulation.pilot.is_armed, _PREFLIGHT_TIMEOUT_S):
        reason = _describe_texts(simulation, ("Arm", "PreArm"))
        raise PilotageError(f"the vehicle did not arm: {reason}")


class MissionMonitor:
    """Runs the simulation from arming until the mission ends, and reports its events."""

    def __init__(
        self,
        scenario: Scenario,
        simulation: Simulation,
        route: FlightRoute,
        injector: FaultInjector,
        report: Callable[[str], None],
    ) -> None:
        self._scenario, self._simulation, self._injector = scenario, simulation, injector
        self._report, self._takeoff_s = report, simulation.now_s
        self._last_index = len(compile_items(route, simulation.truth.frame, scenario)) - 1
        self._timeout_s = 3 * route.estimate_duration_s(scenario.speed_m_s)
        self._text_count = len(simulation.truth.texts)
        self._cruise_start_m: float | None = None
        self._failsafe_s: float | None = None

    @property
    def _flown_m(self) -> float:
        start_m = self._cruise_start_m
        return 0.0 if start_m is None else self._simulation.truth.flown_m - start_m

    @property
    def _is_plane_returning(self) -> bool:
        is_plane = self._scenario.vehicle == "plane"
        return is_plane and self._simulation.pilot.mode == mavlink.PLANE_MODE_RTL

    @property
    def _is_on_last_item(self) -> bool:
        return self._simulation.pilot.mission_index >= self._last_index or self._is_plane_returning

    def fly_mission(self) -> FlightLog:
        simulation, injector = self._simulation, self._injector
        has_ended = simulation.run_until(self._step, self._timeout_s)
        return FlightLog(
            self._takeoff_s,
            injector.first_fault_s if injector.first_fault_s else self._takeoff_s,
            injector.restart_s,
            self._failsafe_s,
            self._flown_m,
            has_completed=has_ended and self._is_on_last_item and self._failsafe_s is None,
            has_landed=not simulation.pilot.is_armed,
        )

    def _report_event(self, text: str) -> None:
        elapsed_s = self._simulation.now_s - self._takeoff_s
        self._report(f"{elapsed_s:5.1f} s {self._flown_m:5.0f} m  {text}")

    def _step(self) -> bool:
        """Return whether the mission has ended."""
        simulation, pilot, truth = self._simulation, self._simulation.pilot, self._simulation.truth
        if self._cruise_start_m is None and pilot.mission_index >= _FIRST_CRUISE_INDEX:
            self._cruise_start_m = truth.flown_m
        if self._cruise_start_m is not None:
            for description in self._injector.step(self._flown_m, simulation.now_s):
                self._report_event(description)
        is_failsafe = pilot.mode != pilot.auto_mode and not self._is_plane_returning
        for _, text in truth.texts[self._text_count :]:
            is_failsafe |= "EKF Failsafe" in text
            if not text.startswith(f"{_DAEMON_PREFIX}sees"):
                self._report_event(f"  {text}")
        self._text_count = len(truth.texts)
        if is_failsafe and self._failsafe_s is None:
            self._failsafe_s = simulation.now_s
        if not self._scenario.lands:
            return not pilot.is_armed or self._failsafe_s is not None or self._is_on_last_item
        is_home = math.hypot(*truth.track[-1][1:3]) < _RETURN_RADIUS_M
        return not pilot.is_armed or (self._is_plane_returning and is_home)
