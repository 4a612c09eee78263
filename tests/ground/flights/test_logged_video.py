"""Videos with an autopilot's log, aligned by image motion."""

import json
import re

import numpy as np
import pytest
from videos import write_video

from pilotage.ground.flights.opening import open_flight
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.log_writers import LoggedState, write_dataflash_log, write_ulog

START_S = 17.33
TIMES_S = np.arange(0, 45, 0.75)


def list_states(aircraft, start_s=0, end_s=80):
    states = []
    for time_s in np.arange(start_s, end_s, 0.1):
        readings = aircraft.read_sensors(time_s)
        states.append(LoggedState(time_s - start_s, readings.body, readings.height_m, readings.gps))
    return states


def record_video(path, aircraft):
    write_video(path, (aircraft.capture_frame(START_S + time_s) for time_s in TIMES_S), TIMES_S)
    return path


def parse_note(text):
    match = re.search(r"starts (\S+) s .* mount (\w+), pitch (\S+),.* view (\S+) degrees", text)
    return float(match[1]), match[2], float(match[3]), float(match[4])


@pytest.fixture(scope="module")
def gimbal_aircraft(town):
    return Aircraft(town, FlightPlan(camera=Camera.from_hfov(480, 270, 92)))


@pytest.fixture(scope="module")
def gimbal_states(gimbal_aircraft):
    return list_states(gimbal_aircraft)


@pytest.fixture(scope="module")
def video(gimbal_aircraft, tmp_path_factory):
    return record_video(tmp_path_factory.mktemp("video") / "video.mp4", gimbal_aircraft)


@pytest.fixture
def open_with_log(video, tmp_path):
    def open_video(states, score_on_map=None, **overrides):
        write_dataflash_log(tmp_path / "log.bin", states)
        return open_flight(video, ReplayOverrides(tmp_path / "log.bin", **overrides), score_on_map)

    return open_video


def test_replay_needs_only_the_video_and_its_log(run_command, video, gimbal_states, site, tmp_path):
    write_dataflash_log(log_path := tmp_path / "00000042.BIN", gimbal_states)
    options = "--site", site.directory, "--out", tmp_path / "out", "--fps", 0.3
    start_s, kind, *angles = parse_note(
        run_command("replay", video, "--telemetry", log_path, *options)
    )
    assert (start_s, kind) == (pytest.approx(START_S, abs=0.05), "stabilised")
    assert angles == pytest.approx([-50, 92], abs=3)
    result = json.loads((tmp_path / "out").read_text().splitlines()[-1])
    expected = gimbal_states[round(10 * (START_S + result["time_s"]))].gps
    assert (result["fix"]["lat"], result["fix"]["lon"]) == pytest.approx(expected, abs=6e-5)


def test_fixed_camera_video_that_starts_before_its_ulog_is_aligned(town, tmp_path):
    plan = FlightPlan(pitch_deg=-85, stabilised=False, camera=Camera.from_hfov(480, 270, 55))
    aircraft = Aircraft(town, plan)
    write_ulog(tmp_path / "video.ulg", list_states(aircraft, start_s=20))
    flight = open_flight(record_video(tmp_path / "video.mp4", aircraft))
    start_s, kind, *angles = parse_note(flight.notes[0])
    assert (start_s, kind) == (pytest.approx(START_S - 20, abs=0.05), "fixed")
    assert angles == pytest.approx([-85, 55], abs=6)
    assert flight.rows[0][1].time_s == 3


def test_map_selects_among_repeats_of_one_pattern(open_with_log, gimbal_states):
    displaced = [s._replace(gps=LatLon(s.gps.lat + 0.01, s.gps.lon)) for s in gimbal_states]
    states = displaced + [state._replace(time_s=state.time_s + 100) for state in gimbal_states]

    def score_on_map(flight):
        return float(abs(flight.rows[0][1].gps.lat - gimbal_states[0].gps.lat) < 0.005)

    flight = open_with_log(states, score_on_map)
    assert parse_note(flight.notes[0])[0] == pytest.approx(100 + START_S, abs=0.05)
    with pytest.raises(PilotageError, match=r"equally at 17\.\d+, 117\.\d+ s; give --video-start"):
        open_with_log(states, lambda _: 0.0)


def test_log_of_another_flight_is_refused(open_with_log, gimbal_states):
    states = [s._replace(body=Attitude(0, 0, 40 * np.sin(s.time_s / 5))) for s in gimbal_states]
    with pytest.raises(PilotageError, match=r"cannot be aligned.*give --video-start"):
        open_with_log(states)


def test_stated_values_are_used_as_given(open_with_log, gimbal_states, tmp_path):
    (camera := tmp_path / "camera.yaml").write_text("width: 480\nheight: 270\nhfov_deg: 90")
    stated = {"camera": camera, "pitch": -45, "mount": "stabilised"}
    flight = open_with_log(gimbal_states, video_start=3, **stated)
    sample = flight.rows[0][1]
    assert (len(flight), flight.notes, flight.camera.hfov_deg) == (60, (), pytest.approx(90))
    assert sample.attitude.pitch_deg == pytest.approx(-45)
    assert sample.gps == pytest.approx(gimbal_states[30].gps, abs=1e-7)
    with pytest.raises(PilotageError, match="check --video-start"):
        open_with_log(gimbal_states, video_start=99, **stated)
