"""A non-blocking UDP transport on loopback."""

import socket
from contextlib import suppress

_MAX_DATAGRAM_BYTES = 65535


def bind_loopback_socket() -> socket.socket:
    """The system picks the port."""
    udp_socket = socket.socket(type=socket.SOCK_DGRAM)
    udp_socket.bind(("127.0.0.1", 0))
    return udp_socket


class UdpTransport:
    def __init__(self, udp_socket: socket.socket, peer_port: int | None = None) -> None:
        """It sends to the source of the last datagram, and until then to `peer_port`."""
        self.socket = udp_socket
        self.url = "udpout:{}:{}".format(*udp_socket.getsockname())
        """The peer's `mavlink.url`."""
        self._peer = peer_port and ("127.0.0.1", peer_port)

    def read(self, timeout_s: float = 0.0) -> bytes:
        """Return every datagram that has arrived; it never waits for `timeout_s`."""
        data = b""
        with suppress(BlockingIOError):
            while True:
                datagram, self._peer = self.socket.recvfrom(
                    _MAX_DATAGRAM_BYTES, socket.MSG_DONTWAIT
                )
                data += datagram
        return data

    def write(self, packet: bytes) -> None:
        if self._peer and packet:
            self.socket.sendto(packet, self._peer)

    def close(self) -> None:
        self.socket.close()
