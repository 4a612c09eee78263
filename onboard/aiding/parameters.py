"""Whether the autopilot is configured to fly safely on vision. docs/aiding.md gives the reasons."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.protocol import AutopilotAdapter, AutopilotConfiguration
from pilotage.onboard.mavlink.link import Address, make_command

_VERSION, _ORIGIN = "AUTOPILOT_VERSION", "GPS_GLOBAL_ORIGIN"
_BATCH_INTERVAL_S = 0.25
_BATCH_SIZE = 10  # ArduPilot queues 20 requests
_RETRY_INTERVAL_S = 0.75
_REFRESH_INTERVAL_S = 10.0  # a change made on another port may go unreported
_REPLY_TIMEOUT_S = 10.0


class ParameterValidator:
    """Reads the configuration of one boot of the autopilot. It never writes a parameter."""

    def __init__(self, adapter: AutopilotAdapter) -> None:
        self._adapter = adapter
        self.configuration = AutopilotConfiguration()
        self._batch_s = -math.inf
        self._first_request_s: dict[str, float] = {}
        self._next_request_s: dict[str, float] = {}
        self._has_completed = False

    def receive(self, message: Any, now_s: float) -> None:
        name = message.get_type()
        if name == _VERSION:
            self.configuration.version = divmod(message.flight_sw_version >> 16, 256)
            self._next_request_s[name] = math.inf
        elif name == _ORIGIN:
            self._next_request_s[name] = now_s + _REFRESH_INTERVAL_S
        elif name == "PARAM_VALUE" and message.param_id in self._first_request_s:
            value = self._adapter.decode_parameter(message)
            if math.isfinite(value):
                self.configuration.parameters[message.param_id] = value
                self._next_request_s[message.param_id] = now_s + _REFRESH_INTERVAL_S

    def make_requests(self, autopilot: Address, now_s: float) -> list[Any]:
        if now_s - self._batch_s < _BATCH_INTERVAL_S:
            return []
        self._batch_s = now_s
        optional_names = self._adapter.optional_parameters
        names = (_VERSION, _ORIGIN, *self._adapter.get_parameter_rules(self.configuration))
        times_s = {n: self._next_request_s.get(n, -math.inf) for n in (*names, *optional_names)}
        due_names = sorted((n for n in times_s if times_s[n] <= now_s), key=times_s.__getitem__)
        for name in due_names[:_BATCH_SIZE]:
            has_timed_out = now_s - self._first_request_s.setdefault(name, now_s) > _REPLY_TIMEOUT_S
            is_absent = has_timed_out and name in optional_names
            interval_s = _REFRESH_INTERVAL_S if is_absent else _RETRY_INTERVAL_S
            self._next_request_s[name] = now_s + interval_s
        return [_make_request(autopilot, name) for name in due_names[:_BATCH_SIZE]]

    def list_faults(self, now_s: float) -> list[str] | None:
        """What the user must change; None while the first replies are pending."""
        adapter, version = self._adapter, self.configuration.version
        if version and version < adapter.minimum_version:
            return ["aiding needs {} {}.{} or later".format(adapter.name, *adapter.minimum_version)]
        rules, values = (
            adapter.get_parameter_rules(self.configuration),
            self.configuration.parameters,
        )
        missing = [name for name in rules if name not in values] + ([] if version else [_VERSION])
        overdue = [
            name
            for name in missing
            if now_s - self._first_request_s.get(name, now_s) >= _REPLY_TIMEOUT_S
        ]
        # A rule that depends on a later reply does not suspend aiding until it is overdue.
        if missing != overdue and not self._has_completed:
            return None
        self._has_completed = not missing or self._has_completed
        return [f"no answer for {name}" for name in overdue] + [
            f"set {name} to {correction:g}, not {values[name]:.3g}"
            for name, rule in rules.items()
            if name in values and (correction := rule.find_correction(values[name])) is not None
        ]


def _make_request(autopilot: Address, name: str) -> Any:
    if name in (_VERSION, _ORIGIN):
        message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
        return make_command(autopilot, mavlink.MAV_CMD_REQUEST_MESSAGE, message_id)
    return mavlink.MAVLink_param_request_read_message(*autopilot, name.encode(), -1)
