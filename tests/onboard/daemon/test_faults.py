"""The daemon's workers in lock step: each fault is reported, and fixes resume when it ends.

benchmarks/endurance.py measures the recovery in real time.
"""

from contextlib import suppress

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from benchmarks.faults import UNTHROTTLED_REPORTS, Fault, FaultyVehicle, FixMonitor
from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.camera.freeze import FreezeGuard
from pilotage.onboard.daemon.service import Daemon
from pilotage.onboard.formats.flight import read_flight
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.yaml_files import read_yaml
from pilotage.onboard.identification.identifier import Identifier
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import NoFixReason, Result
from pilotage.simulator.daemon_process import write_settings
from pilotage.simulator.mock_autopilot.autopilot import MavlinkServer
from pilotage.simulator.mock_autopilot.port import MemoryPort

TICK_S, TICKS_PER_FRAME = 0.025, 16
UNOPENED_URL = "udpout:127.0.0.1:1"


class LockStepRig:
    def __init__(self, directory, town, site, delay_s=0.05, **sections):
        self.now_s, self._tick_count, self._delay_s = 1000.0, 0, delay_s
        self.vehicle, self.port, self.sent = FaultyVehicle(town), MemoryPort(), []
        self.vehicle.flight.start_s = self.now_s
        self._autopilot = MavlinkServer(self.vehicle.get_status, [self.port], 0)
        self.vehicle.attach_autopilot(self._autopilot)
        self.fixes, self._freeze_guard = FixMonitor(self.vehicle.flight), FreezeGuard()
        sections = {
            "mavlink": {"url": UNOPENED_URL} | UNTHROTTLED_REPORTS,
            "recording": None,
        } | sections
        path = write_settings(
            directory, site.directory, self.vehicle.plan, "x", UNOPENED_URL, 1, delay_s, **sections
        )
        daemon = Daemon(
            read_yaml(path, Settings), directory, self.port.transport, lambda: self.now_s
        )
        self.parts = daemon.get_parts()
        specs = [s for s in self.parts.worker_specs if s.name in ("inference", "recording")]
        self.workers = {spec.name: spec.create() for spec in specs}

    def advance(self, duration_s):
        """Return the number of fixes, and the status texts, sent in that time."""
        fix_count, first = len(self.fixes.errors_m), len(self.sent)
        for _ in range(round(duration_s / TICK_S)):
            self.now_s, self._tick_count = self.now_s + TICK_S, self._tick_count + 1
            self._autopilot.step(self.now_s)
            if self._tick_count % TICKS_PER_FRAME == 0:
                self._capture_frame(self.now_s - self._delay_s)
            for worker in self.workers.values():
                worker.step(self.now_s)
            self.parts.mavlink.step()
            for message in mavlink.MAVLink(None).parse_buffer(self.port.transport.outgoing) or []:
                self.sent.append(message)
                self.fixes.receive_message(message, self.now_s)
        texts = [m.text for m in self.sent[first:] if m.get_type() == "STATUSTEXT"]
        return len(self.fixes.errors_m) - fix_count, " ".join(texts)

    def _capture_frame(self, exposure_s):
        with suppress(ConnectionResetError):
            if self._freeze_guard.is_new(image := self.vehicle.capture_frame(exposure_s)):
                self.parts.frames.put(Frame(self._tick_count // TICKS_PER_FRAME, exposure_s, image))

    def advance_until_fix(self, timeout_s=8):
        assert any(self.advance(0.4)[0] for _ in range(round(timeout_s / 0.4))), "no fix"

    def close(self):
        for worker in self.workers.values():
            worker.close()


@pytest.fixture(scope="module")
def rig(town, site, tmp_path_factory):
    rig = LockStepRig(tmp_path_factory.mktemp("faults"), town, site)
    yield rig
    rig.close()


@pytest.mark.parametrize(
    ("fault", "expected_text"),
    [
        (Fault.CAMERA_UNPLUGGED, NoFixReason.NO_IMAGE),
        (Fault.AUTOPILOT_UNPLUGGED, "no ATTITUDE"),
        (Fault.CAMERA_FROZEN, NoFixReason.NO_IMAGE),
        (Fault.AUTOPILOT_REBOOTING, "no ATTITUDE"),
        (Fault.ABSURD_HEIGHT, "no GLOBAL_POSITION_INT"),
        (Fault.NAN_ATTITUDE, "no ATTITUDE"),
    ],
)
def test_fault_is_reported_and_fixes_resume(rig, fault, expected_text):
    rig.advance_until_fix()
    rig.vehicle.faults = {fault}
    text = rig.advance(4)[1]
    fix_count, later_text = rig.advance(1)
    rig.vehicle.faults = set()
    assert expected_text in text + later_text
    # Without a camera the position may coast on the autopilot's velocity; without telemetry not.
    assert fix_count == 0 or expected_text == NoFixReason.NO_IMAGE
    rig.advance_until_fix()
    assert max(rig.fixes.errors_m) < 15


@pytest.mark.parametrize("fault", [Fault.CORRUPT_PACKETS, Fault.CLOCK_JUMP])
def test_fixes_continue_through_a_benign_fault(rig, fault):
    rig.advance_until_fix()
    rig.vehicle.faults = {fault}
    rig.advance(1.2)
    fix_count, _ = rig.advance(1.2)
    rig.vehicle.faults = set()
    assert fix_count > 0
    assert max(rig.fixes.errors_m) < 15


def test_exception_in_identification_does_not_stop_fixes(rig, monkeypatch):
    def raise_error(*_arguments):
        raise IndexError("injected")

    rig.advance_until_fix()
    monkeypatch.setattr(Identifier, "identify_buildings", raise_error)
    fix_count, text = rig.advance(2)
    assert fix_count > 0
    assert text.count("naming failed") == 1


def test_by_default_it_only_requests_telemetry_and_repeats_the_request(rig):
    rig.advance_until_fix()
    rig.port.rates_hz["ATTITUDE"] = 4  # as another client on the port would set it
    rig.advance(2.4)
    assert rig.port.rates_hz["ATTITUDE"] > 29
    commands = {m.command for m in rig.sent if m.get_type() == "COMMAND_LONG"}
    assert commands <= {mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAV_CMD_REQUEST_MESSAGE}
    assert {m.get_type() for m in rig.sent} - {"PARAM_REQUEST_READ"} == {
        "HEARTBEAT",
        "COMMAND_LONG",
        "TIMESYNC",
        "STATUSTEXT",
        "TUNNEL",
        "GLOBAL_POSITION_INT_COV",
    }


def test_camera_delay_of_two_seconds_gives_fixes_for_the_exposure_time(town, site, tmp_path):
    rig = LockStepRig(tmp_path, town, site, delay_s=2)
    rig.advance_until_fix()
    rig.close()
    assert rig.fixes.arrival_times_s[0] - rig.fixes.exposure_times_s[0] == pytest.approx(2, abs=0.1)
    assert max(rig.fixes.errors_m) < 15


def test_replay_of_a_recording_repeats_the_flight(town, site, tmp_path):
    recording = {"folder": "output", "fps": 60, "only_armed": False}
    rig = LockStepRig(tmp_path, town, site, recording=recording)
    for faults in (set(), {Fault.CAMERA_UNPLUGGED}, set()):
        rig.vehicle.faults = faults
        rig.advance(2)
    rig.close()
    flight = read_flight(tmp_path / "output" / "0001")
    lines = (flight.directory / "results.jsonl").read_text().splitlines()
    flown = list(map(Result.from_json, lines))
    replayed = list(map(Pipeline(site, flight.camera).process, flight))
    assert NoFixReason.NO_IMAGE in {result.reason for result in flown[3:]}
    assert [(r.frame, r.time_s, r.gps, r.reason) for r in replayed] == [
        (r.frame, r.time_s, r.gps, r.reason) for r in flown
    ]
    assert replayed[-1].fix.lat == pytest.approx(flown[-1].fix.lat, abs=1e-5)
