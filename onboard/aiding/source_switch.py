"""The mechanism: commanding the EKF's source, and yielding to a pilot who chooses one."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.protocol import AutopilotAdapter
from pilotage.onboard.aiding.announcer import Announcer
from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.mavlink.link import Address

_RETRY_INTERVAL_S = 0.3
_ACK_TIMEOUT_S = 2.0
_NAMES = {EkfSource.GPS: "GPS", EkfSource.VISION: "vision"}


class SourceSwitch:
    def __init__(self, adapter: AutopilotAdapter, announcer: Announcer) -> None:
        self._adapter, self._announcer = adapter, announcer
        self.source = EkfSource.GPS
        """As last acknowledged."""
        self.pending_source: EkfSource | None = None
        """Commanded without a reply, so possibly in effect."""
        self.is_overridden = False
        self.has_left_gps = False
        """Whether this or an earlier daemon has commanded vision."""
        self._command_id: int | None = None
        self._sent_s = self._pending_since_s = -math.inf
        self._denial: str | None = None

    def receive_ack(self, message: Any, is_armed: bool) -> None:
        source = self.pending_source
        is_final = message.result != mavlink.MAV_RESULT_IN_PROGRESS
        if source is None or message.command != self._command_id or not is_final:
            return
        self.pending_source = None
        if message.result == mavlink.MAV_RESULT_ACCEPTED:
            self._confirm_source(source, is_armed)
        else:
            self._denial = f"autopilot denied the switch to {_NAMES[source]}"

    def yield_to_pilot(self, source: EkfSource, is_armed: bool) -> None:
        is_repeat = self.is_overridden and source == self.source
        self.source, self.pending_source, self._denial = source, None, None
        # On the ground, GPS is only the switch's resting position.
        self.is_overridden = is_armed or source != EkfSource.GPS
        if self.is_overridden and not is_repeat:
            self._announcer.warn(f"pilot chose source {int(source)}; not switching")

    def request_source(
        self, autopilot: Address, source: EkfSource, is_armed: bool, now_s: float
    ) -> list[Any]:
        """The command that is due. The newest `source` replaces a pending one."""
        is_needed = not self.is_overridden and (self.pending_source or source != self.source)
        if not is_needed:
            self._denial = None
        fault = self._denial
        if self.pending_source and now_s - self._pending_since_s > _ACK_TIMEOUT_S:
            fault = f"no answer to the switch to {_NAMES[self.pending_source]}"
        self._announcer.set_status("switch", [fault] if fault else [], now_s)
        if not is_needed or source not in _NAMES or now_s - self._sent_s < _RETRY_INTERVAL_S:
            return []
        self._sent_s = now_s
        self.has_left_gps |= source == EkfSource.VISION
        command = self._adapter.make_source_command(autopilot, source)
        if command is None:
            self._confirm_source(source, is_armed)
            return []
        if self.pending_source is None:
            self._pending_since_s = now_s
        self.pending_source, self._command_id = source, command.command
        return [command]

    def _confirm_source(self, source: EkfSource, is_armed: bool) -> None:
        if source != self.source:
            self._announcer.warn(f"{'flying' if is_armed else 'position'} on {_NAMES[source]}")
        self.source, self._denial = source, None


def read_commanded_source(message: Any, system_id: int) -> EkfSource | None:
    """The source in another sender's command. Only one addressed to all components reaches us."""
    is_choice = (
        message.get_type() in ("COMMAND_LONG", "COMMAND_INT")
        and message.command == mavlink.MAV_CMD_SET_EKF_SOURCE_SET
        and message.target_system in (0, system_id)
        and message.param1 in (1, 2, 3)
    )
    return EkfSource(int(message.param1)) if is_choice else None
