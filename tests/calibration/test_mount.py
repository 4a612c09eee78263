"""Mount calibration against the simulator's truth."""

from contextlib import closing

import numpy as np
import pytest
import yaml

from pilotage.onboard.formats.flight import FlightMetadata
from pilotage.onboard.formats.settings import Mount
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.sinks.recording.writer import RecordingWriter
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import Town


def test_mount_angles_and_delay_are_recovered(run_command, tmp_path):
    camera = Camera.from_hfov(480, 270, 72)
    aircraft = Aircraft(Town(8, 500), FlightPlan(70, 12, -55, stabilised=False, camera=camera))
    metadata = FlightMetadata(mount=Mount(pitch_deg=-55), delay_s=0.02)
    with closing(RecordingWriter(tmp_path, camera, metadata)) as writer:
        for time_s in np.arange(0, 150, 0.6):
            writer.add_frame(
                aircraft.capture_frame(time_s - 0.06), aircraft.sample_telemetry(time_s)
            )
    output = run_command("calibrate", "mount", tmp_path)
    settings = yaml.safe_load(output[output.index("# For") :])
    assert settings["delay_s"] == pytest.approx(0.08, abs=0.015)
    for name in ("roll_deg", "pitch_deg", "yaw_deg"):
        assert settings["mount"][name] == pytest.approx(getattr(aircraft.true_mount, name), abs=0.5)


def test_short_flight_is_refused(run_failing_command, flight):
    assert "usable pairs" in run_failing_command("calibrate", "mount", flight.directory)
