"""The autopilot's messages as sensor values at any recent instant."""

import math
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.formats.settings import CameraSettings, Mount
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.mavlink.clock import AutopilotClock
from pilotage.onboard.mavlink.gps import (
    RECEIVER_MESSAGES,
    GpsLatencyEstimator,
    ReceiverSelector,
    make_gps_position,
)
from pilotage.onboard.mavlink.peripherals import (
    GIMBAL_MESSAGE,
    ZOOM_MESSAGES,
    GimbalReports,
    ZoomRange,
    ZoomReports,
)
from pilotage.onboard.mavlink.time_series import SAMPLE_TIMEOUT_S, TimeSeries
from pilotage.onboard.mavlink.vehicle_state import VehicleState
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.utils.text_enum import TextEnum

PERIPHERAL_MESSAGES = (GIMBAL_MESSAGE, *ZOOM_MESSAGES)
"""Any of the vehicle's components may send these; all others count only from the autopilot."""
_ATTITUDE_TIMEOUT_S = 0.5
_MAX_ANGLE_RAD = 7.0
_MAX_HEIGHT_M = 9000.0


class MissingMessage(TextEnum):
    """Why there is no sample. The values are shown to the operator."""

    ATTITUDE = "no ATTITUDE from the autopilot"
    ALTITUDE = "no ALTITUDE from the autopilot"
    GLOBAL_POSITION = "no GLOBAL_POSITION_INT from the autopilot"
    GIMBAL = f"no {GIMBAL_MESSAGE} from the autopilot"


class Telemetry:
    def __init__(
        self, mount: Mount, gimbal_id: int | None = None, zoom_range: ZoomRange | None = None
    ) -> None:
        self._mount, self._zoom_range = mount, zoom_range
        self._body_angles = TimeSeries(are_degrees=True, timeout_s=_ATTITUDE_TIMEOUT_S)
        self._gps_positions = TimeSeries(are_degrees=True)
        self._heights = TimeSeries(are_degrees=False)
        self._velocities = TimeSeries(are_degrees=False, timeout_s=_ATTITUDE_TIMEOUT_S)
        self._receivers, self._gps_latency = ReceiverSelector(), GpsLatencyEstimator()
        self._gimbal, self._zoom = GimbalReports(gimbal_id), ZoomReports(zoom_range)
        self.vehicle = VehicleState()
        self.clock = AutopilotClock()

    @classmethod
    def from_settings(cls, settings: CameraSettings, camera: Camera) -> "Telemetry":
        zoom_range = ZoomRange(camera.hfov_deg, settings.max_zoom) if settings.max_zoom else None
        return cls(settings.mount, settings.gimbal_id, zoom_range)

    @property
    def is_armed(self) -> bool:
        return self.vehicle.is_armed

    @property
    def _is_px4(self) -> bool:
        heartbeat = self.vehicle.heartbeat
        return bool(heartbeat and heartbeat.autopilot == mavlink.MAV_AUTOPILOT_PX4)

    @property
    def rates_hz(self) -> dict[str, int]:
        """The messages without which there is no sample."""
        # PX4 stops GLOBAL_POSITION_INT without a valid position, but not ALTITUDE.
        height_message = "ALTITUDE" if self._is_px4 else "GLOBAL_POSITION_INT"
        gimbal_rate = {GIMBAL_MESSAGE: 30} if self._mount.kind.endswith("gimbal") else {}
        return {"ATTITUDE": 30, height_message: 10, "GPS_RAW_INT": 5} | gimbal_rate

    @property
    def optional_rates_hz(self) -> dict[str, int]:
        """The messages that only some vehicles send, or only in some states."""
        rates_hz = {"GPS2_RAW": 5, "CAMERA_FOV_STATUS": 5, "HOME_POSITION": 1}
        if self._zoom_range:
            rates_hz["CAMERA_SETTINGS"] = 5
        if self._is_px4:
            return rates_hz | {"ESTIMATOR_STATUS": 5, "GLOBAL_POSITION_INT": 10}
        return rates_hz | {"EKF_STATUS_REPORT": 5}

    def receive(self, message: Any, arrival_s: float) -> None:
        self.vehicle.receive(message, arrival_s)
        message_type = message.get_type()
        if message_type == "ATTITUDE":
            angles = message.roll, message.pitch, message.yaw
            if max(map(abs, angles)) < _MAX_ANGLE_RAD:
                time_s = self.clock.estimate_send_time(message.time_boot_ms / 1000, arrival_s)
                self._body_angles.add(time_s, *map(math.degrees, angles))
        elif message_type == "GLOBAL_POSITION_INT":
            self._receive_global_position(message, arrival_s)
        elif message_type == "ALTITUDE" and self._is_px4:
            time_s = self.clock.estimate_send_time(message.time_usec / 1e6, arrival_s)
            self._add_height(time_s, message.altitude_relative, message.altitude_amsl)
        elif message_type in RECEIVER_MESSAGES:
            if self._receivers.receive_report(message, arrival_s):
                self._receive_gps(message, arrival_s)
        elif message_type == "PARAM_VALUE":
            self._receivers.receive_parameter(message)
        elif message_type == GIMBAL_MESSAGE:
            self._gimbal.receive(message, arrival_s)
        elif message_type in ZOOM_MESSAGES:
            self._zoom.receive(message, arrival_s)

    def _receive_global_position(self, message: Any, arrival_s: float) -> None:
        height_m, amsl_m = message.relative_alt / 1000, message.alt / 1000
        if max(abs(height_m), abs(amsl_m)) >= _MAX_HEIGHT_M:
            return
        vehicle = self.vehicle
        time_s = self.clock.estimate_send_time(message.time_boot_ms / 1000, arrival_s)
        vehicle.set_estimate(message, time_s)
        if estimate := vehicle.get_estimate(arrival_s):
            self._velocities.add(time_s, *(estimate.velocity_m_s - vehicle.velocity_bias_m_s))
        else:
            self._velocities.clear()
        if self._is_px4:
            return
        # Without an EKF position, `alt` is frozen or the raw GPS altitude; `relative_alt` is live.
        has_position = vehicle.has_ekf_position(arrival_s)
        is_amsl_valid = vehicle.gps is not None if has_position is None else has_position
        self._add_height(time_s, height_m, amsl_m if is_amsl_valid else math.nan)

    def _add_height(self, time_s: float, height_m: float, amsl_m: float) -> None:
        if not abs(height_m) < _MAX_HEIGHT_M:
            return
        self._heights.add(time_s, height_m)
        self.vehicle.height_m = height_m
        # The status flags lag `alt` by a message, so home's own altitude takes precedence.
        if home := self.vehicle.home:
            self.vehicle.takeoff_amsl_m = home.amsl_m
        elif abs(amsl_m) < _MAX_HEIGHT_M:
            self.vehicle.takeoff_amsl_m = amsl_m - height_m

    def _receive_gps(self, message: Any, arrival_s: float) -> None:
        position = make_gps_position(message.lat / 1e7, message.lon / 1e7, message.fix_type)
        self.vehicle.set_gps(position, arrival_s)
        if position is None:
            self._gps_positions.clear()
            return
        # ArduPilot stamps the fix with its time since boot; PX4 uses UTC.
        time_s = self.clock.to_local_time(message.time_usec / 1e6)
        is_uptime = message.time_usec and abs(arrival_s - time_s) < SAMPLE_TIMEOUT_S
        time_s = time_s if is_uptime else arrival_s
        self._gps_positions.add(time_s, *position)
        ekf = self.vehicle.get_estimate(arrival_s)
        if ekf and self.vehicle.is_on_gps:
            self._gps_latency.update(position, ekf.position, ekf.velocity_m_s, ekf.time_s - time_s)

    def _get_carrier_attitude(self, body: Attitude, time_s: float) -> Attitude | None:
        """The attitude of the part to which the camera is fixed."""
        kind, level = self._mount.kind, Attitude(0, 0, body.yaw_deg)
        if kind in ("fixed", "stabilised"):
            return body if kind == "fixed" else level
        if (reported := self._gimbal.get_attitude(time_s)) is None:
            return None
        if kind == "servo_gimbal":
            return body.compose(reported)
        return reported if self._gimbal.is_yaw_from_north else level.compose(reported)

    @property
    def warning(self) -> str | None:
        """The operator's text for an ambiguity that a default has resolved."""
        is_ambiguous = self._mount.kind.endswith("gimbal") and self._gimbal.is_ambiguous
        return "two gimbals: set camera.gimbal_id" if is_ambiguous else None

    def get_sample(self, time_s: float) -> TelemetrySample | MissingMessage:
        angles, height = self._body_angles.interpolate(time_s), self._heights.interpolate(time_s)
        if angles is None:
            return MissingMessage.ATTITUDE
        if height is None:
            return MissingMessage.ALTITUDE if self._is_px4 else MissingMessage.GLOBAL_POSITION
        if (carrier := self._get_carrier_attitude(Attitude(*angles.tolist()), time_s)) is None:
            return MissingMessage.GIMBAL
        mount = Attitude(self._mount.roll_deg, self._mount.pitch_deg, self._mount.yaw_deg)
        gps = self._gps_positions.interpolate(time_s + self._gps_latency.latency_s)
        velocity = self._velocities.interpolate(time_s)
        return TelemetrySample(
            time_s,
            float(height[0]),
            carrier.compose(mount),
            None if gps is None else LatLon(*gps.tolist()),
            self.vehicle.takeoff_amsl_m,
            None if velocity is None else (float(velocity[0]), float(velocity[1])),
            self._zoom.get_hfov_deg(time_s),
        )
