"""A script stands in for `gst-launch-1.0` with NVIDIA's `nvarguscamerasrc` and an IMX219."""

import os
import sys

import pytest

from pilotage.onboard.camera.csi import CsiSource, SensorMode, parse_sensor_modes
from pilotage.onboard.camera.gstreamer import GstreamerError
from pilotage.onboard.formats.settings import CameraSettings
from pilotage.onboard.geometry.camera import Camera

MODE_LISTING = """GST_ARGUS: Available Sensor modes :
GST_ARGUS: 3280 x 2464 FR = 21.000000 fps Duration = 47619048 ; Analog Gain range min 1.000000
GST_ARGUS: 3280 x 1848 FR = 28.000001 fps Duration = 35714284 ; Analog Gain range min 1.000000
GST_ARGUS: 1640 x 1232 FR = 29,999999 fps Duration = 33333334 ; Analog Gain range min 1,000000
"""
FAKE_GSTREAMER = f"""#!{sys.executable} -S
import os, re, sys
pipeline = " ".join(sys.argv)
width, height, fps = map(int, re.search(r"width=(\\d+),height=(\\d+),framerate=(\\d+)", pipeline).groups())
if os.environ.get("IS_ARGUS_HUNG"):
    sys.exit("Failed to create CaptureSession")
print({MODE_LISTING!r})
mode = re.search(r"sensor-mode=(\\d+)", pipeline)
index = int(mode[1]) if mode else 0 if height > 1848 else 1 if width > 1640 else 2
if fps > (21, 28, 30)[index]:
    sys.exit("Frame Rate specified is greater than supported")
os.fdopen(int(re.search(r"fd=(\\d+)", pipeline)[1]), "wb").write(bytes(width * height * 4))
"""  # noqa: E501


@pytest.fixture(autouse=True)
def fake_gstreamer(tmp_path, monkeypatch):
    (script := tmp_path / "gst-launch-1.0").write_text(FAKE_GSTREAMER)
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    monkeypatch.setattr("pilotage.onboard.camera.gstreamer._STALL_TIMEOUT_S", 60)


def make_source(size, **options):
    settings = CameraSettings(source="csi:0", calibration="c", mount={"pitch_deg": -45}, **options)
    return CsiSource(0, settings, Camera.from_hfov(*size, 62))


def test_modes_are_parsed_in_either_locale():
    assert parse_sensor_modes(MODE_LISTING)[1:] == [
        SensorMode(3280, 1848, 28),
        SensorMode(1640, 1232, 30),
    ]


@pytest.mark.parametrize(
    ("size", "options", "mode_index", "fps"),
    [((3280, 2464), {}, 0, 21), ((1920, 1080), {}, 1, 28), ((640, 480), {"sensor_mode": 0}, 0, 21)],
)
def test_slow_mode_is_reopened_at_its_own_rate(tmp_path, size, options, mode_index, fps):
    source = make_source(size, **options)
    with pytest.raises(GstreamerError, match="greater than supported"):
        next(source.read_images((64, 48)))
    assert next(source.read_images((64, 48)))[1].shape == (48, 64, 3)
    assert f"sensor-mode={mode_index} " in source.pipeline
    assert f"framerate={fps}/1" in source.pipeline
    assert not (tmp_path / "restart-argus").exists()


def test_configured_rate_opens_at_once():
    assert next(make_source((3280, 2464), fps=15).read_images((64, 48)))[1].shape == (48, 64, 3)


def test_second_failure_requests_an_argus_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("IS_ARGUS_HUNG", "1")
    source = make_source((640, 480))
    for is_requested in (False, True):
        with pytest.raises(GstreamerError, match="CaptureSession"):
            next(source.read_images((64, 48)))
        assert (tmp_path / "restart-argus").exists() == is_requested
