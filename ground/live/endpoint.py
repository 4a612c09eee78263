"""The station's MAVLink socket. It transmits only the commands that the operator gives."""

import math
import queue
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.ground.live.recorder import FlightRecorder
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.link import make_command
from pilotage.onboard.mavlink.point_tracking import make_point_parameters
from pilotage.onboard.mavlink.signing import sign_with

_OWN_ADDRESS = 254, mavlink.MAV_COMP_ID_USER1  # apart from the ground station's, 255
_POLL_S = 0.1
_MAX_DATAGRAMS_PER_STEP = 200
_ATTEMPT_COUNT, ACK_TIMEOUT_S = 3, 1.0
_NO_ACKNOWLEDGEMENT = (
    "The aircraft did not answer. QGroundControl forwards MAVLink one way only: for commands, "
    "connect through MAVProxy or mavlink-router."
)
_MARK_REFUSALS = {mavlink.MAV_RESULT_FAILED: "There is no ground there, or no position."}
_LAUNCH_POINT_REFUSALS = {
    mavlink.MAV_RESULT_DENIED: "That point is off the aircraft's site.",
    mavlink.MAV_RESULT_TEMPORARILY_REJECTED: "The launch point cannot change while armed.",
    mavlink.MAV_RESULT_UNSUPPORTED: "Aiding is off in the aircraft's settings.",
}


class MavlinkEndpoint:
    def __init__(
        self,
        udp_socket: socket.socket,
        recorder: FlightRecorder,
        signing_key_file: Path | None,
        clock: Callable[[], float],
    ) -> None:
        """`clock` gives Unix time."""
        self._socket, self.recorder, self.clock = udp_socket, recorder, clock
        self.lock = threading.Lock()
        """Guards `recorder`."""
        self._codec = mavlink.MAVLink(None, *_OWN_ADDRESS)
        self._codec.robust_parsing = True
        if signing_key_file:
            sign_with(self._codec, signing_key_file)
        self._peer: tuple[str, int] | None = None
        self._has_messages = self._has_invalid_signatures = False
        self._command_lock = threading.Lock()
        self._acknowledgements: dict[int, queue.SimpleQueue[int]] = {}

    def step(self) -> None:
        """Receive for up to `_POLL_S`, and store what has arrived."""
        select.select([self._socket], [], [], _POLL_S)
        with self.lock:
            for _ in range(_MAX_DATAGRAMS_PER_STEP):
                if not select.select([self._socket], [], [], 0)[0]:
                    break
                self._dispatch_datagram(*self._socket.recvfrom(65_536))
            self.recorder.flight.check_timeouts(self.clock())
            self.recorder.store_entries()

    def describe_silence(self) -> str:
        """Why no flight is shown."""
        if self._has_invalid_signatures and not self._codec.signing.goodsig_count:
            return (
                "Packets are unsigned, or signed with another key. QGroundControl 5.1 removes "
                "signatures when it forwards: start without --signing-key-file."
            )
        if self._has_messages:
            return "MAVLink arrives, but nothing from Pilotage on the vehicle yet."
        return f"Forward MAVLink to UDP port {self._socket.getsockname()[1]}."

    def mark_point(self, x: float, y: float, frame_utc_s: float) -> None:
        command, parameters = (
            mavlink.MAV_CMD_CAMERA_TRACK_POINT,
            make_point_parameters(x, y, frame_utc_s),
        )
        self._execute_command(
            make_command(self._get_target(), command, *parameters), _MARK_REFUSALS
        )

    def set_launch_point(self, point: LatLon) -> None:
        command = mavlink.MAVLink_command_int_message(
            *self._get_target(),
            mavlink.MAV_FRAME_GLOBAL,
            mavlink.MAV_CMD_SPATIAL_USER_1,
            *[0] * 6,
            round(point.lat * 1e7),
            round(point.lon * 1e7),
            math.nan,
        )
        self._execute_command(command, _LAUNCH_POINT_REFUSALS)

    def _dispatch_datagram(self, datagram: bytes, sender: tuple[str, int]) -> None:
        now_s = round(self.clock(), 3)
        for message in self._codec.parse_buffer(datagram) or []:
            if message.get_type() == "BAD_DATA":
                self._has_invalid_signatures |= message.reason == "Invalid signature"
                continue
            self._has_messages = True
            if not self.recorder.add_message(message, now_s):
                continue
            self._peer = sender
            if (
                message.get_type() == "COMMAND_ACK"
                and message.get_srcComponent() == self.recorder.flight.daemon_component
                and (message.target_system, message.target_component) in (_OWN_ADDRESS, (0, 0))
                and (waiting := self._acknowledgements.get(message.command))
            ):
                waiting.put(message.result)

    def _get_target(self) -> tuple[int, int]:
        component = self.recorder.flight.daemon_component
        if component is None:
            raise PilotageError("No aircraft with Pilotage has been heard.")
        return self.recorder.system_id, component

    def _execute_command(self, command: Any, refusals: dict[int, str]) -> None:
        """Raises `PilotageError` unless the daemon accepts `command`."""
        with self._command_lock:
            results = self._acknowledgements[command.command] = queue.SimpleQueue()
            for _ in range(_ATTEMPT_COUNT):
                with self.lock, suppress(OSError):  # an unreachable peer gives no answer
                    assert self._peer
                    self._socket.sendto(command.pack(self._codec), self._peer)
                    self._codec.seq = (self._codec.seq + 1) % 256
                with suppress(queue.Empty):
                    result = results.get(timeout=ACK_TIMEOUT_S)
                    if result == mavlink.MAV_RESULT_ACCEPTED:
                        return
                    raise PilotageError(refusals.get(result, "The aircraft refused the command."))
        raise PilotageError(_NO_ACKNOWLEDGEMENT)
