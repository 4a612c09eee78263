"""`pilotage sim --stand-in` through each scenario: the daemon's workers and a rendered camera."""

import json
import socket
from functools import cache

import numpy as np
import pytest
from network import UdpListener, decode_rtp

from pilotage.onboard.daemon.inference_worker import InferenceWorker
from pilotage.onboard.formats.camera_file import write_camera
from pilotage.onboard.formats.flight import read_flight
from pilotage.onboard.geometry.camera import Camera
from pilotage.simulator.cli import sim
from pilotage.simulator.devices import run_devices
from pilotage.simulator.scenarios.outcome import Outcome
from pilotage.simulator.scenarios.scenario import SCENARIO_NAMES
from pilotage.simulator.scene.town import FRAME

SHORT = "--length 220 --fault-after 90 --height 60 --fps 2 --no-buildings --no-outputs --hover"
FLIGHTS = {name: f"--scenario {name}" for name in SCENARIO_NAMES} | {
    "blind": "--scenario blind --fault-after 30 --length 700",
    "recovery": "--scenario recovery --hover-seconds 4 --length 300",
    "blind-stretch": "--scenario blind-stretch --length 280",
    "spoof": "--scenario spoof --spoof-speed 2 --length 300",
    "no-gps": "--scenario no-gps --launch-error 20 --length 200 --height 50 --land",
    "healthy": "--scenario healthy --camera-fault fov=1.2 --mount gimbal",
    "unaided": "--unaided --fault-after 0",
    "plane": "--vehicle plane --length 1500 --fault-after 1100 --height 80 --speed 30 --land",
}
FULL_CLIMB_FLIGHTS = ("healthy", "no-gps")
SKIPPED_HEIGHTS_M = 1, 55


def skip_frames_of_climb(monkeypatch):
    """A climb on GPS is the same in each scenario, and its map search is the costliest part."""
    process_observation, has_climbed = InferenceWorker._process_observation, False

    def process_outside_climb(worker, observation, *arguments):
        nonlocal has_climbed
        has_climbed |= observation.sensors.height_m > SKIPPED_HEIGHTS_M[1]
        if has_climbed or observation.sensors.height_m < SKIPPED_HEIGHTS_M[0]:
            process_observation(worker, observation, *arguments)

    monkeypatch.setattr(InferenceWorker, "_process_observation", process_outside_climb)


@pytest.fixture(scope="module")
def fly(tmp_path_factory):
    @cache
    def fly_scenario(name):
        directory = tmp_path_factory.mktemp(name)
        arguments = ["--stand-in", "--out", str(directory), *f"{SHORT} {FLIGHTS[name]}".split()]
        with pytest.MonkeyPatch.context() as monkeypatch:
            if name not in FULL_CLIMB_FLIGHTS:
                skip_frames_of_climb(monkeypatch)
            sim.main(arguments, standalone_mode=False)
        return Outcome(**json.loads((directory / "outcome.json").read_text()))

    return fly_scenario


@pytest.mark.parametrize(
    "name", ["loss", "jam", "jump", "restart", "recovery", "blind-stretch", "no-gps", "plane"]
)
def test_the_mission_is_completed_on_vision(fly, name):
    outcome = fly(name)
    assert outcome.has_completed, outcome.texts
    assert outcome.has_left_gps
    assert outcome.flown_m > 190
    assert outcome.rms_m < (20 if name == "no-gps" else 10)  # 20 m is the launch point's error
    assert outcome.fix_count > 40
    assert outcome.misleading_count == 0


@pytest.mark.parametrize("name", ["zoom", "freeze", "low", "healthy"])
def test_healthy_gps_is_never_deselected(fly, name):
    outcome = fly(name)
    assert outcome.has_completed
    assert not outcome.has_left_gps
    assert not outcome.has_suspected_gps
    assert outcome.fix_count > 20
    assert outcome.misleading_count == 0


def test_drifting_gps_is_deselected_before_its_error_is_25_m(fly):
    outcome = fly("spoof")
    assert outcome.has_left_gps
    assert 5 < outcome.worst_m < 25


def test_a_launch_without_gps_lands_on_the_pad(fly):
    assert fly("no-gps").landed_from_home_m < 1


def test_the_feed_resumes_after_a_restart(fly):
    assert 2 <= fly("restart").restart_feed_gap_s <= 3


def test_gps_is_reselected_only_when_it_agrees_with_vision(fly):
    assert "Pilotage: flying on GPS" in fly("recovery").texts
    assert "Pilotage: flying on GPS" not in fly("jump").texts


def test_the_failsafe_acts_without_aiding(fly):
    assert fly("unaided").has_failsafed
    assert not fly("unaided").has_completed


def test_persistent_camera_fault_withdraws_the_feed_and_triggers_the_failsafe(fly):
    assert fly("blind").has_failsafed
    assert "Pilotage: vision feed withdrawn" in fly("blind").texts


def test_a_rehearsal_flies_the_users_plan_with_every_output(run_command, site, tmp_path):
    points = [FRAME.to_lat_lon(np.array(point)) for point in ((40, 20), (40, 120))]
    (tmp_path / "plan.waypoints").write_text(
        "QGC WPL 110\n0 1 0 16 0 0 0 0 {} {} 584 1\n".format(*points[0])
        + "1 0 3 22 0 0 0 0 0 0 50 1\n2 0 3 16 0 0 0 0 {} {} 50 1\n".format(*points[1])
    )
    write_camera(tmp_path / "camera.yaml", Camera.from_hfov(480, 360, 80))
    site_files, telemetry, video = set(site.directory.rglob("*")), UdpListener(), UdpListener()
    with run_devices(telemetry, video):
        output = run_command(
            *("sim", "--stand-in", "--site", site.directory, "--plan", tmp_path / "plan.waypoints"),
            *("--camera", tmp_path / "camera.yaml", "--mount", "stabilised", "--speed", 8),
            *("--fps", 2, "--hover", "--out", tmp_path / "out"),
            *("--mavlink-port", telemetry.port, "--video-port", video.port),
        )
    run_directory = tmp_path / "out" / "0001"
    outcome = Outcome(**json.loads((run_directory / "outcome.json").read_text()))
    assert "flatters the matcher" in output
    assert outcome.has_completed
    assert outcome.has_left_gps
    assert outcome.flown_m == pytest.approx(100, abs=8)
    assert outcome.worst_m < 10
    assert set(site.directory.rglob("*")) == site_files
    assert (run_directory / "track.png").exists()
    assert read_flight(run_directory / "output" / "0001").camera.width == 480
    assert "STATUSTEXT" in {message.get_type() for message in telemetry.list_messages(100)}
    assert decode_rtp(video.packets[-200:])[-1].width == 480


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--connect nonsense", "HOST:PORT"),
        ("--binary none", "No such file"),
        ("--binary none --stand-in", "give one"),
        ("--scenario no-gps", "starts at power-on"),
        ("--stand-in --length 400 --fault-after 390", "first 80%"),
        ("--stand-in --vehicle plane --speed 10", "15 to 35"),
        ("--stand-in --vehicle plane --length 400", "at least 1500"),
        ("--stand-in --camera-fault smoke", "none of fov"),
        ("--stand-in --camera-fault zoom=nan", "0.5 to 4"),
        ("--stand-in --site none", "not a site"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(
    run_failing_command, tmp_path, monkeypatch, options, expected
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "socket", None)
    assert expected in run_failing_command("sim", *options.split())
    assert not list(tmp_path.iterdir())
