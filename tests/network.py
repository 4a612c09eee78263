"""MAVLink encoding, UDP sockets and RTP decoding for tests."""

import socket
import time
from contextlib import suppress

import av
from pymavlink.dialects.v20 import ardupilotmega as mavlink


def pack_message(message, system=1, component=1):
    return message.pack(mavlink.MAVLink(None, system, component))


def decode_as_received(message, system=1, component=1):
    """Encode `message` and decode it as a receiver does."""
    return mavlink.MAVLink(None).decode(bytearray(pack_message(message, system, component)))


def make_heartbeat(autopilot=mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, kind=2, is_armed=False):
    return mavlink.MAVLink_heartbeat_message(kind, autopilot, 128 * is_armed, 0, 0, 3)


def find_free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class UdpListener:
    """Keeps every datagram sent to its port."""

    def __init__(self):
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.socket.bind(("127.0.0.1", 0))
        self.socket.settimeout(0.1)
        self.port = self.socket.getsockname()[1]
        self.packets = []

    def run(self, stop):
        with self.socket:
            while not stop.is_set():
                with suppress(TimeoutError):
                    self.packets.append(self.socket.recv(4096))

    def list_messages(self, component):
        parsed = mavlink.MAVLink(None).parse_buffer(b"".join(self.packets)) or []
        return [message for message in parsed if message.get_srcComponent() == component]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def decode_rtp(packets):
    """RFC 6184: single units, aggregates (24) and fragments (28)."""
    stream, start_code = b"", b"\0\0\1"
    for payload in (packet[12:] for packet in packets):
        if payload[0] & 31 == 24:
            units = payload[1:]
            while units:
                end = 2 + int.from_bytes(units[:2], "big")
                stream, units = stream + start_code + units[2:end], units[end:]
        elif payload[0] & 31 == 28:
            header = start_code + bytes([payload[0] & 224 | payload[1] & 31])
            stream += (header if payload[1] & 128 else b"") + payload[2:]
        else:
            stream += start_code + payload
    decoder, frames = av.CodecContext.create("h264", "r"), []
    for packet in decoder.parse(stream):
        with suppress(av.InvalidDataError):  # the units before the first keyframe
            frames += decoder.decode(packet)
    return frames
