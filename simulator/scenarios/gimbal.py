"""What carries the simulated camera: the airframe, a levelling mount or a MAVLink gimbal."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink
from scipy.spatial.transform import Rotation

from pilotage.onboard.formats.settings import MountKind
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.mavlink.time_series import TimeSeries

_SLEW_RATE_DEG_S = 45.0
_FLAGS = (
    mavlink.GIMBAL_DEVICE_FLAGS_ROLL_LOCK
    | mavlink.GIMBAL_DEVICE_FLAGS_PITCH_LOCK
    | mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
)


class SimulatedMount:
    """A gimbal speaks as ArduPilot's mount does, so that SITL needs no mount parameters."""

    def __init__(self, kind: MountKind, pitch_deg: float) -> None:
        self._kind, self._pitch_deg, self._target_pitch_deg = kind, pitch_deg, pitch_deg
        self._pitch_history = TimeSeries(are_degrees=False)
        self._codec = mavlink.MAVLink(None, 1, 1)
        self._replies: list[Any] = []
        self._time_s: float | None = None
        self.is_gimbal = kind.endswith("gimbal")

    def compute_attitude(self, body: Attitude, time_s: float) -> Attitude:
        """The camera's attitude, without its mounting errors."""
        pitch = self._pitch_history.interpolate(time_s)
        is_levelled = self._kind in ("stabilised", "gimbal")
        carrier = Attitude(0, 0, body.yaw_deg) if is_levelled else body
        return carrier.compose(Attitude(0, self._pitch_deg if pitch is None else pitch[0], 0))

    def consume_command(self, message: Any) -> bool:
        """Return whether `message` pointed the gimbal, so that the autopilot must not get it."""
        command_id = mavlink.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW
        is_command = message.get_type() in ("COMMAND_LONG", "COMMAND_INT")
        if not (self.is_gimbal and is_command and message.command == command_id):
            return False
        if math.isfinite(message.param1):
            self._target_pitch_deg = min(max(message.param1, -90), 0)
        accepted = mavlink.MAV_RESULT_ACCEPTED
        self._replies.append(mavlink.MAVLink_command_ack_message(command_id, accepted))
        return True

    def step(self, now_s: float) -> bytes:
        """Slew, and return the packets for the companion computer."""
        if not self.is_gimbal:
            return b""
        limit_deg = _SLEW_RATE_DEG_S * (now_s - (self._time_s or now_s))
        self._pitch_deg += min(max(self._target_pitch_deg - self._pitch_deg, -limit_deg), limit_deg)
        self._pitch_history.add(now_s, self._pitch_deg)
        x, y, z, w = Rotation.from_euler("y", self._pitch_deg, degrees=True).as_quat()
        status = mavlink.MAVLink_gimbal_device_attitude_status_message(
            0, 0, 0, _FLAGS, [w, x, y, z], *[math.nan] * 3, 0
        )
        messages, self._replies, self._time_s = [*self._replies, status], [], now_s
        return b"".join(message.pack(self._codec) for message in messages)
