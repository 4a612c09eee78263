"""Readiness and the watchdog, for a daemon that systemd started."""

import os
import socket
from contextlib import suppress


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
            notify_socket.setblocking(False)
            notify_socket.sendto(
                state.encode(), "\0" + address[1:] if address[0] == "@" else address
            )
