"""A mock of ArduPilot's MAVLink side: streams, parameters and routing."""

import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.simulator.mock_autopilot.port import Port, UdpPort
from pilotage.simulator.mock_autopilot.streams import STREAMS, Status, make_stream_message

_GROUND_RATES_HZ = {"ATTITUDE": 10.0, "GLOBAL_POSITION_INT": 4, "GPS_RAW_INT": 2}
_COMPONENT_ID = 1
_POLL_TIMEOUT_S = 0.01


class MavlinkServer:
    """It has no clock or thread: `step` handles what has arrived and sends what is due."""

    def __init__(
        self, get_status: Callable[[float], Status], ports: Sequence[Port], boot_time_s: float
    ) -> None:
        self._get_status = get_status
        self.ports = ports
        self.parameters: dict[str, float] = {"SYSID_THISMAV": 1}
        self.boot_time_s = self._now_s = boot_time_s

    def step(self, now_s: float) -> None:
        self._now_s = now_s
        for port in self.ports:
            for message in port.read_messages():
                self._route_message(port, message)
        status, boot_ms = self._get_status(now_s), round((now_s - self.boot_time_s) * 1000)
        for port in self.ports:
            for name in port.list_due_streams(now_s):
                if message := make_stream_message(name, status, boot_ms):
                    port.codec.send(message)

    def broadcast_message(self, message: Any) -> None:
        for port in self.ports:
            port.codec.send(message)

    def _route_message(self, port: Port, message: Any) -> None:
        target = getattr(message, "target_component", 0)
        if target != _COMPONENT_ID:
            for other in self.ports:
                if other is not port:
                    other.write(message.get_msgbuf())
        if target in (0, _COMPONENT_ID):
            for reply in self._handle_message(port, message):
                port.codec.send(reply)

    def _handle_message(self, port: Port, message: Any) -> Iterator[Any]:
        kind = message.get_type()
        if kind in ("COMMAND_LONG", "COMMAND_INT"):
            result = self._execute_command(port, message)
            yield mavlink.MAVLink_command_ack_message(message.command, result)
        elif kind == "MISSION_REQUEST_LIST":
            sender = message.get_srcSystem(), message.get_srcComponent()
            yield mavlink.MAVLink_mission_count_message(*sender, 0, message.mission_type)
        elif kind.startswith("PARAM_") and kind != "PARAM_VALUE":
            requested_name = getattr(message, "param_id", None)
            if kind == "PARAM_SET" and requested_name in self.parameters:
                self.parameters[requested_name] = message.param_value
            for index, (name, value) in enumerate(self.parameters.items()):
                if requested_name in (None, name):
                    yield mavlink.MAVLink_param_value_message(
                        name.encode(),
                        value,
                        mavlink.MAV_PARAM_TYPE_REAL32,
                        len(self.parameters),
                        index,
                    )

    def _execute_command(self, port: Port, command: Any) -> int:
        """Return a MAV_RESULT."""
        message_class = mavlink.mavlink_map.get(command.param1)
        if not message_class or message_class.msgname not in STREAMS:
            return int(mavlink.MAV_RESULT_UNSUPPORTED)
        if command.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL and command.param2 > 0:
            port.rates_hz[message_class.msgname] = 1e6 / command.param2
        elif command.command == mavlink.MAV_CMD_REQUEST_MESSAGE:
            port.requested_streams.append(message_class.msgname)
        else:
            return int(mavlink.MAV_RESULT_UNSUPPORTED)
        return int(mavlink.MAV_RESULT_ACCEPTED)


def serve_in_real_time(
    server: MavlinkServer, ports: Sequence[UdpPort], stop: threading.Event
) -> None:
    """Step `server` on the monotonic clock until `stop` is set, then close `ports`."""
    try:
        while not stop.is_set():
            select.select([port.socket for port in ports], [], [], _POLL_TIMEOUT_S)
            server.step(time.monotonic())
    finally:
        for port in ports:
            port.socket.close()


class MockAutopilot(MavlinkServer):
    """Reports a scripted flight over UDP, in real time."""

    def __init__(self, get_status: Callable[[float], Status], ground_ports: Sequence[int]) -> None:
        # As on ArduPilot, a port streams nothing until it is asked.
        self.companion = UdpPort(None, {})
        self._udp_ports = [self.companion, *(UdpPort(n, _GROUND_RATES_HZ) for n in ground_ports)]
        super().__init__(get_status, self._udp_ports, time.monotonic())

    def run(self, stop: threading.Event) -> None:
        serve_in_real_time(self, self._udp_ports, stop)
