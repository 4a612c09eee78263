"""Detection of a pilot's choice of source set. ArduPilot never reports the active one."""

import re
from collections.abc import Mapping
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.state import EkfSource

RC_OPTIONS = {f"RC{channel}_OPTION": channel for channel in range(5, 17)}
_SOURCE_SWITCH_OPTION = 90
_MIN_PWM, _MIDDLE_PWM, _HIGH_PWM, _MAX_PWM = 800, 1200, 1800, 2200
_DEBOUNCE_COUNT = 4  # 1.5 s, within which the autopilot reports a lost receiver


class OverrideDetector:
    def __init__(self) -> None:
        self._switch_position = self._last_reading = EkfSource.GPS
        self._is_receiver_healthy, self._reading_count = False, 0

    def detect_choice(self, message: Any, parameters: Mapping[str, float]) -> EkfSource | None:
        message_type = message.get_type()
        if message_type == "STATUSTEXT":  # from 4.6 on; it can be lost, and is never repeated
            match = re.fullmatch(r"Using EKF Source Set ([123])", message.text)
            return EkfSource(int(match[1])) if match else None
        if message_type == "SYS_STATUS":
            health = message.onboard_control_sensors_health
            self._is_receiver_healthy = bool(health & mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER)
        elif message_type == "RC_CHANNELS":
            for name, channel in RC_OPTIONS.items():
                if parameters.get(name) == _SOURCE_SWITCH_OPTION:
                    return self._debounce_switch(getattr(message, f"chan{channel}_raw"))
        return None

    def _debounce_switch(self, pwm: int) -> EkfSource | None:
        reading = self._switch_position
        # A receiver in failsafe outputs presets, which the autopilot ignores.
        if self._is_receiver_healthy and _MIN_PWM < pwm < _MAX_PWM:
            reading = EkfSource(1 + (pwm >= _MIDDLE_PWM) + (pwm > _HIGH_PWM))
        self._reading_count = self._reading_count + 1 if reading == self._last_reading else 1
        self._last_reading = reading
        if reading == self._switch_position or self._reading_count < _DEBOUNCE_COUNT:
            return None
        self._switch_position = reading
        return reading
