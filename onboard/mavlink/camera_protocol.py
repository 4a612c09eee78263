"""The MAVLink camera: a stock ground station finds the video, and a tap on it marks a point."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.formats.settings import VideoSettings
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.mavlink.point_tracking import PointTracking

# Older ground stations request each message with a command of its own.
_MESSAGE_BY_LEGACY_COMMAND = {
    getattr(mavlink, f"MAV_CMD_REQUEST_{name}"): getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
    for name in (
        "CAMERA_INFORMATION",
        "CAMERA_SETTINGS",
        "CAMERA_CAPTURE_STATUS",
        "STORAGE_INFORMATION",
        "VIDEO_STREAM_INFORMATION",
        "VIDEO_STREAM_STATUS",
    )
}
_TRACKING_CAPABILITIES = (
    mavlink.CAMERA_CAP_FLAGS_HAS_TRACKING_POINT
    | mavlink.CAMERA_CAP_FLAGS_HAS_TRACKING_RECTANGLE
    | mavlink.CAMERA_CAP_FLAGS_HAS_TRACKING_GEO_STATUS
)


def make_heartbeat(is_camera: bool = True) -> Any:
    kind = mavlink.MAV_TYPE_CAMERA if is_camera else mavlink.MAV_TYPE_ONBOARD_CONTROLLER
    return mavlink.MAVLink_heartbeat_message(
        kind, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, mavlink.MAV_STATE_ACTIVE, 3
    )


def _describe_camera(
    camera: Camera, video: VideoSettings, size: tuple[int, int], capabilities: int
) -> list[Any]:
    name, unknown = b"Pilotage".ljust(32, b"\0"), math.nan
    run_devices = mavlink.VIDEO_STREAM_STATUS_FLAGS_RUNNING
    stream = run_devices, 30, *size, video.bitrate_kbps * 1000, 0, round(camera.hfov_deg)
    rtp, uri = mavlink.VIDEO_STREAM_TYPE_RTPUDP, str(video.port).encode()
    return [
        mavlink.MAVLink_camera_information_message(
            0, name, name, 0, unknown, unknown, unknown, *size, 0, capabilities, 0, b""
        ),
        mavlink.MAVLink_camera_settings_message(0, mavlink.CAMERA_MODE_VIDEO, unknown, unknown),
        mavlink.MAVLink_camera_capture_status_message(0, 0, 0, 0, 0, 0),
        mavlink.MAVLink_storage_information_message(
            0, 0, 0, mavlink.STORAGE_STATUS_NOT_SUPPORTED, 0, 0, 0, 0, 0
        ),
        mavlink.MAVLink_video_stream_information_message(1, 1, rtp, *stream, b"Pilotage", uri),
        mavlink.MAVLink_video_stream_status_message(1, *stream),
    ]


class CameraProtocol:
    def __init__(
        self,
        camera: Camera,
        video: VideoSettings,
        size: tuple[int, int],
        tracking: PointTracking | None = None,
    ) -> None:
        """`size` is the video's. Without `video.advertise`, only `tracking` is served."""
        self.is_advertised = video.advertise
        self._tracking = tracking
        capabilities = mavlink.CAMERA_CAP_FLAGS_HAS_VIDEO_STREAM
        capabilities |= _TRACKING_CAPABILITIES if tracking else 0
        messages = _describe_camera(camera, video, size, capabilities) if video.advertise else []
        self._descriptions = {message.get_msgId(): message for message in messages}

    def handle_command(self, command: Any, now_s: float) -> list[Any]:
        """The acknowledgement of a COMMAND_LONG, then any message that it requested."""
        is_request = command.command == mavlink.MAV_CMD_REQUEST_MESSAGE
        description = self._descriptions.get(
            command.param1 if is_request else _MESSAGE_BY_LEGACY_COMMAND.get(command.command)
        )
        # The stream always runs, so a request to start it is already satisfied.
        is_start = command.command == mavlink.MAV_CMD_VIDEO_START_STREAMING
        outcome = None
        if description or (is_start and self.is_advertised):
            outcome = mavlink.MAV_RESULT_ACCEPTED
        elif not command.target_component:  # a broadcast is for whichever component supports it
            return []
        elif self._tracking:
            outcome = self._tracking.handle_command(command, now_s)
        acknowledgement = mavlink.MAVLink_command_ack_message(
            command.command,
            mavlink.MAV_RESULT_UNSUPPORTED if outcome is None else outcome,
            0,
            0,
            command.get_srcSystem(),
            command.get_srcComponent(),
        )
        return [acknowledgement, description] if description else [acknowledgement]

    def collect_due_messages(self, now_s: float) -> list[Any]:
        return self._tracking.collect_due_messages(now_s) if self._tracking else []
