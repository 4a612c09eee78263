import math
import socket
import threading
from contextlib import suppress

import pytest
from mavsdk import ComponentType, Configuration, Mavsdk
from mavsdk.plugins.camera import Camera
from network import decode_as_received, find_free_port, pack_message, wait_until
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from samples import CAMERA, FRAME, make_camera_state, make_result, make_site

from pilotage.onboard.formats.settings import VideoSettings
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geolocation.marker import PointMarker
from pilotage.onboard.mavlink.camera_protocol import CameraProtocol, make_heartbeat
from pilotage.onboard.mavlink.link import make_command
from pilotage.onboard.mavlink.point_tracking import PointTracking, make_point_parameters

ACCEPTED = mavlink.MAV_RESULT_ACCEPTED
TRACK_POINT = mavlink.MAV_CMD_CAMERA_TRACK_POINT
UTC_OFFSET_S = 1.8e9
NOW_S = 10.0


def send_command(protocol, command, *parameters, now_s=NOW_S):
    request = decode_as_received(make_command((1, 100), command, *parameters), 255, 190)
    acknowledgement, *others = map(decode_as_received, protocol.handle_command(request, now_s))
    return acknowledgement.result, others


@pytest.fixture
def marker(tmp_path):
    """It has seen a flight due east at 10 m/s, looking north, with the horizon in view."""
    site, marker = make_site(tmp_path), PointMarker(CAMERA, FRAME)
    for time_s in (7.5, 8, 8.5, 9, 9.5, 10):
        state = make_camera_state(site, (10 * time_s, 0, 30), (0, -15, 0))
        marker.annotate(make_result(time_s, camera=state), Geolocator(site, CAMERA))
    marker.newest_pixel = 0.25, 0.75
    return marker


@pytest.fixture
def protocol(marker):
    tracking = PointTracking(marker, 0.4, lambda: UTC_OFFSET_S)
    return CameraProtocol(CAMERA, VideoSettings(), (640, 360), tracking)


def get_marked_east_m(protocol):
    send_command(protocol, mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, 276, 0)
    (status,) = protocol.collect_due_messages(NOW_S)
    return FRAME.to_local((status.lat / 1e7, status.lon / 1e7))[0]


@pytest.mark.parametrize(
    ("command", "parameter", "expected"),
    [
        (512, 259, ["CAMERA_INFORMATION"]),
        (521, 1, ["CAMERA_INFORMATION"]),
        (522, 1, ["CAMERA_SETTINGS"]),
        (525, 0, ["STORAGE_INFORMATION"]),
        (527, 1, ["CAMERA_CAPTURE_STATUS"]),
        (512, 269, ["VIDEO_STREAM_INFORMATION"]),
        (2505, 1, ["VIDEO_STREAM_STATUS"]),
        (512, 271, []),
    ],
)
def test_current_and_legacy_requests_are_answered(command, parameter, expected):
    protocol = CameraProtocol(CAMERA, VideoSettings(), (640, 360))
    outcome, messages = send_command(protocol, command, parameter)
    assert (outcome == ACCEPTED) == bool(expected)
    assert [message.get_type() for message in messages] == expected


def test_a_camera_that_is_not_advertised_describes_nothing():
    protocol = CameraProtocol(CAMERA, VideoSettings(advertise=False), (640, 360))
    assert send_command(protocol, 512, 259) == (mavlink.MAV_RESULT_UNSUPPORTED, [])
    assert make_heartbeat(protocol.is_advertised).type == mavlink.MAV_TYPE_ONBOARD_CONTROLLER


def test_qgroundcontrol_tracking_commands_are_accepted(protocol):
    assert send_command(protocol, 521, 1)[1][0].flags & 1536 == 1536
    assert send_command(protocol, TRACK_POINT, 0.5, 0.5, 0.02)[0] == ACCEPTED
    assert send_command(protocol, 511, 275, 500_000)[0] == ACCEPTED
    (status,) = map(decode_as_received, protocol.collect_due_messages(NOW_S))
    assert (status.tracking_status, status.point_x, status.point_y) == (1, 0.25, 0.75)
    assert protocol.collect_due_messages(NOW_S + 0.2) == []
    assert send_command(protocol, mavlink.MAV_CMD_CAMERA_STOP_TRACKING)[0] == ACCEPTED
    assert send_command(protocol, 511, 275, -1)[0] == ACCEPTED
    assert protocol.collect_due_messages(NOW_S + 9) == []


@pytest.mark.parametrize(
    ("command", "parameters", "expected_east_m"),
    [
        (TRACK_POINT, (0.5, 0.5, 0.02), 96),
        (mavlink.MAV_CMD_CAMERA_TRACK_RECTANGLE, (0.4, 0.4, 0.6, 0.6), 96),
        (TRACK_POINT, make_point_parameters(0.5, 0.5, UTC_OFFSET_S + 7.8), 78),
    ],
)
def test_a_tap_is_matched_to_the_frame_that_was_seen(
    protocol, command, parameters, expected_east_m
):
    assert send_command(protocol, command, *parameters)[0] == ACCEPTED
    assert get_marked_east_m(protocol) == pytest.approx(expected_east_m, abs=0.1)


def test_a_retried_command_marks_one_point(protocol, marker):
    for delay_s in (0, 0.5):
        send_command(protocol, TRACK_POINT, 0.5, 0.5, now_s=NOW_S + delay_s)
    assert marker.mark_point(0.5, 0.5, NOW_S).number == 2


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ((0.5, 0.01), mavlink.MAV_RESULT_FAILED),
        ((1.2, 0.5), mavlink.MAV_RESULT_DENIED),
        ((math.nan, 0.5), mavlink.MAV_RESULT_DENIED),
        ((0.5, 0.5, 0, 0, math.inf, 1), mavlink.MAV_RESULT_DENIED),
    ],
)
def test_sky_and_malformed_points_are_refused(protocol, parameters, expected):
    assert send_command(protocol, TRACK_POINT, *parameters)[0] == expected


def test_mavsdk_marks_a_point(protocol):
    port, stop = find_free_port(), threading.Event()
    autopilot = mavlink.MAVLink_heartbeat_message(
        2, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, 0, 0, 0, 3
    )

    def serve_camera():
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            link.settimeout(0.1)
            while not stop.is_set():
                link.sendto(pack_message(autopilot), ("127.0.0.1", port))
                link.sendto(pack_message(make_heartbeat(), 1, 100), ("127.0.0.1", port))
                with suppress(TimeoutError):
                    for message in mavlink.MAVLink(None).parse_buffer(link.recv(2048)):
                        if message.get_type() == "COMMAND_LONG" and message.target_component == 100:
                            for reply in protocol.handle_command(message, NOW_S):
                                link.sendto(pack_message(reply, 1, 100), ("127.0.0.1", port))

    thread = threading.Thread(target=serve_camera)
    thread.start()
    try:
        with Mavsdk(Configuration.create_with_component_type(ComponentType.GROUND_STATION)) as sdk:
            sdk.add_any_connection(f"udpin://127.0.0.1:{port}")
            cameras = Camera(sdk.first_autopilot(60))
            wait_until(lambda: cameras.camera_list().cameras)
            cameras.track_point(100, 0.5, 0.5, 0.02)
    finally:
        stop.set()
        thread.join()
    assert get_marked_east_m(protocol) == pytest.approx(96, abs=0.1)
