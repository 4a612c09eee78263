"""A station on an injected clock, and a drone made of the daemon's own reporting classes."""

import json
import select
import socket
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest
from network import make_heartbeat, wait_until
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from samples import (
    CAMERA,
    FRAME,
    make_building,
    make_camera_state,
    make_result,
    make_site,
    stamp_result,
)

from pilotage.ground.live.station import Station, StationOptions
from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.formats.settings import MpegtsSettings, VideoSettings
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geolocation.marker import PointMarker
from pilotage.onboard.mavlink.camera_protocol import CameraProtocol
from pilotage.onboard.mavlink.point_tracking import PointTracking
from pilotage.onboard.mavlink.reporter import Reporter
from pilotage.onboard.sinks.protocol import SinkContext
from pilotage.onboard.sinks.video.mpegts import MpegtsSink
from pilotage.onboard.utils.utc import get_utc_offset_s

START_UTC_S = 1_799_236_800.0
LONG_NAMES = ["Административное здание городского округа, корпус " + suffix for suffix in "АБ"]


@pytest.fixture(scope="session")
def small_site(tmp_path_factory):
    buildings = [make_building(name, 60 * n, 200) for n, name in enumerate(LONG_NAMES)]
    return make_site(tmp_path_factory.mktemp("site"), buildings, has_map=True)


@contextmanager
def run_in_thread(target):
    stop = threading.Event()
    thread = threading.Thread(target=target, args=[stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class StationRig:
    """The station can be stopped, and started again on the same ports."""

    def __init__(self, site, directory):
        self.site, self.directory, self.now_s = site, directory, START_UTC_S
        self.addresses, self._stack = {}, ExitStack()

    def start(self, **options):
        options = StationOptions(self.directory, **self.addresses | options)
        self.station = station = Station(self.site, options, lambda: self.now_s)
        self.port = int(station.url.split("/")[2].partition(":")[2])
        ports = {"mavlink": station.mavlink_port, "video": station.video_port, "page": self.port}
        self.addresses = {f"{name}_address": ("127.0.0.1", port) for name, port in ports.items()}
        self._stack.enter_context(run_in_thread(station.run))

    def close(self):
        self._stack.close()

    def request(self, path, body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            headers["Content-Type"] = "application/json"
            method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, content, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def get_json(self, path):
        status, content = self.request(path)
        assert status == 200, content
        return json.loads(content)

    def list_entries(self, kind, flight="live"):
        entries = self.get_json(f"/api/flights/{flight}/entries")["entries"]
        return [entry for entry in entries if entry["kind"] == kind]


class Drone:
    """It flies east at 10 m/s, looking north, one second for each call of `fly`."""

    def __init__(self, ground, system_id=7, router_port=None):
        self._router_port = router_port
        self.ground, self.time_s, self.is_linked = ground, 100.0, True
        self.east_m, self.launch_points = 0.0, []
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.settimeout(0.05)
        self._daemon = mavlink.MAVLink(None, system_id, 100)
        self._autopilot = mavlink.MAVLink(None, system_id, 1)
        self._reporter = Reporter(self._send, 1.0, 2000)
        self._marker, self._geolocator = PointMarker(CAMERA, FRAME), Geolocator(ground.site, CAMERA)
        tracking = PointTracking(self._marker, 0.3, get_utc_offset_s)
        self._protocol = CameraProtocol(CAMERA, VideoSettings(), (640, 360), tracking)
        self._video = None

    def _send(self, message, codec=None):
        codec = codec or self._daemon
        packet = message.pack(codec)
        codec.seq = (codec.seq + 1) % 256
        if self.is_linked:
            port = self._router_port or self.ground.station.mavlink_port
            self._socket.sendto(packet, ("127.0.0.1", port))
        return len(packet)

    def enable_video(self):
        url = f"udp://127.0.0.1:{self.ground.station.video_port}"
        context = SinkContext(SimpleNamespace(), self.ground.site, CAMERA, pytest.fail)
        self._video = MpegtsSink(MpegtsSettings(url=url), context)

    def fly(self, duration_s=1, gps_north_m=None, **fields):
        for _ in range(duration_s):
            self.time_s, self.east_m = self.time_s + 1, self.east_m + 10
            self.ground.now_s += 1
            camera = make_camera_state(self.ground.site, (self.east_m, 0, 100))
            result = make_result(self.time_s, self.east_m, **{"camera": camera} | fields)
            image = np.full((360, 640, 3), 90, np.uint8)
            stamped = stamp_result(self._marker.annotate(result, self._geolocator), image)
            for step_s in (0, 0.3, 0.6):
                self._reporter.send_reports(self.time_s + step_s, stamped, AidingState.READY)
            if gps_north_m is not None:
                lat, lon = (round(n * 1e7) for n in FRAME.to_lat_lon([self.east_m, gps_north_m]))
                gps = mavlink.MAVLink_gps_raw_int_message(0, 3, lat, lon, 500_000, *[0] * 4, 12)
                self._send(gps, self._autopilot)
            self._send(make_heartbeat(), self._autopilot)
            if self._video:
                self._video.write(stamped)
            if self.is_linked:
                self._wait_until_received()

    def _wait_until_received(self):
        """The station stamps by the injected clock, which must not advance before it has read."""
        endpoint = self.ground.station._services.endpoint
        wait_until(lambda: not select_readable(endpoint))

    def answer_commands(self, stop):
        while not stop.is_set():
            with suppress(TimeoutError):
                (command,) = mavlink.MAVLink(None).parse_buffer(self._socket.recv(512))
                if command.get_type() == "COMMAND_INT":
                    self.launch_points.append(command)
                    self._send(mavlink.MAVLink_command_ack_message(command.command, 0))
                elif command.get_type() == "COMMAND_LONG":
                    for reply in self._protocol.handle_command(command, self.time_s):
                        self._send(reply)

    def close(self):
        self._socket.close()
        if self._video:
            self._video.close()


def select_readable(endpoint):
    with endpoint.lock:
        return select.select([endpoint._socket], [], [], 0)[0]


@pytest.fixture
def ground(small_site, tmp_path):
    with closing(StationRig(small_site, tmp_path / "flights")) as ground:
        ground.start()
        yield ground


@pytest.fixture
def make_drone(ground):
    with ExitStack() as stack:

        def make(answers_commands=False, **options):
            drone = stack.enter_context(closing(Drone(ground, **options)))
            if answers_commands:
                stack.enter_context(run_in_thread(drone.answer_commands))
            return drone

        yield make
