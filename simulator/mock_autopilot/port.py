"""The mock autopilot's telemetry ports, each with its own stream rates."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.mavlink.transport import MemoryTransport
from pilotage.simulator.udp import UdpTransport, bind_loopback_socket

_TIME_TOLERANCE_S = 1e-6


class Port(ABC):
    def __init__(self, rates_hz: dict[str, float]) -> None:
        self.rates_hz = {"HEARTBEAT": 1.0, **rates_hz}
        self.codec = mavlink.MAVLink(self, 1, 1)
        self.codec.robust_parsing = True
        self.requested_streams: list[str] = []
        self._due_s: dict[str, float] = {}

    @abstractmethod
    def _read_bytes(self) -> bytes:
        """Return what has arrived, without blocking."""

    @abstractmethod
    def write(self, packet: bytes) -> None: ...

    def read_messages(self) -> Iterator[Any]:
        if data := self._read_bytes():
            yield from (m for m in self.codec.parse_buffer(data) or [] if m.get_msgId() >= 0)

    def list_due_streams(self, now_s: float) -> Iterator[str]:
        while self.requested_streams:
            yield self.requested_streams.pop(0)
        for name, rate_hz in self.rates_hz.items():
            if now_s + _TIME_TOLERANCE_S >= (due_s := self._due_s.get(name, 0)):
                self._due_s[name] = max(due_s + 1 / rate_hz, now_s + 0.5 / rate_hz)
                yield name


class MemoryPort(Port):
    def __init__(self) -> None:
        super().__init__({})
        self.transport = MemoryTransport()
        """The peer's end."""

    def _read_bytes(self) -> bytes:
        data = bytes(self.transport.outgoing)
        self.transport.outgoing.clear()
        return data

    def write(self, packet: bytes) -> None:
        self.transport.incoming += packet


class UdpPort(Port):
    def __init__(self, peer_port: int | None, rates_hz: dict[str, float]) -> None:
        super().__init__(rates_hz)
        self._transport = UdpTransport(bind_loopback_socket(), peer_port)
        self.socket, self.url = self._transport.socket, self._transport.url

    def _read_bytes(self) -> bytes:
        return self._transport.read()

    def write(self, packet: bytes) -> None:
        self._transport.write(packet)
