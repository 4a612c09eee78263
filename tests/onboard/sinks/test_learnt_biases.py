from dataclasses import replace

import numpy as np
import pytest

from pilotage import Attitude, Fix, GpsState, Result, TelemetrySample
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.settings import CameraSettings, Mount
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.snapshot import LearntBiases, LocalizerSnapshot
from pilotage.onboard.sinks.learnt_biases import BiasWriter, get_biases_path, read_biases

BIASES = LearntBiases.from_gaussian(Gaussian(np.arange(7) / 10, np.eye(7)))


@pytest.mark.parametrize(("suspect_s", "expected"), [(None, BIASES), (20, None)])
def test_biases_are_saved_only_after_unbroken_good_gps(tmp_path, suspect_s, expected):
    writer = BiasWriter(tmp_path / "state" / "biases.json")
    for time_s in range(45):
        gps = GpsState.SUSPECT if time_s == suspect_s else GpsState.GOOD
        result = Result("", time_s, gps, Fix(0, 0, 5, "map", 0, 0))
        sample = TelemetrySample(time_s, 80, Attitude(0, -90, 0), None)
        writer.write(StampedResult(result, sample, LocalizerSnapshot(BIASES)))
    assert read_biases(tmp_path / "state" / "biases.json") == expected


@pytest.mark.parametrize("content", ["", "[1, 2]", '{"mean": [0], "covariance": []}'])
def test_a_damaged_file_is_ignored(tmp_path, content):
    (tmp_path / "biases.json").write_text(content)
    assert read_biases(tmp_path / "biases.json") is None


def test_another_lens_or_mount_uses_another_file(site, flight):
    settings = CameraSettings.model_construct(mount=Mount(pitch_deg=-45))
    remounted = CameraSettings.model_construct(mount=Mount(pitch_deg=-60))
    cases = [
        (flight.camera, settings),
        (flight.camera, remounted),
        (replace(flight.camera, fx=1), settings),
    ]
    assert len({get_biases_path(site, *case) for case in cases}) == 3
