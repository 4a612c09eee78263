"""Directories of drone photos."""

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags

from pilotage.ground.flights.opening import open_flight
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.photo_metadata import parse_xmp_numbers
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.pose import Attitude

PIXELS = np.dstack([np.add.outer(np.arange(72), np.arange(96)).astype(np.uint8)] * 3)
FOCAL_PX = 24 / 43.27 * 120
HEIGHT_XMP = 'drone-dji:RelativeAltitude="+80.00" '


def format_dji_xmp(roll=0, pitch=-60, yaw=30, body_yaw=33):
    angles = {"GimbalRoll": roll, "GimbalPitch": pitch, "GimbalYaw": yaw, "FlightYaw": body_yaw}
    return HEIGHT_XMP + " ".join(f'drone-dji:{k}Degree="{v:+.2f}"' for k, v in angles.items())


def write_photo(path, xmp, pixels=PIXELS, second=0, orientation=1, **tags):
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    tags = {"DateTimeOriginal": f"2025:03:01 12:00:{second:02}", "FocalLengthIn35mmFilm": 24} | tags
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33, 30, 0), 3: "W", 4: (70, 15, 0), 6: 580.0}
    PIL.Image.fromarray(pixels).save(path, exif=exif, xmp=xmp.encode(), quality=95)


def assert_same_attitude(actual, *expected):
    assert actual.optical_to_world == pytest.approx(Attitude(*expected).optical_to_world, abs=1e-6)


@pytest.mark.parametrize(
    "xmp",
    [
        format_dji_xmp(),
        'drone:GimbalPitchDegree="-60" drone:GimbalYawDegree="30" Camera:Pitch="0"',
        "<drone-parrot:CameraPitchDegree>-60.0</drone-parrot:CameraPitchDegree>"
        "<drone-parrot:CameraYawDegree>30.0</drone-parrot:CameraYawDegree>",
        '<drone-skydio:CameraOrientationNED drone-skydio:Pitch="-60" drone-skydio:Yaw="30"/>'
        '<drone-skydio:VehicleOrientationNED drone-skydio:Pitch="2" drone-skydio:Yaw="7"/>',
        "<drone-skydio:CameraOrientationFLU><drone-skydio:Yaw>-30</drone-skydio:Yaw>"
        '</drone-skydio:CameraOrientationFLU><drone-skydio:CameraOrientationNED a="b">\n'
        "<drone-skydio:Pitch>-60</drone-skydio:Pitch><drone-skydio:Yaw>30</drone-skydio:Yaw>"
        "</drone-skydio:CameraOrientationNED>",
        'Camera:Roll="0" Camera:Pitch="3000/100" Camera:Yaw="30"',
    ],
    ids=["DJI", "Autel", "Parrot", "Skydio attributes", "Skydio elements", "Pix4D"],
)
def test_camera_angles_are_read_for_each_manufacturer(tmp_path, xmp):
    write_photo(tmp_path / "1.JPG", xmp)
    ((_, sample),) = open_flight(tmp_path, ReplayOverrides(takeoff_altitude=500)).rows
    assert_same_attitude(sample.attitude, 0, -60, 30)
    assert (sample.gps, sample.height_m) == ((-33.5, -70.25), 80)


@pytest.mark.parametrize(
    ("logged", "overrides", "expected"),
    [
        ((0, 0, 0, 95), {"pitch": -90}, (0, -90, 95)),
        ((0, -70, 0, 95), {}, (0, -70, 95)),
        ((0, -60, 30, 33), {"pitch": -45, "yaw": 180}, (0, -45, 180)),
        ((180, -89, -150, 30), {}, (180, -89, -150)),
        ((180, -90, -150, 30), {"yaw": 35}, (0, -90, 35)),
    ],
)
def test_placeholder_values_are_replaced_by_options(tmp_path, logged, overrides, expected):
    write_photo(tmp_path / "1.jpg", format_dji_xmp(*logged))
    ((_, sample),) = open_flight(tmp_path, ReplayOverrides(**overrides)).rows
    assert_same_attitude(sample.attitude, *expected)


def test_refusal_names_each_missing_value(tmp_path):
    with pytest.raises(PilotageError, match=r"no frames\.csv and no photos"):
        open_flight(tmp_path)
    PIL.Image.fromarray(PIXELS).save(tmp_path / "screenshot.png")
    with pytest.raises(PilotageError, match="no usable EXIF"):
        open_flight(tmp_path)
    write_photo(tmp_path / "1.jpg", format_dji_xmp(0, 0, 0).removeprefix(HEIGHT_XMP))
    with pytest.raises(PilotageError, match=r"--takeoff-altitude.* pitch \(--pitch\)$"):
        open_flight(tmp_path)


@pytest.mark.parametrize(
    ("orientation", "quarter_turns", "roll_deg"),
    [(3, 2, 0), (3, 2, 180), (6, 1, 0), (6, 1, 90), (8, -1, 0), (8, -1, -90)],
)
def test_exif_orientation_is_applied(tmp_path, orientation, quarter_turns, roll_deg):
    stored = np.rot90(PIXELS, quarter_turns)
    write_photo(tmp_path / "1.jpg", format_dji_xmp(roll_deg), stored, orientation=orientation)
    (observation,) = flight = open_flight(tmp_path)
    assert observation.frame == pytest.approx(PIXELS, abs=4)
    assert_same_attitude(observation.sensors.attitude, 0, -60, 30)
    assert flight.camera.fx == pytest.approx(FOCAL_PX)


def test_portrait_photo_among_landscape_ones_keeps_its_rays(tmp_path):
    portrait = np.zeros((96, 72, 3), np.uint8)
    portrait[8:16, 8:16] = 255
    for second, pixels in enumerate([PIXELS, PIXELS, portrait]):
        write_photo(tmp_path / f"{second}.jpg", format_dji_xmp(), pixels, second)
    *_, observation = flight = open_flight(tmp_path)
    pixel = np.argwhere(observation.frame[..., 0] > 128).mean(axis=0)[::-1]
    ray = observation.sensors.attitude.optical_to_world @ flight.camera.unproject(pixel)[0]
    expected = [(11.5 - 35.5) / FOCAL_PX, (11.5 - 47.5) / FOCAL_PX, 1]
    assert ray == pytest.approx(Attitude(0, -60, 30).optical_to_world @ expected, abs=1e-3)


def test_zoom_sets_the_lens_and_each_photos_field_of_view(tmp_path):
    write_photo(tmp_path / "1.jpg", format_dji_xmp(), DigitalZoomRatio=2.0)
    assert open_flight(tmp_path).camera.fx == pytest.approx(2 * FOCAL_PX)
    write_photo(tmp_path / "2.jpg", format_dji_xmp(), second=1, DigitalZoomRatio=0.0)
    flight = open_flight(tmp_path)
    assert flight.camera.fx == pytest.approx(FOCAL_PX)
    assert [s.hfov_deg for _, s in flight.rows] == pytest.approx([39.7, 71.6], abs=0.1)


def test_focal_length_is_derived_from_the_sensor_size(tmp_path):
    tags = {"FocalLength": 8.0, "FocalPlaneXResolution": 100.0, "FocalPlaneResolutionUnit": 3}
    write_photo(tmp_path / "1.jpg", format_dji_xmp(), FocalLengthIn35mmFilm=0, **tags)
    assert open_flight(tmp_path).camera.fx == pytest.approx(80, abs=0.01)


def test_widest_colour_camera_is_selected(tmp_path):
    for second in range(2):
        write_photo(tmp_path / f"DJI_{second}_W.JPG", format_dji_xmp(), second=second)
        write_photo(tmp_path / f"DJI_{second}_Z.JPG", format_dji_xmp(), FocalLengthIn35mmFilm=120)
    for second in range(3):
        write_photo(tmp_path / f"DJI_{second}_T.JPG", format_dji_xmp(), second=second)
    assert [name for name, _ in open_flight(tmp_path).rows] == ["DJI_0_W.JPG", "DJI_1_W.JPG"]


def test_times_have_subseconds_and_a_utc_start(tmp_path):
    for name, subseconds in (("a", "75"), ("b", "25")):
        tags = {"SubsecTimeOriginal": subseconds, "OffsetTimeOriginal": "-03:00"}
        write_photo(tmp_path / f"{name}.jpg", format_dji_xmp(), **tags)
    flight = open_flight(tmp_path)
    assert [(name, s.time_s) for name, s in flight.rows] == [("b.jpg", 0), ("a.jpg", 0.5)]
    assert flight.start_time_utc_s == 1_740_841_200.25


@given(st.floats(-1e6, 1e6), st.text('<>/="a: 1', max_size=20))
def test_xmp_number_survives_any_preceding_text(value, text):
    for template in ('{} x:Y="{:+.6f}"', "{} <x:Y>{:e}</x:Y>"):
        parsed = parse_xmp_numbers(template.format(text, round(value, 6)))["x:Y"]
        assert parsed == pytest.approx(value, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("name", "takeoff_altitude"), [("city", None), ("suburb", -68.8)])
def test_real_photos_agree_with_their_flight_directory(data_directory, name, takeoff_altitude):
    directory = data_directory / "flights" / name
    actual = open_flight(directory / "frames", ReplayOverrides(takeoff_altitude=takeoff_altitude))
    expected = open_flight(directory)
    assert actual.camera.fx == pytest.approx(expected.camera.fx, rel=0.04)
    assert [name for name, _ in actual.rows] == [name for name, _ in expected.rows]
    for (_, sample), (_, row) in zip(actual.rows[:5], expected.rows, strict=False):
        assert sample.time_s == row.time_s
        assert sample.gps == pytest.approx(row.gps, abs=1e-7)
        assert sample.height_m == pytest.approx(row.height_m, abs=0.5)
        assert sample.attitude.optical_to_world == pytest.approx(
            row.attitude.optical_to_world, abs=0.01
        )
