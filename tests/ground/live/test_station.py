"""The station's storage and HTTP interface."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import cv2
import morecantile
import numpy as np
import pytest
from network import decode_as_received, find_free_port, make_heartbeat, wait_until
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from samples import (
    CAMERA,
    FRAME,
    SPECIAL_CHARACTER_NAMES,
    make_camera_state,
    make_result,
    make_site,
    make_tag,
    stamp_result,
)

from pilotage.ground.history.stored_flights import read_stored_flight
from pilotage.ground.live import endpoint
from pilotage.ground.live.health import LinkHealth
from pilotage.ground.live.tiles import TileRenderer
from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.formats.camera_file import write_camera
from pilotage.onboard.formats.flight import FRAMES_HEADER, format_frame_row
from pilotage.onboard.formats.site import open_site
from pilotage.onboard.mavlink import records
from pilotage.onboard.result import GpsState

TAGS = [make_tag(name, name, 30 * n) for n, name in enumerate(SPECIAL_CHARACTER_NAMES)]
LAUNCH_POINT = {"lat": 47.3, "lon": 8.5}


def list_states(ground, subject):
    return [e["state"] for e in ground.list_entries("state") if e["subject"] == subject]


def authorize(ground):
    return {"Authorization": f"Bearer {ground.get_json('/api/site')['token']}"}


def test_the_page_exports_one_vehicle_with_the_commands_code(
    ground, make_drone, run_command, tmp_path
):
    drone = make_drone()
    drone.fly(3, tags=TAGS)
    make_drone(system_id=3).fly(tags=[make_tag("other", "of another vehicle")])
    drone.fly(tags=TAGS)
    content = ground.request("/api/flights/live/export.geojson")[1]
    properties = [feature["properties"] for feature in json.loads(content)["features"]]
    assert [p["name"] for p in properties if p["kind"] == "building"] == SPECIAL_CHARACTER_NAMES
    (track,) = (p for p in properties if p["kind"] == "track")
    assert (track["radii_m"], track["heights_m"][-1]) == ([4.9] * 4, 100)
    assert track["times"][0] == "2027-01-06T12:00:01.000Z"
    (stored,), out = ground.directory.glob("*.jsonl"), tmp_path / "out.geojson"
    run_command("export", stored, "--site", ground.site.directory, "--out", out)
    assert out.read_bytes() == content


def test_long_ids_stay_distinct_and_resolve_to_full_names(ground, make_drone):
    names = [building.name for building in ground.site.buildings]
    make_drone().fly(2, tags=[make_tag(name, name, 60 * n, 200) for n, name in enumerate(names)])
    assert [(e["id"], e["name"]) for e in ground.list_entries("building")] == [
        (n, n) for n in names
    ]


def test_a_link_drop_splits_the_track_and_loses_no_building(ground, make_drone):
    drone = make_drone()
    drone.fly(2)
    drone.is_linked = False
    drone.fly(2)
    named_s = ground.now_s + 1
    drone.fly(4, tags=TAGS)
    drone.is_linked = True
    drone.fly(12)
    assert list_states(ground, "link") == ["available", "lost", "available"]
    assert [e["time_s"] for e in ground.list_entries("building")] == [named_s] * len(TAGS)
    assert sum("starts_segment" in entry for entry in ground.list_entries("position")) == 2
    assert ground.get_json("/api/flights/live/entries")["live"]["in_view"] == []


def test_a_restart_resumes_the_flight_even_after_a_partial_write(ground, make_drone):
    drone = make_drone()
    drone.fly(3, tags=TAGS)
    ground.close()
    (path,) = ground.directory.glob("*.jsonl")
    path.write_bytes(path.read_bytes() + b'{"kind":"posi')
    ground.start()
    drone.fly(2, tags=TAGS)
    assert (len(ground.list_entries("position")), len(ground.list_entries("building"))) == (5, 4)
    assert len(read_stored_flight(path).entries) == len(
        ground.get_json("/api/flights/live/entries")["entries"]
    )


def test_a_flight_survives_sigkill(small_site, tmp_path):
    ports = "--port", "0", "--mavlink-port", "0"
    command = "-m", "pilotage", "ground", "--site", small_site.directory, "--flights", tmp_path
    with (
        subprocess.Popen([sys.executable, *command, *ports], stdout=subprocess.PIPE) as process,
        socket.socket(type=socket.SOCK_DGRAM) as radio,
    ):
        try:
            port = int(re.search(rb"UDP port (\d+)", process.stdout.readline())[1])
            for payload in (
                records.pack_status(make_result(0), AidingState.OFF),
                records.pack_tag(TAGS[0], 0),
            ):
                message = decode_as_received(records.make_tunnel_message(payload), component=100)
                radio.sendto(message.get_msgbuf(), ("127.0.0.1", port))
            wait_until(lambda: any(b"building" in p.read_bytes() for p in tmp_path.glob("*.jsonl")))
        finally:
            process.kill()
    assert list(read_stored_flight(next(tmp_path.glob("*.jsonl"))).best_scores) == [TAGS[0].id]


def test_a_reboot_or_a_long_silence_starts_a_new_flight(ground, make_drone):
    make_drone().fly(10, tags=TAGS)
    rebooted = make_drone()
    rebooted.fly(2)
    ground.now_s += 3600
    rebooted.fly()
    (second, _), (first, _) = ground.get_json("/api/flights")
    counts = [len(ground.list_entries("position", flight)) for flight in (first, second, "live")]
    assert counts == [10, 2, 1]


def test_a_storage_failure_is_shown_and_loses_nothing(ground, make_drone):
    drone, moved = make_drone(), ground.directory.with_name("moved")
    ground.directory.rename(moved)
    drone.fly(2)
    assert ground.get_json("/api/flights/live/entries")["live"]["storage_error"]
    moved.rename(ground.directory)
    drone.fly()
    log = read_stored_flight(next(ground.directory.glob("*.jsonl")))
    assert sum(hasattr(entry, "source") for entry in log.entries) == 3


def test_a_suspect_gps_has_a_track_of_its_own(ground, make_drone):
    drone = make_drone()
    drone.fly(2, gps=GpsState.GOOD, gps_north_m=0)
    drone.fly(2, gps=GpsState.SUSPECT, gps_north_m=300)
    sources = [e["source"] for e in ground.list_entries("position") if "gps" in e["source"]]
    assert sources == ["gps", "gps", "suspect gps", "suspect gps"]


def test_a_long_advisory_is_reassembled(ground, make_drone):
    advisory = "field of view is 71 deg, calibration says 79"
    make_drone().fly(3, advisories=(advisory,))
    assert f"Pilotage: {advisory}" in [entry["text"] for entry in ground.list_entries("message")]


def test_off_loopback_a_command_needs_the_token(ground, make_drone):
    ground.close()
    ground.start(page_address=("0.0.0.0", 0))
    drone, path = make_drone(answers_commands=True), "/api/commands/launch-point"
    drone.fly()
    assert ground.get_json("/api/site")["token"] is None
    for header in ("", "Bearer None", "Bearer é"):
        assert ground.request(path, LAUNCH_POINT, Authorization=header)[0] == 401
    assert drone.launch_points == []
    token = ground.station.url.partition("#token=")[2]
    assert ground.request(path, LAUNCH_POINT, Authorization=f"Bearer {token}")[0] == 204
    (command,) = drone.launch_points
    assert (command.target_system, command.target_component) == (7, 100)
    assert (command.command, command.x, command.y) == (31005, 473_000_000, 85_000_000)


@pytest.mark.skipif(not shutil.which("mavproxy.py"), reason="MAVProxy is not installed")
def test_mavproxy_prints_texts_and_routes_records_and_commands(ground, make_drone, tmp_path):
    router_port, log_path = find_free_port(), tmp_path / "mavproxy.log"
    command = (
        f"mavproxy.py --master udpin:127.0.0.1:{router_port} --non-interactive --no-state "
        f"--out 127.0.0.1:{ground.station.mavlink_port} --default-modules link --target-system 7"
    )
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    drone = make_drone(answers_commands=True, router_port=router_port)
    with (
        log_path.open("w") as log,
        subprocess.Popen(command.split(), cwd=tmp_path, env=environment, stdout=log) as router,
    ):
        try:
            wait_until(lambda: drone.fly() or ground.list_entries("position"))
            drone.fly(5, tags=[make_tag("b1", "Town hall")])
            assert wait_until(lambda: ground.list_entries("building"))[0]["name"] == "Town hall"
            wait_until(lambda: "Pilotage: sees Town hall" in log_path.read_text())
            path = "/api/commands/launch-point"
            assert ground.request(path, LAUNCH_POINT, **authorize(ground))[0] == 204
        finally:
            router.kill()
    assert drone.launch_points[0].x == 473_000_000


def test_a_one_way_link_is_explained(ground, make_drone, monkeypatch):
    monkeypatch.setattr(endpoint, "ACK_TIMEOUT_S", 0.01)
    path = "/api/commands/launch-point"
    assert b"No aircraft" in ground.request(path, LAUNCH_POINT, **authorize(ground))[1]
    make_drone().fly()
    assert b"one way" in ground.request(path, LAUNCH_POINT, **authorize(ground))[1]


def test_unsigned_packets_are_explained(ground, make_drone, tmp_path):
    (key_file := tmp_path / "key").write_text("ab" * 32)
    ground.close()
    ground.start(signing_key_file=key_file)
    make_drone().fly()
    response = ground.get_json("/api/flights/live/entries")
    assert (response["entries"], "unsigned" in response["live"]["hint"]) == ([], True)


def test_invalid_requests_are_refused(ground):
    assert ground.request("/api/site", Host="example.org")[0] == 403
    assert ground.request("/api/commands/launch-point", LAUNCH_POINT)[0] == 401
    assert ground.request("/api/commands/mark", "x" * 5000)[0] == 413
    body = {"lat": float("nan"), "lon": 0}
    assert ground.request("/api/commands/launch-point", body, **authorize(ground))[0] == 400
    expected = {
        "/../station.py": 404,
        "/api/flights/live/export.pdf": 404,
        "/api/flights/..%2Ftoken/entries": 404,
        "/api/flights/live/entries?start=-1": 400,
        "/api/video?after=inf": 400,
        "/api/tiles/9/x/0.jpg": 400,
        "/api/tiles/9/512/0.jpg": 404,
        "/api/tiles/8/198/128.jpg": 200,
    }
    assert {path: ground.request(path)[0] for path in expected} == expected


def test_port_in_use_gives_a_one_line_error(run_failing_command, ground):
    port = ground.station.mavlink_port
    line = run_failing_command("ground", "--site", ground.site.directory, "--mavlink-port", port)
    assert f"cannot listen on 127.0.0.1:{port}" in line


@pytest.mark.parametrize("zoom", [14, 16, 18])
def test_a_tile_shows_the_map_in_its_true_position(tmp_path, zoom):
    make_site(tmp_path, has_map=True)
    imagery = np.load(tmp_path / "map.npy", "r+")
    imagery[:], imagery[196:204, 296:304] = 20, 255  # centred 100 m east and 100 m north
    imagery.flush()
    lat, lon = FRAME.to_lat_lon([100, 100])
    matrix = morecantile.tms.get("WebMercatorQuad")
    tile, (x, y) = matrix.tile(lon, lat, zoom), matrix.xy(lon, lat)
    jpeg = TileRenderer(open_site(tmp_path)).render_tile(zoom, tile.x, tile.y)
    rows, columns = np.nonzero(cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0) > 128)
    left, bottom, right, top = matrix.xy_bounds(tile)
    expected = 256 * np.array([(x - left) / (right - left), (top - y) / (top - bottom)]) - 0.5
    assert (columns.mean(), rows.mean()) == pytest.approx(expected, abs=1)


def test_link_health_counts_packet_loss_and_aiding_traffic_separately():
    health, autopilot = LinkHealth(), mavlink.MAVLink(None, 1, 1)
    for number in range(401):
        autopilot.seq = number % 256
        if number % 4 != 3:
            message = autopilot.decode(bytearray(make_heartbeat().pack(autopilot)))
            health.add_message(message, False, 1 + number / 50)
    feed = decode_as_received(mavlink.MAVLink_vision_position_estimate_message(*[1] * 7), 1, 100)
    health.add_message(feed, True, 9)
    statistics = health.compute_statistics(9)
    assert statistics["loss"] == pytest.approx(0.25, abs=0.01)
    assert (statistics["aiding_bytes_per_s"], statistics["reports_bytes_per_s"]) == (44 / 8, 0)


def test_a_recording_opens_with_its_downscaled_frames(ground, tmp_path):
    directory = tmp_path / "0003"
    (directory / "frames").mkdir(parents=True)
    write_camera(directory / "camera.yaml", CAMERA.scale_to_size(320, 180))
    (directory / "flight.yaml").write_text("format: 1\nmount: {pitch_deg: -45}\n")
    cv2.imwrite(str(directory / "frames" / "a.jpg"), np.full((180, 320, 3), 200, np.uint8))
    cameras = {t: make_camera_state(ground.site, (10 * t, 0, 100)) for t in (5, 5.1, 6)}
    results = [make_result(t, camera=camera, tags=TAGS[:1]) for t, camera in cameras.items()]
    rows = [format_frame_row("a.jpg", stamp_result(results[n]).sensors) for n in (0, 2)]
    (directory / "frames.csv").write_text("\n".join([FRAMES_HEADER, *rows, ""]))
    (directory / "results.jsonl").write_text("".join(r.to_json() + "\n" for r in results))
    ground.close()
    ground.start(paths_to_open=(directory,))

    assert ground.get_json("/api/flights") == [["file-1", "0003"]]
    assert [entry["time_s"] for entry in ground.list_entries("position", "file-1")] == [5, 6]
    jpeg = ground.request("/api/flights/file-1/frame?time_s=5.5")[1]
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert image.shape == (360, 640, 3)
    assert image[170, 100, 2] < 190 < image[170, 150, 2]  # the left edge of the box
    point = ground.get_json("/api/flights/file-1/point?time_s=6&x=0.5&y=0.5")
    assert FRAME.to_local((point["lat"], point["lon"])) == pytest.approx([60, 100], abs=0.1)
    assert ground.request("/api/flights/file-1/export.html")[1].count(b"<img ") == 1
