"""The simulated camera as a network camera: Motion JPEG over TCP, in real time."""

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import cv2

from pilotage.onboard.arrays import Image


class CameraServer:
    def __init__(self, frame_at: Callable[[float], Image], fps: float, delay_s: float) -> None:
        """Times are on the monotonic clock; `delay_s` is from exposure to sending."""
        self._frame_at, self._period_s, self._delay_s = frame_at, 1 / fps, delay_s
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = "tcp://{}:{}".format(*self._listener.getsockname())
        self.exposures_s: list[float] = []

    def run(self, stop: threading.Event) -> None:
        with self._listener:
            while not stop.is_set():
                if select.select([self._listener], [], [], 0.1)[0]:
                    with self._listener.accept()[0] as client, suppress(OSError):
                        client.settimeout(2)
                        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        self._serve(client, stop)

    def _serve(self, client: socket.socket, stop: threading.Event) -> None:
        exposure_s = 0.0
        while not stop.is_set():
            exposure_s = max(exposure_s + self._period_s, time.monotonic() - self._period_s / 2)
            stop.wait(exposure_s - time.monotonic())
            frame = self._frame_at(exposure_s)
            jpeg = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
            part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            stop.wait(exposure_s + self._delay_s - time.monotonic())
            self.exposures_s.append(exposure_s)
            client.sendall(part + jpeg + b"\r\n")
