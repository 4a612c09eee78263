"""Byte transports under a MAVLink `Link`: a reconnecting port, and an in-memory pair."""

import errno
import logging
import socket
import time
from typing import Any, Protocol

from pilotage.onboard.errors import PilotageError

log = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 0.5
_TCP_IDLE_TIMEOUT_S = 2.5
_READ_SIZE = 4096


class Transport(Protocol):
    def read(self, timeout_s: float) -> bytes:
        """The bytes that have arrived; empty after `timeout_s` without any."""

    def write(self, packet: bytes) -> None: ...

    def close(self) -> None: ...


class MemoryTransport:
    """Two buffers that a simulation fills and drains. It never blocks."""

    def __init__(self) -> None:
        self.incoming = bytearray()
        """What the link will read next."""
        self.outgoing = bytearray()
        """What the link has written; the peer clears it."""

    def read(self, timeout_s: float) -> bytes:
        data = bytes(self.incoming)
        self.incoming.clear()
        return data

    def write(self, packet: bytes) -> None:
        self.outgoing += packet

    def close(self) -> None:
        """There is no resource to release."""


class PortTransport:
    """A serial, UDP or TCP port that is reopened after any error."""

    def __init__(self, url: str, baud: int) -> None:
        self._url, self._baud = url, baud
        self._port: Any = None
        self._retry_at_s = 0.0
        self.error_text = ""
        """The last error, until data arrives again."""
        self._open_port(is_first=True)

    def _open_port(self, is_first: bool = False) -> None:
        # Importing mavutil sets MAVLINK_DIALECT in the environment; the log readers must not.
        from pymavlink import mavutil

        self._received_s = time.monotonic()
        scheme, _, address = self._url.partition(":")
        try:
            if scheme == "tcp":
                self._port = mavutil.mavtcp(address, retries=0)
            elif scheme == "udpout":
                self._port = mavutil.mavudp(address, input=False)
            elif scheme in ("udp", "udpin"):
                _check_port_unbound(address)
                self._port = mavutil.mavudp(address, input=True)
            else:
                self._port = mavutil.mavserial(self._url, self._baud)
        except OSError as error:
            if is_first and error.errno in (errno.EADDRINUSE, errno.EBUSY):
                raise PilotageError(f"{self._url} is in use by another program") from None
            self._schedule_reopen(str(error.strerror or error))

    def _schedule_reopen(self, error_text: str) -> None:
        if error_text != self.error_text:
            log.warning("MAVLink %s: %s; trying again", self._url, error_text)
        self.close()
        self.error_text, self._retry_at_s = error_text, time.monotonic() + _RETRY_INTERVAL_S

    def close(self) -> None:
        if self._port:
            self._port.close()
        self._port = None

    def read(self, timeout_s: float) -> bytes:
        if self._port is None:
            time.sleep(timeout_s)
            if time.monotonic() >= self._retry_at_s:
                self._open_port()
            return b""
        is_tcp = self._url.startswith("tcp:")
        if not self._port.select(timeout_s):
            # A TCP peer that lost power never closes its end.
            if is_tcp and time.monotonic() - self._received_s > _TCP_IDLE_TIMEOUT_S:
                self._schedule_reopen("silent")
            return b""
        try:
            data = self._port.recv(_READ_SIZE)
        except OSError as error:
            self._schedule_reopen(str(error.strerror or error))
            return b""
        if not data:
            if is_tcp:
                self._schedule_reopen("closed by the other end")
            return b""
        self.error_text, self._received_s = "", time.monotonic()
        return bytes(data)

    def write(self, packet: bytes) -> None:
        if self._port:
            self._port.write(packet)


def _check_port_unbound(address: str) -> None:
    """pymavlink sets SO_REUSEADDR, so two programs on one port would each get half the data."""
    host, _, port = address.partition(":")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind((host, int(port)))
