import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.arducopter import ArduCopterAdapter
from pilotage.onboard.aiding.adapters.ardupilot import compute_offset
from pilotage.onboard.aiding.adapters.ardupilot_gain import GainCompensator
from pilotage.onboard.aiding.adapters.arduplane import ArduPlaneAdapter
from pilotage.onboard.aiding.adapters.protocol import AutopilotConfiguration, FeedSample
from pilotage.onboard.aiding.adapters.px4 import Px4Adapter
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.vehicle_state import EkfEstimate

LAUNCH_DIRECTORY = Path(__file__).parents[3] / "launch"
ORIGIN = LatLon(60, 10)
COPTER_PARAMETERS = ArduCopterAdapter().get_advised_parameters()
PX4_RULES = Px4Adapter().get_parameter_rules(AutopilotConfiguration())
PX4_PARAMETERS = {name: rule.advised for name, rule in PX4_RULES.items()}


def make_sample(position=ORIGIN, origin=ORIGIN, time_s=0.0, sd_m=2.0, ekf=None, is_in_use=False):
    velocity_m_s = np.array([0.0, 0.0] if ekf is None else ekf.velocity_m_s)
    return FeedSample(time_s, position, velocity_m_s, sd_m, origin, 80, 0, is_in_use, ekf)


def read_rows(name, separator):
    lines = (LAUNCH_DIRECTORY / name).read_text().splitlines()
    return [line.split(separator) for line in lines if not line.startswith("#")]


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("ardupilot", COPTER_PARAMETERS),
        ("ardupilot-no-gps", ArduCopterAdapter().get_advised_parameters(without_gps=True)),
        ("arduplane", ArduPlaneAdapter().get_advised_parameters()),
        ("px4", PX4_PARAMETERS),
    ],
)
def test_parameter_files_hold_the_advised_values(stem, expected):
    rows = read_rows(f"{stem}.params", "\t")  # QGroundControl skips any other shape of line
    assert {name: float(value) for _, _, name, value, _ in rows} == expected
    if stem != "px4":
        assert {name: float(value) for name, value in read_rows(f"{stem}.param", ",")} == expected


@pytest.mark.parametrize(
    ("parameters", "without_gps", "expected"),
    [
        ({"ARMING_CHECK": 1}, False, ["set ARMING_CHECK to 1835006 to arm"]),
        ({"ARMING_CHECK": 1835006}, False, []),
        ({"ARMING_CHECK": 1835006}, True, ["set ARMING_CHECK to 1830902 to arm"]),
        ({"ARMING_SKIPCHK": 0}, False, ["set ARMING_SKIPCHK to 262144 to arm"]),
        ({"ARMING_SKIPCHK": 262144}, True, ["set ARMING_SKIPCHK to 266248 to arm"]),
        ({"ARMING_SKIPCHK": -1}, True, []),
    ],
)
def test_arming_checks_are_read_under_both_parameter_names(parameters, without_gps, expected):
    assert ArduCopterAdapter().list_arming_faults(parameters, without_gps) == expected


def test_released_parameter_set_is_still_accepted():
    configuration = AutopilotConfiguration((4, 6), {"EK3_SRC2_VELXY": 0})
    rules = ArduCopterAdapter().get_parameter_rules(configuration)
    assert [rules["EK3_SRC2_VELXY"].find_correction(value) for value in (0, 3, 6)] == [
        None,
        6,
        None,
    ]
    assert "VISO_VEL_M_NSE" not in rules


def test_ardupilot_offset_crosses_the_date_line():
    offset = compute_offset(LatLon(0, 179.999), LatLon(0, -179.999))
    assert offset == pytest.approx((0, 222.64), abs=0.01)


def test_covariance_gives_ardupilot_the_intended_sd():
    def get_covariance(version):
        configuration = AutopilotConfiguration(version, COPTER_PARAMETERS)
        (message,) = ArduCopterAdapter().make_feed_messages(make_sample(sd_m=10), configuration)
        return np.array(message.covariance)[[0, 6, 11]]

    assert np.cbrt((get_covariance((4, 6)) ** 2).sum()) == pytest.approx(10)
    assert get_covariance((4, 7)) == pytest.approx((100, 100, 0))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(-75, 75), st.floats(-179, 179), st.floats(0, 360), st.floats(0, 20_000))
def test_px4_frame_preserves_bearing_and_distance_on_its_sphere(lat, lon, bearing_deg, distance_m):
    start, bearing, arc = math.radians(lat), math.radians(bearing_deg), distance_m / 6_371_000
    sine = math.sin(start) * math.cos(arc) + math.cos(start) * math.sin(arc) * math.cos(bearing)
    east = math.atan2(
        math.sin(bearing) * math.sin(arc) * math.cos(start), math.cos(arc) - math.sin(start) * sine
    )
    point = LatLon(math.degrees(math.asin(sine)), lon + math.degrees(east))
    configuration = AutopilotConfiguration((1, 16), PX4_PARAMETERS)
    (message,) = Px4Adapter().make_feed_messages(
        make_sample(point, LatLon(lat, lon)), configuration
    )
    expected = distance_m * math.cos(bearing), distance_m * math.sin(bearing)
    assert (message.x, message.y) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(("ekf_sd_m", "expected"), [(3, 1), (6, 1), (30, 2.63), (100, 5.4)])
def test_gain_compensation_follows_the_sd_that_the_ekf_uses(ekf_sd_m, expected):
    compensator, innovation = GainCompensator(), np.array([2.0, -1.0])
    for _ in range(100):
        sent = innovation + compensator.compute_lead(innovation, 2.0, COPTER_PARAMETERS)
        compensator.receive_test_ratio(np.linalg.norm(sent) / (5 * ekf_sd_m * math.sqrt(2)))
    assert sent == pytest.approx(expected * innovation, rel=0.05)


@pytest.mark.parametrize(
    ("has_estimate", "velocity_source", "expected"),
    [(True, 6, []), (False, 6, ["VISION_SPEED_ESTIMATE"]), (False, 0, [])],
)
def test_velocity_is_sent_only_to_an_ekf_without_a_position(
    has_estimate, velocity_source, expected
):
    adapter = ArduCopterAdapter()
    parameters = COPTER_PARAMETERS | {"EK3_SRC2_VELXY": velocity_source}
    north_of_ekf = LatLon(ORIGIN.lat + 2 / 111_319, ORIGIN.lon)
    for time_s in np.arange(0, 10, 0.2):
        ekf = EkfEstimate(time_s, ORIGIN, np.array([10.0, 0])) if has_estimate else None
        sample = make_sample(north_of_ekf, time_s=time_s, ekf=ekf, is_in_use=True)
        *others, position = adapter.make_feed_messages(
            sample, AutopilotConfiguration((4, 6), parameters)
        )
        jammed_test_ratio = position.x / (5 * 100 * math.sqrt(2))
        adapter.receive(
            mavlink.MAVLink_ekf_status_report_message(0, 0, jammed_test_ratio, 0, 0, 0), parameters
        )
    assert [message.get_type() for message in others] == expected
