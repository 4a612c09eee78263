"""Runs in a new network namespace: hands loopback sockets to the parent, then becomes SITL.

Usage: python namespace.py CHANNEL_FD COMMAND...

A socket stays in the namespace where it was made. So the parent can talk to SITL, which listens
on every interface, while nothing else can reach it. This file imports only the standard library.
"""

import fcntl
import os
import socket
import struct
import sys

UDP_PORTS = (14600, 14601, 14602, 14603)
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def main() -> None:
    channel_fd, *command = sys.argv[1:]
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in UDP_PORTS]
    fcntl.ioctl(sockets[0], _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    for udp_socket, port in zip(sockets, UDP_PORTS, strict=True):
        udp_socket.bind(("127.0.0.1", port))
    with socket.socket(fileno=int(channel_fd)) as channel:
        socket.send_fds(channel, [b"\0"], [udp_socket.fileno() for udp_socket in sockets])
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
