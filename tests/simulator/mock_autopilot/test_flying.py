"""The mock follows ArduPilot 4.6's rules, as a MAVLink client sees them."""

import numpy as np
import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.arducopter import ArduCopterAdapter
from pilotage.onboard.aiding.adapters.ardupilot import compute_offset
from pilotage.onboard.mavlink.link import make_command, make_stream_request
from pilotage.simulator.mock_autopilot.airframes import Copter, Plane
from pilotage.simulator.mock_autopilot.flying import DEFAULT_START, VehicleServer
from pilotage.simulator.mock_autopilot.port import MemoryPort
from pilotage.simulator.scenarios.mission import MissionItem
from pilotage.simulator.scenarios.pilot import Pilot
from pilotage.simulator.scenarios.vehicle import TransportLink
from pilotage.simulator.scene.town import FRAME

AUTOPILOT, STEP_S = (1, 1), 0.1
HOME_AMSL_M = DEFAULT_START.amsl_m


class Client:
    def __init__(self, airframe_class=Copter, **overrides):
        port = MemoryPort()
        parameters = ArduCopterAdapter().get_advised_parameters() | {"WPNAV_SPEED_UP": 500}
        self.server = VehicleServer(parameters | overrides, [port], 0, airframe_class)
        self.vehicle, self.parameters = self.server.vehicle, self.server.parameters
        self.link = TransportLink(port.transport)
        self.pilot = Pilot(self.link, "plane" if airframe_class is Plane else "copter")
        self.now_s, self.latest, self.texts = 0.0, {}, []
        self.link.send_message(make_stream_request(AUTOPILOT, "GPS_RAW_INT", 5))
        self.run(2)

    def run(self, duration_s, vision_error=None):
        """`vision_error` is east, north and up; without it nothing is fed."""
        for _ in range(round(duration_s / STEP_S)):
            if vision_error is not None:
                airframe = self.vehicle.airframe
                position = FRAME.to_lat_lon(airframe.position + vision_error[:2])
                north_m, east_m = compute_offset(FRAME.origin, position)
                down_m = -airframe.height_m - vision_error[2]
                self.link.send_message(
                    mavlink.MAVLink_vision_position_estimate_message(
                        0, north_m, east_m, down_m, 0, 0, 0
                    )
                )
            self.now_s += STEP_S
            self.server.step(self.now_s)
            for message in self.pilot.step(self.now_s):
                self.latest[message.get_type()] = message
                self.texts += [message.text] if message.get_type() == "STATUSTEXT" else []

    def send_command(self, command_id, *parameters):
        self.link.send_message(make_command(AUTOPILOT, command_id, *parameters))
        self.run(STEP_S)

    def take_off(self, vision_error=None):
        far_point = FRAME.to_lat_lon(np.array([0, 3000]))
        self.pilot.upload_mission(
            [
                MissionItem(mavlink.MAV_CMD_NAV_WAYPOINT),
                MissionItem(mavlink.MAV_CMD_NAV_TAKEOFF, height_m=80),
                MissionItem(mavlink.MAV_CMD_NAV_LOITER_UNLIM, far_point, 80),
            ]
        )
        self.run(3, vision_error)
        self.pilot.take_off()
        self.run(25, vision_error)
        return self

    @property
    def error_m(self):
        return float(np.linalg.norm(self.vehicle.ekf.position_error))

    @property
    def altitudes_m(self):
        position = self.latest["GLOBAL_POSITION_INT"]
        return position.alt / 1000 - HOME_AMSL_M, position.relative_alt / 1000


@pytest.mark.parametrize(("gap_s", "has_failsafed"), [(5, False), (10, True)])
def test_a_copter_lands_after_eight_seconds_without_a_position(gap_s, has_failsafed):
    client = Client().take_off()
    client.parameters["SIM_GPS_DISABLE"] = 1
    client.run(gap_s)
    client.parameters["SIM_GPS_DISABLE"] = 0
    client.run(5)
    assert (client.pilot.mode == mavlink.COPTER_MODE_LAND) == has_failsafed


def test_unaided_jamming_ends_in_the_failsafe():
    client = Client().take_off()
    client.parameters["SIM_GPS_JAM"] = 1
    client.run(10)
    assert "EKF Failsafe: changed to LAND Mode" in client.texts


def test_vision_counts_only_in_its_source_set_and_a_lasting_error_is_adopted():
    client = Client().take_off()
    client.run(10, (100, 0, 0))
    assert client.error_m < 2
    client.send_command(mavlink.MAV_CMD_SET_EKF_SOURCE_SET, 2)
    client.run(5, (0, 0, 0))
    client.run(5, (100, 0, 0))
    assert client.error_m < 3
    client.run(4, (100, 0, 0))
    assert client.error_m == pytest.approx(100, abs=3)
    assert client.pilot.mode == mavlink.COPTER_MODE_AUTO


def test_altitude_goes_stale_without_aiding_and_vision_then_resets_the_height():
    client = Client().take_off()
    client.parameters["SIM_GPS_DISABLE"] = 1
    client.send_command(mavlink.MAV_CMD_SET_EKF_SOURCE_SET, 2)
    client.run(16)
    stale_m, first_height_m = client.altitudes_m
    client.run(6)
    assert client.altitudes_m[0] == stale_m
    assert client.altitudes_m[1] < first_height_m - 8

    client.parameters.update(SIM_GPS_DISABLE=0, SIM_GPS_GLITCH_Z=300)
    client.run(1)
    assert client.altitudes_m[0] == pytest.approx(client.altitudes_m[1] + 300, abs=1)

    client.run(1, (0, 0, 25))
    assert client.altitudes_m[1] == pytest.approx(client.vehicle.airframe.height_m + 25, abs=1)
    client.run(8, (0, 0, 25))
    assert client.altitudes_m[1] == pytest.approx(client.vehicle.airframe.height_m, abs=1)


@pytest.mark.parametrize("skips_gps_check", [False, True])
def test_without_gps_arming_needs_an_origin_a_feed_and_the_check_cleared(skips_gps_check):
    parameters = ArduCopterAdapter().get_advised_parameters(without_gps=skips_gps_check)
    client = Client(SIM_GPS_DISABLE=1, **parameters)
    client.send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN)
    client.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
    assert "GPS_GLOBAL_ORIGIN" not in client.latest
    assert client.texts == ["Arm: Need Position Estimate"]

    for location in (DEFAULT_START.encode(), (1, 2, 3)):  # the second is ignored
        client.link.send_message(mavlink.MAVLink_set_gps_global_origin_message(1, *location))
    client.send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN)
    assert client.latest["GPS_GLOBAL_ORIGIN"].latitude == DEFAULT_START.encode()[0]
    client.send_command(mavlink.MAV_CMD_SET_EKF_SOURCE_SET, 2)
    client.take_off(vision_error=(30, 0, 0))
    assert client.pilot.is_armed == skips_gps_check
    assert FRAME.to_local(client.vehicle.home.position) == pytest.approx([30, 0], abs=0.5)


def test_a_plane_dead_reckons_without_a_failsafe():
    client = Client(Plane, SIM_WIND_SPD=5, SIM_WIND_DIR=90).take_off()
    client.parameters["SIM_GPS_DISABLE"] = 1
    client.run(60)
    assert client.pilot.mode == mavlink.PLANE_MODE_AUTO
    assert client.pilot.has_position
    assert 3 < client.error_m < 60
    assert client.vehicle.airframe.attitude.yaw_deg == pytest.approx(13, abs=3)  # the crab angle


@pytest.mark.parametrize(("options", "follows_gps"), [(0, True), (3, False)])
def test_a_plane_follows_a_rejected_gps_unless_its_fallback_is_off(options, follows_gps):
    client = Client(Plane, AHRS_OPTIONS=options).take_off()
    client.parameters["SIM_GPS_JAM"] = 1
    distances_m = []
    for _ in range(30):
        client.run(0.2)
        position = client.latest["GLOBAL_POSITION_INT"]
        estimate = FRAME.to_local((position.lat / 1e7, position.lon / 1e7))
        gps = client.latest["GPS_RAW_INT"]
        distances_m.append(
            np.linalg.norm(estimate - FRAME.to_local((gps.lat / 1e7, gps.lon / 1e7)))
        )
    assert (min(distances_m[20:]) < 10) == follows_gps
