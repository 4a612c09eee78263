"""MAVLink framing over a transport, and the choice of the vehicle to follow."""

import logging
import time
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.formats.settings import MavlinkSettings
from pilotage.onboard.mavlink.signing import sign_with
from pilotage.onboard.mavlink.transport import PortTransport, Transport

log = logging.getLogger(__name__)

_VEHICLE_TIMEOUT_S = 5.0
_NON_VEHICLE_TYPES = {
    mavlink.MAV_TYPE_GCS,
    mavlink.MAV_TYPE_ANTENNA_TRACKER,
    mavlink.MAV_TYPE_GIMBAL,
    mavlink.MAV_TYPE_CAMERA,
    mavlink.MAV_TYPE_ADSB,
    mavlink.MAV_TYPE_ONBOARD_CONTROLLER,
}

Address = tuple[int, int]
"""A system id and a component id."""


def make_command(target: Address, command_id: int, *parameters: float) -> Any:
    padded = (*parameters, *[0] * 7)[:7]
    return mavlink.MAVLink_command_long_message(*target, command_id, 0, *padded)


def make_stream_request(target: Address, name: str, rate_hz: float) -> Any:
    message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
    return make_command(target, mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 1e6 / rate_hz)


def is_autopilot_heartbeat(message: Any) -> bool:
    return bool(
        message.get_type() == "HEARTBEAT"
        and message.autopilot != mavlink.MAV_AUTOPILOT_INVALID
        and message.type not in _NON_VEHICLE_TYPES
    )


class Link:
    """A component of the vehicle `settings.system_id`, or else of the only vehicle on the link."""

    def __init__(
        self,
        settings: MavlinkSettings,
        transport: Transport | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._clock = settings, clock
        self._codec = mavlink.MAVLink(self, settings.system_id or 1, settings.component_id)
        self._codec.robust_parsing = True
        if settings.signing_key_file:
            sign_with(self._codec, settings.signing_key_file)
        self._transport = transport or PortTransport(settings.url, settings.baud)
        self._heartbeat_times_s: dict[int, float] = {}
        self.received_bytes = 0
        self.autopilot: Address | None = None
        """None until a heartbeat arrives, and while `conflict` is set."""
        self.conflict: str | None = None
        """The operator's text while several vehicles are heard and `system_id` selects none."""

    def close(self) -> None:
        self._transport.close()

    def receive(self, timeout_s: float) -> list[Any]:
        """The messages that have arrived. An autopilot's first one is always its heartbeat."""
        data = self._transport.read(timeout_s)
        self.received_bytes += len(data)
        messages: list[Any] = (self._codec.parse_buffer(data) or []) if data else []
        first_index = 0
        for index, message in enumerate(messages):
            if is_autopilot_heartbeat(message) and self._select_autopilot(message):
                first_index = index
        return messages[first_index:]

    def _select_autopilot(self, heartbeat: Any) -> bool:
        """Return whether the sender of `heartbeat` has just become `autopilot`."""
        system_id, now_s = heartbeat.get_srcSystem(), self._clock()
        if self._settings.system_id not in (None, system_id):
            return False
        # The carrying vehicle shares this computer's power, so it is the one that remains.
        self._heartbeat_times_s[system_id] = now_s
        system_ids = sorted(
            key
            for key, time_s in self._heartbeat_times_s.items()
            if now_s - time_s < _VEHICLE_TIMEOUT_S
        )
        if len(system_ids) > 1:
            self.autopilot = None
            self.conflict = "set mavlink.system_id: heard {} and {}".format(*system_ids)
            return False
        if self.autopilot and self.autopilot[0] == system_id:
            return False
        self.autopilot, self.conflict = (system_id, heartbeat.get_srcComponent()), None
        self._codec.srcSystem = system_id
        log.info("autopilot %d found on %s", system_id, self._settings.url)
        return True

    def is_from_vehicle(self, message: Any) -> bool:
        """Whether any component of the followed vehicle sent `message`."""
        return self.autopilot is not None and message.get_srcSystem() == self.autopilot[0]

    def is_from_autopilot(self, message: Any) -> bool:
        return (message.get_srcSystem(), message.get_srcComponent()) == self.autopilot

    def is_addressed_to_us(self, message: Any) -> bool:
        is_our_system = message.target_system in (0, self._codec.srcSystem)
        return is_our_system and message.target_component in (0, self._codec.srcComponent)

    def send(self, message: Any) -> int:
        """Return the packet's size in bytes."""
        self._codec.send(message)
        return len(message.get_msgbuf())

    def write(self, packet: bytes) -> None:
        """The file interface that pymavlink's encoder calls."""
        self._transport.write(packet)
