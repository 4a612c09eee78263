"""Flight directories. `recording_v1` was written by release 0.1.0, from simulated frames."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import (
    FRAMES_HEADER,
    FlightMetadata,
    format_frame_row,
    read_flight,
)
from pilotage.onboard.formats.yaml_files import read_yaml
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.observation import TelemetrySample

RECORDING_V1 = Path(__file__).with_name("recording_v1")
HEADER = "image,time_s,lat,lon,height_m,roll_deg,pitch_deg,yaw_deg\n"
degrees = st.floats(-90, 90)
samples = st.builds(
    TelemetrySample,
    time_s=st.floats(0, 2e9),
    height_m=st.floats(-100, 5000),
    attitude=st.builds(Attitude, degrees, degrees, degrees),
    gps=st.none() | st.builds(LatLon, degrees, st.floats(1, 180)),
    takeoff_amsl_m=st.none() | st.floats(-400, 8000),
    velocity_m_s=st.none() | st.tuples(st.floats(-60, 60), st.floats(-60, 60)),
    hfov_deg=st.none() | st.floats(1, 160),
)


@pytest.fixture(scope="module")
def parse_rows(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flight")
    (directory / "camera.yaml").write_text("width: 640\nheight: 480\nhfov_deg: 70\n")

    def parse_text(text):
        (directory / "frames.csv").write_text(text)
        return read_flight(directory).rows

    return parse_text


@pytest.fixture
def recording(tmp_path):
    return shutil.copytree(RECORDING_V1, tmp_path / "recording")


def append_text(path, text):
    path.write_text(path.read_text() + text)


def test_recording_of_the_first_release_opens_whole():
    flight = read_flight(RECORDING_V1)
    assert flight.camera == Camera(128, 72, 88.5, 88.25, 63, 36, (-0.1, 0.02, 1e-3, -2e-3, 3e-3))
    position = LatLon(-35.36325473, 149.16523494)
    assert flight.rows == [
        ("f000000.jpg", TelemetrySample(10, 110.5, Attitude(1.5, -50, -128), position, 584)),
        ("f000001.jpg", TelemetrySample(10.2, 110.5, Attitude(1.5, -50, -127), None, 584)),
    ]
    assert [observation.frame.shape for observation in flight] == [(72, 128, 3)] * 2
    metadata = read_yaml(RECORDING_V1 / "flight.yaml", FlightMetadata)
    assert (metadata.mount.kind, metadata.mount.pitch_deg) == ("stabilised", -50)
    assert metadata.delay_s == 0.05


def test_row_truncated_by_a_power_cut_is_dropped(recording):
    append_text(recording / "frames.csv", "f000002.jpg,11,1,2,50,0,-45,12\0\0\0")
    assert len(read_flight(recording)) == 2


def test_recorded_camera_stall_has_no_frame(recording):
    append_text(recording / "frames.csv", ",11,1,2,50,0,-45,12,584\n")
    assert [o.frame is None for o in read_flight(recording)] == [False, False, True]


def test_later_format_is_refused(recording):
    (recording / "flight.yaml").write_text("format: 2\nmount: {pitch_deg: -45}\n")
    with pytest.raises(PilotageError, match="format"):
        read_flight(recording)


@given(samples)
def test_any_sample_round_trips_exactly(parse_rows, sample):
    text = f"{FRAMES_HEADER}\n{format_frame_row('a.jpg', sample)}\n"
    assert parse_rows(text) == [("a.jpg", sample)]


def test_empty_cells_mean_no_gps_and_no_roll(parse_rows):
    text = "a.jpg,0,1.5,2.5,50,,-45,10\nb.jpg,1,,,50,3,-45,10\nc.jpg,2,0,0,50,3,-45,10\n"
    values = [(s.gps, s.attitude.roll_deg) for _, s in parse_rows(HEADER + text)]
    assert values == [((1.5, 2.5), 0), (None, 3), (None, 3)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "lists no frame"),
        (",0,1,2,50,,-45,10\n", "line 2: image is empty"),
        ('a.jpg,0,1,2,"1,200",,-45,10\n', "without the comma"),
        ("a.jpg,0,1,,50,,-45,10\n", "both lat and lon"),
        ("a.jpg,0,1,2,,,-45,10\n", "line 2: height_m is empty"),
        ("a.jpg,5,1,2,50,,-45,10\nb.jpg,4,1,2,50,,-45,10\n", "line 3: time_s goes backwards"),
    ],
)
def test_invalid_row_is_refused_with_its_line(parse_rows, rows, message):
    with pytest.raises(PilotageError, match=message):
        parse_rows(HEADER + rows)
