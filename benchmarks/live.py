"""The daemon process on an H.264 network camera with every sink on, measured from the ground."""

import io
import select
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from benchmarks.common import read_resident_mb
from benchmarks.faults import UNTHROTTLED_REPORTS, FixMonitor
from pilotage.onboard.formats.site import Site
from pilotage.simulator.aircraft import Aircraft
from pilotage.simulator.daemon_process import DaemonProcess, write_settings
from pilotage.simulator.devices import run_devices
from pilotage.simulator.mock_autopilot.autopilot import MockAutopilot
from pilotage.simulator.mock_autopilot.scripted import ScriptedFlight
from pilotage.simulator.udp import bind_loopback_socket

_FPS = 30
_WARM_UP_S, _MEASUREMENT_S = 3, 6
_DURATION_S = _WARM_UP_S + _MEASUREMENT_S + 1
_RTP_MARKER = 0x80  # on a frame's last packet


def _encode_flight(aircraft: Aircraft, size: tuple[int, int]) -> list[bytes]:
    """Each frame's chunk of an FLV stream, which adds no delay. Frames are enlarged renderings."""
    file, offsets = io.BytesIO(), [0]
    with av.open(file, "w", "flv", container_options={"flush_packets": "1"}) as container:
        options = {"preset": "superfast", "tune": "zerolatency", "g": str(_FPS), "crf": "24"}
        stream = container.add_stream("libx264", _FPS, options)
        stream.codec_context.width, stream.codec_context.height = size
        for index in range(_FPS * _DURATION_S):
            image = cv2.resize(aircraft.capture_frame(index / _FPS), size)
            planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            offsets.append(file.tell())
        content = file.getvalue()
    return [content[start:end] for start, end in pairwise(offsets)]


class _NetworkCamera:
    def __init__(self, chunks: list[bytes], flight: ScriptedFlight) -> None:
        self._chunks, self._flight = chunks, flight
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = "tcp://{}:{}".format(*self._listener.getsockname())

    def run(self, stop: threading.Event) -> None:
        self._listener.settimeout(30)
        with self._listener, self._listener.accept()[0] as client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._flight.start_s = time.monotonic()
            for index, chunk in enumerate(self._chunks):
                stop.wait(self._flight.start_s + index / _FPS - time.monotonic())
                client.sendall(chunk)


class _GroundStation:
    def __init__(self, flight: ScriptedFlight) -> None:
        self._sockets = {n: bind_loopback_socket() for n in ("mavlink", "rtp", "cot", "mpegts")}
        self.ports = {name: udp.getsockname()[1] for name, udp in self._sockets.items()}
        self.fixes = FixMonitor(flight)
        self.video_frame_times_s: list[float] = []

    def run(self, stop: threading.Event) -> None:
        codec, mavlink_socket, video = (
            mavlink.MAVLink(None),
            self._sockets["mavlink"],
            self._sockets["rtp"],
        )
        video.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        with ExitStack() as stack:
            for udp in self._sockets.values():
                stack.enter_context(udp)
            while not stop.is_set():
                ready, now_s = (
                    select.select([mavlink_socket, video], [], [], 0.1)[0],
                    time.monotonic(),
                )
                if video in ready and video.recv(2000)[1] & _RTP_MARKER:
                    self.video_frame_times_s.append(now_s)
                if mavlink_socket in ready:
                    for message in codec.parse_buffer(mavlink_socket.recv(2000)) or []:
                        self.fixes.receive_message(message, now_s)


def measure_daemon(
    directory: Path, site: Site, aircraft: Aircraft, size: tuple[int, int], provider: str
) -> str:
    flight = ScriptedFlight(aircraft)
    camera, ground = _NetworkCamera(_encode_flight(aircraft, size), flight), _GroundStation(flight)
    autopilot = MockAutopilot(flight.get_status, [ground.ports["mavlink"]])
    settings_path = write_settings(
        directory,
        site.directory,
        replace(aircraft.plan, camera=aircraft.plan.camera.scale_to_size(*size)),
        camera.url,
        autopilot.companion.url,
        ground.ports["rtp"],
        mavlink={"url": autopilot.companion.url} | UNTHROTTLED_REPORTS,
        recording={"folder": "output"},
        inference={"providers": [provider]},
        cot={"url": f"udp://127.0.0.1:{ground.ports['cot']}"},
        mpegts={"url": f"udp://127.0.0.1:{ground.ports['mpegts']}"},
    )
    with run_devices(camera, autopilot, ground), closing(DaemonProcess(settings_path)) as daemon:
        while flight.get_flight_time_s(time.monotonic()) < _DURATION_S:
            time.sleep(0.2)
            daemon.check_alive()
        results, peak_mb = daemon.read_new_results(), read_resident_mb(daemon.process.pid, "VmHWM")

    def is_measured(time_s: float) -> bool:
        return 0 <= time_s - flight.start_s - _WARM_UP_S < _MEASUREMENT_S

    fix_count = sum(is_measured(result.time_s) and result.fix is not None for result in results)
    video_frame_count = sum(map(is_measured, ground.video_frame_times_s))
    fixes = ground.fixes
    # The earliest arrival of each fix, counted from the sending of the frame that it is stamped at.
    arrivals_s = dict(zip(fixes.exposure_times_s[::-1], fixes.arrival_times_s[::-1], strict=True))
    latencies_ms = [
        1000 * (arrival_s - stamp_s + flight.get_flight_time_s(stamp_s) % (1 / _FPS))
        for stamp_s, arrival_s in arrivals_s.items()
        if is_measured(stamp_s)
    ]
    if not latencies_ms:
        return f"no fix within {_DURATION_S} s:\n{daemon.log.read_text()}"
    median_ms, p95_ms = np.percentile(latencies_ms, [50, 95])
    # A backlog would show in the error, as a fix of an earlier position.
    return (
        f"{fix_count / _MEASUREMENT_S:.1f} fixes/s, {video_frame_count / _MEASUREMENT_S:.1f} video "
        f"frames/s; capture to ground median {median_ms:.0f} ms, p95 {p95_ms:.0f} ms; "
        f"worst error {max(fixes.errors_m):.1f} m; peak {peak_mb:.0f} MB"
    )
