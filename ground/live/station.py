"""`pilotage ground`: MAVLink and video in over UDP, a page out over HTTP."""

import ipaddress
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from pilotage.ground.live.app import Services, create_app
from pilotage.ground.live.endpoint import MavlinkEndpoint
from pilotage.ground.live.library import FlightLibrary
from pilotage.ground.live.recorder import FlightRecorder
from pilotage.ground.live.tiles import TileRenderer
from pilotage.ground.live.video import VideoReceiver
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site

Address = tuple[str, int]
_ANY_LOOPBACK_PORT = "127.0.0.1", 0
_SHUTDOWN_TIMEOUT_S = 2


@dataclass(frozen=True)
class StationOptions:
    flights_directory: Path
    mavlink_address: Address = _ANY_LOOPBACK_PORT
    video_address: Address = _ANY_LOOPBACK_PORT
    page_address: Address = _ANY_LOOPBACK_PORT
    system_id: int | None = None
    signing_key_file: Path | None = None
    paths_to_open: tuple[Path, ...] = ()
    replayed_flight: Path | None = None


def _bind_socket(address: Address, is_tcp: bool = False) -> socket.socket:
    try:
        if is_tcp:
            return socket.create_server(address)
        with ExitStack() as stack:
            udp_socket = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            udp_socket.bind(address)
            stack.pop_all()
            return udp_socket
    except OSError as error:
        raise PilotageError(
            f"cannot listen on {address[0]}:{address[1]}: {error.strerror}"
        ) from None


def _load_token(path: Path) -> str:
    """It is kept, so that an open page can still command after a restart."""
    path.touch(0o600)
    if not (token := path.read_text().strip()):
        path.write_text(token := secrets.token_urlsafe(16))
    return token


class Station:
    def __init__(
        self, site: Site, options: StationOptions, clock: Callable[[], float] = time.time
    ) -> None:
        directory, host = options.flights_directory, options.page_address[0]
        with ExitStack() as sockets:
            mavlink_socket = sockets.enter_context(_bind_socket(options.mavlink_address))
            video_socket = sockets.enter_context(_bind_socket(options.video_address))
            self._page_socket = sockets.enter_context(_bind_socket(options.page_address, True))
            recorder = FlightRecorder(site, directory, options.system_id, clock())
            address, port = self._page_socket.getsockname()
            self._services = Services(
                site,
                MavlinkEndpoint(mavlink_socket, recorder, options.signing_key_file, clock),
                VideoReceiver(video_socket),
                FlightLibrary(site, directory, options.paths_to_open, options.replayed_flight),
                TileRenderer(site),
                host,
                _load_token(directory / "token"),
                ipaddress.ip_address(address).is_loopback,
                secrets.token_hex(4),
            )
            self._sockets = sockets.pop_all()
        self.mavlink_port: int = mavlink_socket.getsockname()[1]
        self.video_port: int = video_socket.getsockname()[1]
        fragment = "" if self._services.is_loopback else f"#token={self._services.token}"
        self.url = f"http://{host}:{port}/{fragment}"

    def run(self, stop: threading.Event) -> None:
        server = uvicorn.Server(
            uvicorn.Config(
                create_app(self._services),
                log_config=None,
                access_log=False,
                lifespan="off",
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
            )
        )
        threads = [
            threading.Thread(target=server.run, args=[[self._page_socket]], daemon=True),
            threading.Thread(target=self._services.video.run, args=[stop], daemon=True),
        ]
        with self._sockets:
            for thread in threads:
                thread.start()
            try:
                while not stop.is_set():
                    self._services.endpoint.step()
            finally:
                stop.set()
                server.should_exit = True
                for thread in threads:
                    thread.join(2 * _SHUTDOWN_TIMEOUT_S)
