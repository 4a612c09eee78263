"""A flight without GPS from power-on."""

import math

import numpy as np
import pytest
from aiding_rig import PLANE, PX4, AidingRig, make_fix, to_e7, to_lat_lon
from pydantic import ValidationError
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from samples import FRAME, make_site

from pilotage.onboard.aiding.launch_point import LAUNCH_POINT_COMMAND
from pilotage.onboard.formats.settings import AidingSettings

# The vehicle stands at the site's origin, and the operator states a point 50 m from it.
STATED = to_lat_lon(40, 30)
ANCHORED_FIX = make_fix(40, 30, radius_m=20, source="odometry")


@pytest.fixture
def rig(make_rig):
    rig = make_rig(aiding={"launch_point": STATED})
    rig.power_on_without_gps()
    assert rig.run(24, fix=None) == rig.feed == []  # GPS may still be acquiring
    assert rig.run(5, fix=None) == [2]
    return rig


def send_launch_point(rig, point):
    command = mavlink.MAVLink_command_int_message(
        1, 100, 0, LAUNCH_POINT_COMMAND, 0, 0, 0, 0, 0, 0, *to_e7(point), math.nan
    )
    rig.send(command, 255, 190)
    rig.run(3, fix=None)
    return [ack.result for ack in rig.list_messages("COMMAND_ACK")]


def get_home_offset(rig):
    return FRAME.to_local(rig.home[0])


def test_settings_point_sets_the_origin_and_is_fed(rig):
    assert rig.origin[0] == pytest.approx(STATED, abs=1e-7)
    assert rig.origin[1] == pytest.approx(400)
    assert (rig.feed[-1].x, rig.feed[-1].y, rig.feed[-1].z) == pytest.approx((0, 0, 0), abs=0.02)
    assert "launching without GPS" in rig.texts
    assert rig.aiding.launch_request.held_point == STATED


def test_nothing_is_fed_for_arming_while_inference_is_down(rig):
    rig.run(5, has_result=False)
    rig.run(1, has_result=False)
    assert rig.feed == []


def test_launch_point_is_never_repeated_in_the_air(rig):
    rig.take_off(fix=ANCHORED_FIX)
    rig.run(1, make_fix(42, 30, source="odometry"))
    assert rig.fed_positions[-1] == pytest.approx((42, 30), abs=0.2)
    assert rig.aiding.launch_request.held_point is None


def test_first_map_fix_moves_home_and_is_slewed_in(rig):
    rig.take_off(fix=ANCHORED_FIX)
    rig.run(1, ANCHORED_FIX)
    rig.run(45, make_fix(0, 0))
    positions = rig.fed_positions
    assert positions[0] == pytest.approx((40, 30), abs=0.2)
    assert positions[-1] == pytest.approx((0, 0), abs=0.2)
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).max() < 0.41
    assert len({message.reset_counter for message in rig.feed}) == 1
    assert get_home_offset(rig) == pytest.approx((0, 0), abs=0.1)
    assert rig.home[1] == pytest.approx(400)


def test_home_that_the_operator_moved_is_not_changed(rig):
    rig.take_off(fix=ANCHORED_FIX)
    rig.home = to_lat_lon(200, 0), 400
    rig.run(1, ANCHORED_FIX)
    rig.run(3, make_fix(0, 0))
    assert rig.list_commands(mavlink.MAV_CMD_DO_SET_HOME) == []


def test_pad_keyframes_correct_the_descent_and_next_arming_resets_home(rig):
    rig.take_off(fix=ANCHORED_FIX)
    rig.run(40, make_fix(0, 0))
    assert rig.aiding.launch_request.is_offset_needed
    rig.height_m, drifted_fix = 10, make_fix(2, 0, source="odometry")
    rig.run(3, drifted_fix, pad_offset=(0, 1))
    assert rig.fed_positions[-1] == pytest.approx((0, 1), abs=0.2)
    rig.run(3, drifted_fix, pad_offset=(70, 0))  # a false match
    assert rig.fed_positions[-1] == pytest.approx((0, 1), abs=0.2)
    rig.height_m, rig.is_armed = 0, False
    assert rig.run(3, fix=None) == []
    assert rig.fed_positions[-1] == pytest.approx((0, 1), abs=0.2)
    rig.is_armed = True
    rig.run(1, fix=None)
    assert [c.param1 for c in rig.list_commands(mavlink.MAV_CMD_DO_SET_HOME)] == [1]


def test_point_is_dropped_after_a_landing_elsewhere(rig):
    rig.take_off(fix=ANCHORED_FIX)
    rig.run(1, make_fix(0, 0))
    rig.run(1, make_fix(300, 0))
    rig.height_m, rig.is_armed = 0, False
    assert rig.run(2, fix=None) == [1]
    assert rig.run(5, fix=None) == rig.feed == []


def test_restart_in_flight_keeps_the_anchor(rig):
    rig.take_off(fix=ANCHORED_FIX)
    rig.run(1, ANCHORED_FIX)
    rig.restart_daemon(downtime_s=2)
    assert rig.run(2, fix=None) + rig.run(3, make_fix(0, 0)) == []
    assert get_home_offset(rig) == pytest.approx((0, 0), abs=0.3)


def test_gps_that_appears_in_flight_is_tested_and_corrects_home(rig):
    rig.take_off(fix=ANCHORED_FIX)
    rig.gps = to_lat_lon(400, 0)
    assert rig.run(35, ANCHORED_FIX) == []
    rig.gps = FRAME.origin
    assert rig.run(9, ANCHORED_FIX) == []
    assert rig.run(3, ANCHORED_FIX) == [1]
    assert get_home_offset(rig) == pytest.approx((0, 0), abs=0.1)


def test_gps_that_appears_on_the_ground_is_used_if_it_agrees(rig):
    rig.gps = FRAME.origin
    assert rig.run(7, fix=None) == []
    assert rig.run(2, fix=None) == [1]


@pytest.mark.parametrize("east_m", [300, 90_000])
def test_gps_that_contradicts_a_stored_point_blocks_both(rig, east_m):
    rig.gps = to_lat_lon(east_m, 0)
    rig.run(9, fix=None)
    assert rig.run(2, fix=None) == rig.feed == []
    assert "GPS and the launch point disagree" in rig.texts


def test_gps_is_not_used_with_an_origin_of_unknown_altitude(tmp_path):
    site = make_site(tmp_path / "site", has_map=True)
    rig = AidingRig(site, tmp_path)
    rig.power_on_without_gps()
    rig.run(2, fix=None)
    send_launch_point(rig, STATED)
    assert "no ground altitude: fly relative ones" in rig.texts
    rig.gps = FRAME.origin
    assert rig.run(9, fix=None) + rig.run(1, fix=None) == rig.feed == []
    assert "GPS found: reboot to correct the altitude" in rig.texts


def test_operators_point_overrules_a_gps_that_is_off_the_site(rig):
    rig.gps = to_lat_lon(90_000, 0)
    rig.run(9, fix=None)
    assert send_launch_point(rig, STATED) == [mavlink.MAV_RESULT_ACCEPTED]
    assert rig.feed


@pytest.mark.parametrize("east_m", [0, 300, 90_000])
def test_stored_point_never_displaces_a_healthy_gps(make_rig, east_m):
    rig = make_rig(aiding={"launch_point": STATED})
    rig.gps = to_lat_lon(east_m, 0)
    assert rig.run(12, fix=None) == rig.feed == []


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        (to_lat_lon(900, 0), "launch point is off the site"),
        (STATED[::-1], "launch point is over 200 km off the site"),
        ((0, 0), "launch point is not a valid position"),
        ((95, 8), "launch point is not a valid position"),
    ],
)
def test_bad_point_is_refused_with_its_cause_and_cancels_the_previous_one(rig, point, expected):
    assert send_launch_point(rig, point) == [mavlink.MAV_RESULT_DENIED]
    assert expected in rig.texts
    rig.run(1, fix=None)
    assert rig.feed == []


def test_new_point_resets_the_ekf_on_the_ground_but_is_refused_once_armed(rig):
    reset_count = rig.feed[-1].reset_counter
    assert send_launch_point(rig, FRAME.origin) == [mavlink.MAV_RESULT_ACCEPTED]
    assert rig.fed_positions[-1] == pytest.approx((0, 0), abs=0.1)
    assert rig.feed[-1].reset_counter != reset_count
    rig.is_armed = True
    assert send_launch_point(rig, STATED) == [mavlink.MAV_RESULT_TEMPORARILY_REJECTED]


@pytest.mark.parametrize("delay_s", [0, 8])
def test_origin_set_by_the_ground_station_is_the_launch_point(make_rig, delay_s):
    rig = make_rig()
    rig.power_on_without_gps()
    rig.run(delay_s, fix=None)
    rig.origin = STATED, 410.0
    assert rig.run(7, fix=None) == [2]
    assert rig.fed_positions[-1] == pytest.approx((40, 30), abs=0.2)


def test_origin_that_gps_set_is_not_a_launch_point(make_rig):
    rig = make_rig()
    rig.gps = None
    assert rig.run(12, fix=None) == rig.feed == []


def test_blocking_arming_checks_are_named(make_rig):
    rig = make_rig(aiding={"launch_point": STATED}, ARMING_CHECK=1835006)
    rig.power_on_without_gps()
    rig.uptime_s = 40
    rig.run(3, fix=None)
    assert "set ARMING_CHECK to 1830902 to arm" in rig.texts


def test_px4_launches_and_arduplane_refuses(make_rig):
    px4, plane = make_rig(vehicle=PX4, version=(1, 16)), make_rig(vehicle=PLANE)
    for rig in (px4, plane):
        rig.power_on_without_gps()
        rig.run(2, fix=None)
    assert send_launch_point(px4, STATED) == [mavlink.MAV_RESULT_ACCEPTED]
    assert px4.feed
    assert send_launch_point(plane, STATED) == [mavlink.MAV_RESULT_DENIED]
    assert "ArduPlane needs GPS to take off" in plane.texts


@pytest.mark.parametrize(
    ("value", "expected"),
    [([47, 8.5], (47, 8.5, None)), ("47.1, 8.5", (47.1, 8.5, None)), ([1, 2, 300], (1, 2, 300))],
)
def test_settings_accept_a_list_or_pasted_text(value, expected):
    settings = AidingSettings.model_validate({"launch_point": value})
    assert settings.launch_point == expected


@pytest.mark.parametrize(
    "value", [47, [47], [91, 8], [math.nan, 8], "47,1 8,5", "47,1, 8,5", "47N 8E", [1, 2, 1e5], {}]
)
def test_settings_refuse_a_malformed_point(value):
    with pytest.raises(ValidationError, match="decimal degrees"):
        AidingSettings.model_validate({"launch_point": value})
