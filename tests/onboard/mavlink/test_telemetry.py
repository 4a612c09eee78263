import math
from contextlib import closing
from itertools import groupby

import pytest
from network import decode_as_received, make_heartbeat
from pymavlink import mavutil
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from scipy.spatial.transform import Rotation

from pilotage.onboard.formats.settings import Mount
from pilotage.onboard.geometry.geodesy import LocalFrame
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.localization.gps_monitor import GpsMonitor
from pilotage.onboard.mavlink.peripherals import ZoomRange
from pilotage.onboard.mavlink.telemetry import Telemetry


def send_streams(
    telemetry, time_s, yaw_deg=0.0, height_m=50.0, lat=1.0, fix_type=3, late_s=0.0, roll_deg=0.0
):
    boot_ms, lat_e7 = round(time_s * 1000), round(lat * 1e7)
    for message in (
        mavlink.MAVLink_attitude_message(
            boot_ms, math.radians(roll_deg), 0, math.radians(yaw_deg), 0, 0, 0
        ),
        mavlink.MAVLink_global_position_int_message(
            boot_ms, 5, 5, 0, round(height_m * 1000), 0, 0, 0, 0
        ),
        mavlink.MAVLink_gps_raw_int_message(0, fix_type, lat_e7, 2 * 10**7, 0, 0, 0, 0, 0, 9),
    ):
        telemetry.receive(message, 100 + time_s + late_s)


@pytest.fixture
def telemetry():
    return Telemetry(Mount(pitch_deg=-45))


def test_values_are_interpolated_to_the_capture_time_across_south(telemetry):
    send_streams(telemetry, 0.0, yaw_deg=170, height_m=50, lat=1.0)
    send_streams(telemetry, 0.2, yaw_deg=-170, height_m=54, lat=1.0004)
    sensors = telemetry.get_sample(100.05)
    assert sensors.attitude.yaw_deg == pytest.approx(175, abs=0.01)
    assert sensors.attitude.pitch_deg == pytest.approx(-45)
    assert sensors.height_m == pytest.approx(51, abs=0.01)
    assert sensors.gps == pytest.approx((1.0001, 2), abs=1e-7)


def test_link_jitter_is_removed(telemetry):
    send_streams(telemetry, 0.0, yaw_deg=0)
    send_streams(telemetry, 0.1, yaw_deg=10, late_s=0.08)
    send_streams(telemetry, 0.2, yaw_deg=20)
    assert telemetry.get_sample(100.1).attitude.yaw_deg == pytest.approx(10, abs=0.1)


def test_a_position_without_a_fix_is_not_gps(telemetry):
    send_streams(telemetry, 0.0)
    send_streams(telemetry, 0.2, fix_type=1)
    assert telemetry.get_sample(100.2).gps is None


def test_stale_and_nan_values_are_not_used(telemetry):
    send_streams(telemetry, 0.0)
    send_streams(telemetry, 5.0, yaw_deg=math.nan)
    assert telemetry.get_sample(105.0) == "no ATTITUDE from the autopilot"


def test_a_rebooted_autopilot_is_followed(telemetry):
    send_streams(telemetry, 500.0, yaw_deg=10)
    send_streams(telemetry, 1.0, yaw_deg=40, late_s=510)
    assert telemetry.get_sample(611.0).attitude.yaw_deg == pytest.approx(40)


def test_a_stabilised_camera_ignores_the_body_tilt():
    telemetry = Telemetry(Mount(kind="stabilised", pitch_deg=-45, yaw_deg=90))
    send_streams(telemetry, 0.0, yaw_deg=30, roll_deg=20)
    attitude = telemetry.get_sample(100.0).attitude
    assert (attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg) == pytest.approx((0, -45, 120))


def make_gimbal_status(flags, pitch_deg, yaw_deg, sign=1, device_id=0):
    x, y, z, w = sign * Rotation.from_euler("ZY", [yaw_deg, pitch_deg], degrees=True).as_quat()
    return mavlink.MAVLink_gimbal_device_attitude_status_message(
        0, 0, 0, flags, [w, x, y, z], 0, 0, 0, 0, 0, 0, device_id
    )


@pytest.mark.parametrize(
    ("kind", "flags", "expected"),
    [
        ("gimbal", 44, (0, -40, 120)),
        ("gimbal", 44 + 16, (0, -40, 120)),
        ("gimbal", 64, (0, -40, 30)),
        ("gimbal", 16, (0, -40, 30)),
        ("servo_gimbal", 44, Attitude(20, 0, 90).compose(Attitude(0, -40, 30))),
    ],
)
def test_gimbal_status_gives_the_camera_attitude(kind, flags, expected):
    telemetry = Telemetry(Mount(kind=kind, pitch_deg=0))
    send_streams(telemetry, 0.0, yaw_deg=90, roll_deg=20)
    assert telemetry.get_sample(100) == "no GIMBAL_DEVICE_ATTITUDE_STATUS from the autopilot"
    telemetry.receive(make_gimbal_status(flags, -40, 29), 99.9)
    telemetry.receive(make_gimbal_status(flags, -40, 31, sign=-1), 100.1)
    expected = expected if isinstance(expected, Attitude) else Attitude(*expected)
    assert telemetry.get_sample(100).attitude.optical_to_world == pytest.approx(
        expected.optical_to_world, abs=1e-3
    )


@pytest.mark.parametrize(
    ("gimbal_id", "expected_pitch_deg", "is_warned"), [(None, -60, True), (2, -10, False)]
)
def test_one_of_two_mounts_is_followed(gimbal_id, expected_pitch_deg, is_warned):
    telemetry = Telemetry(Mount(kind="gimbal", pitch_deg=0), gimbal_id)
    send_streams(telemetry, 0.0)
    for time_s in (99.8, 99.9, 100.0, 100.1):
        telemetry.receive(decode_as_received(make_gimbal_status(44, -10, 0, device_id=2)), time_s)
        telemetry.receive(
            decode_as_received(make_gimbal_status(44, -60, 0, device_id=1)), time_s + 0.01
        )
    pitches_deg = [
        telemetry.get_sample(time_s).attitude.pitch_deg for time_s in (99.95, 100, 100.05)
    ]
    assert pitches_deg == pytest.approx([expected_pitch_deg] * 3, abs=0.01)
    assert bool(telemetry.warning) == is_warned


def test_gimbals_own_report_is_preferred_to_the_autopilots_copy():
    telemetry = Telemetry(Mount(kind="gimbal", pitch_deg=0))
    send_streams(telemetry, 0.0, yaw_deg=90)
    for time_s in (99.8, 99.9, 100.0, 100.1):
        telemetry.receive(decode_as_received(make_gimbal_status(44, -40, 120, device_id=1)), time_s)
        telemetry.receive(
            decode_as_received(make_gimbal_status(16, -40, 120), 1, 154), time_s + 0.01
        )
    yaws_deg = [telemetry.get_sample(time_s).attitude.yaw_deg for time_s in (99.95, 100, 100.05)]
    assert yaws_deg == pytest.approx([120] * 3, abs=0.01)


@pytest.mark.parametrize(
    ("first", "second", "parameters", "expected_lat"),
    [
        ((1, 0), (3, 9), {}, 2),
        ((3, 9), (1, 0), {}, 1),
        ((3, 9), (3, 14), {}, 2),
        ((3, 9), (6, 9), {"GPS_AUTO_SWITCH": 4}, 1),
        ((1, 0), (3, 9), {"GPS_AUTO_SWITCH": 0}, None),
        ((6, 20), (3, 9), {"GPS_AUTO_SWITCH": 0, "GPS_PRIMARY": 1}, 2),
    ],
)
def test_the_receiver_in_use_is_reported(telemetry, first, second, parameters, expected_lat):
    """Each receiver is a fix type and a satellite count; its latitude is its number."""
    for name, value in parameters.items():
        message = mavlink.MAVLink_param_value_message(name.encode(), value, 9, 1, 0)
        telemetry.receive(decode_as_received(message), 99)
    send_streams(telemetry, 0.0)
    for time_s in (100.1, 100.3, 100.5):
        fields = first[0], 10**7, 10**7, 0, 0, 0, 0, 0, first[1]
        telemetry.receive(mavlink.MAVLink_gps_raw_int_message(0, *fields), time_s - 0.01)
        fields = second[0], 2 * 10**7, 10**7, 0, 0, 0, 0, 0, second[1]
        telemetry.receive(mavlink.MAVLink_gps2_raw_message(0, *fields, 0, 0), time_s)
    gps = telemetry.get_sample(100.4).gps
    assert (gps and gps.lat) == pytest.approx(expected_lat)


def test_velocity_and_altitude_count_only_while_the_ekf_has_a_position(telemetry):
    def send_position(time_s, flags, amsl_m, height_m):
        uptime_ms = round(time_s * 1000)
        for message in (
            mavlink.MAVLink_attitude_message(uptime_ms, *[0] * 6),
            mavlink.MAVLink_ekf_status_report_message(flags, *[0] * 5),
            mavlink.MAVLink_global_position_int_message(
                uptime_ms, 10**7, 10**7, amsl_m * 1000, height_m * 1000, 300, -400, 0, 0
            ),
        ):
            telemetry.receive(message, 100 + time_s)
        sample = telemetry.get_sample(100 + time_s)
        return sample.velocity_m_s, sample.takeoff_amsl_m, sample.height_m

    assert send_position(0, 167, 0, 0) == (None, None, 0)
    assert send_position(3, 831, 520, 20) == ((-4, 3), 500, 20)
    assert send_position(6, 167, 520, 80) == (None, 500, 80)


@pytest.mark.parametrize("latency_s", [0, 0.12, 0.22])
def test_receiver_latency_is_removed(telemetry, latency_s):
    def get_lat_e7(time_s):
        return round((47 + 25 * time_s / 111_200) * 1e7)

    for index in range(1, 30):
        time_s, uptime_ms = index / 5, 200 * index
        for message in (
            mavlink.MAVLink_attitude_message(uptime_ms, *[0] * 6),
            mavlink.MAVLink_ekf_status_report_message(831, *[0] * 5),
            mavlink.MAVLink_global_position_int_message(
                uptime_ms, get_lat_e7(time_s), 10**7, 0, 0, 2500, 0, 0, 0
            ),
            mavlink.MAVLink_gps_raw_int_message(
                1000 * (uptime_ms - 50), 3, get_lat_e7(time_s - 0.05 - latency_s), 10**7, *[0] * 6
            ),
        ):
            telemetry.receive(message, 100 + time_s)
    assert telemetry.get_sample(105.7).gps.lat == pytest.approx(get_lat_e7(5.7) / 1e7, abs=1e-6)


def test_px4_heights_continue_without_a_position(telemetry):
    telemetry.receive(make_heartbeat(mavlink.MAV_AUTOPILOT_PX4), 100)
    telemetry.receive(mavlink.MAVLink_attitude_message(0, *[0] * 6), 100)
    assert telemetry.get_sample(100) == "no ALTITUDE from the autopilot"
    telemetry.receive(mavlink.MAVLink_altitude_message(0, 0, 560, 0, 60, 0, 0), 100)
    assert (telemetry.get_sample(100).height_m, telemetry.get_sample(100).takeoff_amsl_m) == (
        60,
        500,
    )


def make_fov_status(hfov_deg):
    return mavlink.MAVLink_camera_fov_status_message(*[0] * 7, [1, 0, 0, 0], hfov_deg, math.nan)


@pytest.mark.parametrize(
    ("zoom_range", "reports", "expected_deg"),
    [
        (None, [(1, make_fov_status(math.nan))], None),
        (None, [(1, make_fov_status(70)), (101, make_fov_status(35))] * 2, 35),
        (None, [(1, mavlink.MAVLink_camera_settings_message(0, 0, 25, 0))], None),
        (
            ZoomRange(90, 5),
            [(1, mavlink.MAVLink_camera_settings_message(0, 0, 25, 0)), (1, make_fov_status(90))],
            53.13,
        ),
    ],
)
def test_field_of_view_is_reported(zoom_range, reports, expected_deg):
    telemetry = Telemetry(Mount(pitch_deg=-45), zoom_range=zoom_range)
    for index, (component_id, message) in enumerate(reports):
        telemetry.receive(decode_as_received(message, 1, component_id), 99 + index / 10)
    send_streams(telemetry, 0.0)
    assert telemetry.get_sample(100).hfov_deg == pytest.approx(expected_deg, abs=0.01)


def test_timesync_removes_the_links_fixed_delay(telemetry):
    request = telemetry.clock.make_timesync_request(99.0)
    telemetry.clock.handle_timesync(mavlink.MAVLink_timesync_message(1, 12345), 99.01)
    telemetry.clock.handle_timesync(mavlink.MAVLink_timesync_message(1, request.ts1), 99.08)
    send_streams(telemetry, 0.0, yaw_deg=0, late_s=0.04)
    send_streams(telemetry, 0.2, yaw_deg=20, late_s=0.04)
    assert telemetry.get_sample(100.1).attitude.yaw_deg == pytest.approx(10, abs=0.1)
    reply = telemetry.clock.handle_timesync(mavlink.MAVLink_timesync_message(0, 77), 5.0)
    assert (reply.tc1, reply.ts1) == (5 * 10**9, 77)


def replay_log(path, telemetry):
    """Sensors at each attitude, with the GPS monitor's verdict."""
    log, monitor, frame = mavutil.mavlink_connection(str(path)), GpsMonitor(), None
    with closing(log):
        while message := log.recv_msg():
            telemetry.receive(message, message._timestamp)
            if message.get_type() != "ATTITUDE":
                continue
            if not isinstance(now := telemetry.get_sample(message._timestamp), str):
                frame = frame or (now.gps and LocalFrame(now.gps))
                gps = now.gps and frame.to_local(now.gps)
                yield now.height_m, monitor.update(now.time_s, gps, False, None)


@pytest.mark.parametrize("ending", ["unaided", "aided"])
def test_gps_loss_is_detected_in_ardupilot_logs(data_directory, telemetry, ending):
    path = data_directory / "telemetry" / f"sitl-copter-4.6.2-gps-loss-{ending}.tlog"
    states = (state for height_m, state in replay_log(path, telemetry) if height_m > 70)
    assert [state for state, _ in groupby(states)][:2] == ["good", "absent"]


def test_a_real_log_with_corrupt_packets_starts_without_a_fix(data_directory, telemetry):
    states = [
        s for _, s in replay_log(data_directory / "telemetry" / "real-copter-2015.tlog", telemetry)
    ]
    assert (states[0], states[-1]) == ("absent", "good")
    assert len(states) > 1000
