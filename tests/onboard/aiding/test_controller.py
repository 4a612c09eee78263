"""Aiding's decisions after a take-off on GPS."""

from pathlib import Path

import numpy as np
import pytest
from aiding_rig import PLANE, PX4, SET_SOURCE, make_fix, to_lat_lon
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from samples import FRAME

from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.yaml_files import read_yaml
from pilotage.onboard.mavlink.link import make_command

LAUNCH_DIRECTORY = Path(__file__).parents[3] / "launch"


def start_flight(rig):
    rig.run(2)
    rig.take_off()
    assert rig.run(2) == []
    return rig


@pytest.fixture
def rig(make_rig):
    rig = start_flight(make_rig(RC9_OPTION=90))
    assert rig.texts == ["aiding ready", "vision feed on"]
    return rig


def lose_gps(rig):
    rig.gps = None
    assert rig.run(0.3) == [2]


def test_fix_is_sent_from_the_origin_and_predicted_over_its_latency(rig):
    rig.run(2, make_fix(100, 50, velocity=(10, -5)))
    assert len(rig.feed) == 10
    # 0.25 s old, of which VISO_DELAY_MS covers 0.05; ArduPilot's metres differ by 0.3%.
    message = rig.feed[-1]
    assert (message.x, message.y) == pytest.approx((50 - 1, 100 + 2), abs=0.25)


def test_height_stays_live_while_the_ekfs_altitude_is_frozen(rig):
    rig.ekf_position, rig.height_m = None, 120
    rig.run(1)
    assert rig.feed[-1].z == pytest.approx(-(120 + 400 - 390))


@pytest.mark.parametrize("fix", [make_fix(300), make_fix(40, source="odometry"), None])
def test_unattributed_disagreement_never_switches_source(rig, fix):
    assert rig.run(15, fix) == []


def test_a_gap_in_the_gps_stream_is_not_a_loss_of_gps(rig):
    rig.is_gps_streamed = False
    assert rig.run(2.5) == []
    assert rig.run(1) == [2]


def test_returning_gps_is_used_after_ten_seconds_of_agreement(rig):
    lose_gps(rig)
    assert rig.run(3) == []
    assert rig.aiding.state == AidingState.ACTIVE
    rig.gps = FRAME.origin
    assert rig.run(9.5) == []
    assert rig.run(1) == [1]
    assert rig.texts[2:] == ["flying on vision", "flying on GPS"]


def test_returns_as_soon_as_the_evidence_against_gps_fails(rig):
    assert rig.run(3, make_fix(60), is_suspect=True) == [2]
    assert rig.run(2.3, make_fix(60)) == [1]


def test_unattributed_disagreement_delays_the_return_but_cannot_block_it(rig):
    lose_gps(rig)
    rig.gps = to_lat_lon(200, 0)
    assert rig.run(10) + rig.run(19, fix=None) == []
    assert rig.run(2) == [1]


def test_without_vision_it_returns_to_a_good_gps_but_not_to_a_suspect_one(rig):
    rig.run(1, is_suspect=True)
    assert rig.run(35, fix=None, is_suspect=True) == rig.feed == []
    assert "vision feed withdrawn" in rig.texts
    assert rig.run(2.5, fix=None) == [1]


def test_suspicion_expires_when_inference_has_stopped(rig):
    rig.run(1, is_suspect=True)
    assert rig.run(29, has_result=False) == []
    assert rig.run(5, has_result=False) == [1]


def test_brief_dropout_does_not_switch_to_a_dead_reckoned_fix(rig):
    fix, rig.gps = make_fix(15, radius_m=20, coasted_s=9), None
    assert rig.run(1.5, fix) == []
    assert rig.run(1, fix) == [2]


def test_coasted_fix_is_fed_until_the_localizer_withdraws_it(rig):
    lose_gps(rig)
    rig.run(15, make_fix(radius_m=20, source="odometry", coasted_s=15))
    assert len(rig.feed) == 75
    rig.run(1, fix=None)
    assert rig.feed == []


def test_stalled_inference_is_bridged_on_the_ekfs_velocity_while_the_radius_allows(rig):
    lose_gps(rig)
    rig.ekf_velocity = 3, 0
    rig.run(10, has_result=False)
    assert len(rig.feed) == 50
    assert rig.fed_positions[-1] == pytest.approx((28, 0), abs=1)
    rig.run(10, has_result=False)
    assert 30 < len(rig.feed) < 40


def test_reacquisition_jump_is_slew_limited(rig):
    lose_gps(rig)
    rig.run(2, make_fix(radius_m=20, source="odometry", coasted_s=15))
    rig.run(25, make_fix(18))
    east_m = rig.fed_positions[:, 0]
    assert (east_m[0], east_m[-1]) == pytest.approx((0, 18), abs=0.2)
    assert np.abs(np.diff(east_m)).max() < 0.41
    assert np.abs(np.diff(east_m, 2)).max() < 0.03
    assert {message.reset_counter for message in rig.feed} == {0}


def test_slewing_is_not_reported_as_motion(rig):
    lose_gps(rig)
    rig.run(10, make_fix(50))
    rig.ekf_velocity = 2, 0
    rig.run(1, make_fix(50))
    assert rig.telemetry.get_sample(rig.now_s).velocity_m_s == pytest.approx((0, 0), abs=0.01)


def test_denied_switch_is_reported_once_and_retried(rig):
    rig.switch_result, rig.gps = mavlink.MAV_RESULT_DENIED, None
    assert len(rig.run(10)) > 5
    assert rig.texts[2:] == ["autopilot denied the switch to vision"]
    assert rig.aiding.state == AidingState.READY
    rig.switch_result = mavlink.MAV_RESULT_ACCEPTED
    assert rig.run(1) == [2]


def test_unanswered_switch_is_reported_and_does_not_block_the_return(rig):
    rig.switch_result, rig.gps = None, None
    assert set(rig.run(3)) == {2}
    assert rig.texts[2:] == ["no answer to the switch to vision"]
    rig.gps = FRAME.origin
    assert rig.run(11)[-1] == 1


def test_intermittent_results_repeat_no_status_text(rig):
    lose_gps(rig)
    for _ in range(8):
        rig.run(3, has_result=False)
        rig.run(0.5)
    assert rig.texts == ["aiding ready", "vision feed on", "flying on vision"]


def test_status_is_repeated_only_for_a_new_ground_station(make_rig):
    rig = make_rig()
    rig.run(40, fix=None)
    assert rig.texts == ["aiding ready"]
    for _ in range(3):
        rig.send(mavlink.MAVLink_heartbeat_message(6, 8, 0, 0, 0, 3), 255, 190)
        rig.run(1, fix=None)
    assert rig.texts == ["aiding ready"] * 2


def test_feed_is_constant_after_touchdown_and_disarming_selects_gps(rig):
    lose_gps(rig)
    rig.height_m = 0
    rig.run(12, fix=None)
    assert len(rig.feed) == 60
    rig.is_armed = False
    assert rig.run(1, fix=None) == [1]


@pytest.mark.parametrize(
    ("state", "height_m", "is_held"),
    [
        (mavlink.MAV_LANDED_STATE_LANDING, 0.3, True),
        (mavlink.MAV_LANDED_STATE_LANDING, 20, False),
        (mavlink.MAV_LANDED_STATE_IN_AIR, 0.3, False),
    ],
)
def test_blind_touchdown_does_not_follow_the_ekfs_velocity_error(rig, state, height_m, is_held):
    lose_gps(rig)
    rig.airborne_state, rig.height_m, rig.ekf_velocity = state, height_m, (1.2, 0)
    rig.run(5, has_result=False)
    assert len(rig.feed) == 25
    assert (abs(rig.fed_positions[-1, 0]) < 1) == is_held


def test_each_wrong_parameter_is_named_and_nothing_is_fed(make_rig):
    rig = make_rig(EK3_POSNE_M_NSE=0.5, EK3_SRC_OPTIONS=1)
    del rig.parameters["VISO_TYPE"]
    rig.is_armed, rig.gps = True, None
    assert rig.run(12) == rig.feed == []
    assert rig.texts == [
        "not aiding: wrong autopilot set-up",
        "no answer for VISO_TYPE",
        "set EK3_SRC_OPTIONS to 0, not 1",
        "set EK3_POSNE_M_NSE to 3, not 0.5",
    ]
    rig.parameters |= {"VISO_TYPE": 1, "EK3_SRC_OPTIONS": 0, "EK3_POSNE_M_NSE": 3}
    assert rig.run(12) == [2]


def test_arducopter_4_4_needs_no_parameter_of_4_5(make_rig):
    rig = start_flight(make_rig(version=(4, 4)))
    assert "VISO_QUAL_MIN" not in rig.parameters
    lose_gps(rig)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"version": (4, 3)}, "aiding needs ArduCopter 4.4 or later"),
        ({"vehicle": PLANE, "AHRS_OPTIONS": 4}, "set AHRS_OPTIONS to 7, not 4"),
        ({"vehicle": PLANE, "Q_ENABLE": 1, "FS_EKF_THRESH": 0}, "set FS_EKF_THRESH to 0.8, not 0"),
        ({"vehicle": PX4, "version": (1, 16), "EKF2_EV_CTRL": 15}, "set EKF2_EV_CTRL to 1, not 15"),
        ({"vehicle": (mavlink.MAV_TYPE_GROUND_ROVER, 3)}, "not aiding: it only gets reports"),
        ({"vehicle": (2, mavlink.MAV_AUTOPILOT_GENERIC)}, "not aiding: it only gets reports"),
    ],
)
def test_unsupported_set_up_only_gets_reports(make_rig, options, expected):
    rig = make_rig(**options)
    rig.run(4)
    rig.is_armed, rig.gps = True, None
    assert rig.run(2) == rig.feed == []
    assert rig.texts[-1] == expected
    assert rig.list_messages("GLOBAL_POSITION_INT_COV")


def test_plane_is_aided(make_rig):
    lose_gps(start_flight(make_rig(vehicle=PLANE)))


def test_px4_is_fed_at_10_hz_and_only_without_gps(make_rig):
    rig = start_flight(make_rig(vehicle=PX4, version=(1, 16)))
    assert rig.run(3, is_suspect=True) == rig.feed == []
    rig.gps = None
    assert rig.run(2) == []
    assert len(rig.feed) == 20
    assert rig.feed[-1].covariance[0] == pytest.approx((4 / 2.448) ** 2)
    rig.gps = FRAME.origin
    rig.run(11)
    assert rig.run(1) == rig.feed == []


def test_rebooted_autopilot_is_checked_again(rig):
    lose_gps(rig)
    rig.uptime_s, rig.parameters["EK3_POSNE_M_NSE"], rig.is_armed = 1, 0.5, False
    rig.run(0.3)
    assert rig.run(5) == rig.feed == []
    assert rig.texts[-1] == "set EK3_POSNE_M_NSE to 3, not 0.5"


def test_wrong_parameter_in_flight_does_not_block_the_return(rig):
    lose_gps(rig)
    rig.parameters["FS_EKF_THRESH"] = 0
    assert rig.run(12) == []
    rig.gps = FRAME.origin
    assert rig.run(3) == [1]


def test_corrupt_timestamp_is_not_a_reboot(rig):
    lose_gps(rig)
    rig.send(mavlink.MAVLink_attitude_message(4_000_000_000, *[0] * 6))
    rig.gps = FRAME.origin
    assert rig.run(12) == [1]


def make_receiver_status(is_healthy):
    health = mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER * is_healthy
    return mavlink.MAVLink_sys_status_message(0, 0, health, *[0] * 10)


def make_switch_readings(*pwms):
    channels = ([*[1000] * 8, pwm, *[1000] * 9] for pwm in pwms)
    return [mavlink.MAVLink_rc_channels_message(0, 16, *values, 0) for values in channels]


def test_receiver_failsafe_presets_are_not_an_override(rig):
    healthy, lost = make_receiver_status(True), make_receiver_status(False)
    for message in (healthy, *make_switch_readings(1500), lost, *make_switch_readings(*[1500] * 9)):
        rig.send(message)
    lose_gps(rig)


@pytest.mark.parametrize(
    ("system_id", "messages"),
    [
        (1, [mavlink.MAVLink_statustext_message(6, b"Using EKF Source Set 1")]),
        (1, [make_receiver_status(True), *make_switch_readings(*[1500] * 4, *[1000] * 4)]),
        (255, [make_command((1, 0), SET_SOURCE, 1)]),
    ],
    ids=["text", "switch", "command"],
)
def test_pilots_override_holds_until_landing(rig, system_id, messages):
    lose_gps(rig)
    for message in messages:
        rig.send(message, system_id)
    assert rig.run(5) == []
    assert rig.feed
    assert "pilot chose source 1; not switching" in rig.texts
    rig.is_armed = False
    rig.run(1)
    rig.is_armed = True
    assert rig.run(1) == [2]


def test_pilot_who_selects_vision_keeps_it(rig):
    rig.send(mavlink.MAVLink_statustext_message(6, b"Using EKF Source Set 2"))
    assert rig.run(35) == []
    assert rig.aiding.state == AidingState.PILOT


def test_restart_on_vision_feeds_within_a_second_without_any_result(rig):
    lose_gps(rig)
    rig.run(1, make_fix(1, 2))
    rig.restart_daemon(downtime_s=2)
    assert rig.run(1, has_result=False) == []
    assert rig.fed_positions[0] == pytest.approx((1, 2), abs=0.1)
    rig.run(8, fix=None)
    assert len(rig.feed) == 40
    rig.run(10, fix=None)
    assert 0 < len(rig.feed) < 45


def test_restart_is_bridged_although_the_resumed_track_expires(rig):
    lose_gps(rig)
    rig.restart_daemon(2)
    rig.run(1, has_result=False)
    rig.run(1, make_fix(radius_m=16, source="odometry", coasted_s=3))
    rig.run(8, fix=None)
    assert len(rig.feed) == 40


@pytest.mark.parametrize("downtime_s", [-50, 500])
def test_stale_state_resumes_no_feed_but_settles_the_source(rig, downtime_s):
    lose_gps(rig)
    rig.run(1)
    rig.restart_daemon(downtime_s)
    rig.gps = FRAME.origin
    assert rig.run(4, fix=None) == [1]
    assert rig.feed == []


def test_damaged_state_file_is_a_fresh_start(make_rig, tmp_path):
    (tmp_path / "state.json").write_bytes(np.random.default_rng(0).bytes(100))
    lose_gps(start_flight(make_rig()))


@pytest.mark.parametrize(
    ("pitch_deg", "fix", "count"), [(-70, None, 1), (-70, make_fix(), 0), (None, None, 0)]
)
def test_gimbal_is_pointed_once_on_request_if_there_is_no_map_fix(make_rig, pitch_deg, fix, count):
    rig = start_flight(make_rig(aiding={"gimbal_pitch_deg": pitch_deg}))
    rig.run(3, fix)
    assert rig.list_commands(mavlink.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW) == []
    rig.gps = None
    rig.run(5, fix)
    commands = rig.list_commands(mavlink.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW)
    assert [(command.param1, command.param2) for command in commands] == [(-70, 0)] * count


def test_aiding_is_off_unless_a_vehicle_is_named(tmp_path):
    shipped = LAUNCH_DIRECTORY / "pilotage.yaml"
    assert read_yaml(shipped, Settings).aiding.enabled is False
    path = tmp_path / "pilotage.yaml"
    path.write_text(shipped.read_text().replace("enabled: false", "enabled: true"))
    with pytest.raises(PilotageError, match=r"aiding: set mavlink\.system_id"):
        read_yaml(path, Settings)
