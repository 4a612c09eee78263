"""What ArduCopter and ArduPlane share: EKF3's source sets and external navigation."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.ardupilot_gain import GainCompensator
from pilotage.onboard.aiding.adapters.ardupilot_override import RC_OPTIONS, OverrideDetector
from pilotage.onboard.aiding.adapters.protocol import (
    AutopilotConfiguration,
    FeedSample,
    ParameterRule,
)
from pilotage.onboard.aiding.adapters.vision_message import make_vision_message
from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import wrap_deg
from pilotage.onboard.mavlink.link import Address, make_command

M_PER_DEGREE = 111_318.845
EXTERNAL_NAVIGATION = 6  # a value of EK3_SRCn_POSXY and EK3_SRCn_VELXY
FAILSAFE_RULES = {"FS_EKF_THRESH": ParameterRule(0.8, 0.1, 1)}
_RULES = {
    "AHRS_EKF_TYPE": ParameterRule.require_value(3),
    "EK3_SRC1_POSXY": ParameterRule.require_value(3),
    "EK3_SRC2_POSXY": ParameterRule.require_value(EXTERNAL_NAVIGATION),
    "EK3_SRC2_VELXY": ParameterRule.require_value(0),
    "EK3_SRC2_POSZ": ParameterRule.require_value(1),
    "EK3_SRC2_VELZ": ParameterRule.require_value(0),
    "EK3_SRC2_YAW": ParameterRule.require_value(1),
    "EK3_SRC_OPTIONS": ParameterRule.require_value(0),
    "EK3_POSNE_M_NSE": ParameterRule(3, 2, 10),
    "VISO_TYPE": ParameterRule.require_value(1),
    "VISO_DELAY_MS": ParameterRule(50, 0, 250),
    "VISO_POS_M_NSE": ParameterRule(3, 2, 10),
    "VISO_SCALE": ParameterRule.require_value(1),
}
_RULES_FROM_4_5 = {"VISO_QUAL_MIN": ParameterRule(0, -1, 0)}
_LATEST_KNOWN_VERSION = (4, 6)

# Bits of ARMING_CHECK, and of ARMING_SKIPCHK from 4.7 on.
_ALL_CHECKS_FLAG, _EVERY_CHECK = 1, 2**21 - 2
_VISION_CHECK, _GPS_CHECKS = 1 << 18, 1 << 3 | 1 << 12


def compute_offset(origin: LatLon, point: LatLon) -> tuple[float, float]:
    """North and east on ArduPilot's sphere, which differs from true metres by up to 0.7%."""
    longitude_scale = math.cos(math.radians(origin.lat + point.lat) / 2)
    east_deg = wrap_deg(point.lon - origin.lon) * longitude_scale
    return (point.lat - origin.lat) * M_PER_DEGREE, east_deg * M_PER_DEGREE


def _get_skipped_checks(without_gps: bool) -> int:
    return _VISION_CHECK | (_GPS_CHECKS if without_gps else 0)


class ArduPilotAdapter:
    vehicle_types: ClassVar[set[int]]  # of MAV_TYPE
    feed_interval_s = 0.2  # a feed with gaps of 0.3 s counts as unhealthy
    has_source_sets = True
    optional_parameters: tuple[str, ...] = (
        *RC_OPTIONS,
        *("ARMING_CHECK", "ARMING_SKIPCHK", "EK3_POS_I_GATE", "GPS_AUTO_SWITCH", "GPS_PRIMARY"),
    )

    def __init__(self) -> None:
        self._override_detector = OverrideDetector()
        self._gain_compensator = GainCompensator()
        self._down_m_s = 0.0

    @classmethod
    def supports(cls, heartbeat: Any) -> bool:
        is_ardupilot = heartbeat.autopilot == mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
        return is_ardupilot and heartbeat.type in cls.vehicle_types

    def get_parameter_rules(
        self, configuration: AutopilotConfiguration
    ) -> dict[str, ParameterRule]:
        return _RULES | (_RULES_FROM_4_5 if (configuration.version or (0, 0)) >= (4, 5) else {})

    def get_advised_parameters(self, without_gps: bool = False) -> dict[str, float]:
        """The content of the parameter files, for version 4.6."""
        rules = self.get_parameter_rules(AutopilotConfiguration(_LATEST_KNOWN_VERSION))
        arming_check = {"ARMING_CHECK": _EVERY_CHECK & ~_get_skipped_checks(without_gps)}
        return {name: rule.advised for name, rule in rules.items()} | arming_check

    def list_arming_faults(self, parameters: Mapping[str, float], without_gps: bool) -> list[str]:
        skipped = _get_skipped_checks(without_gps)
        if "ARMING_SKIPCHK" in parameters:
            name, value = "ARMING_SKIPCHK", int(parameters["ARMING_SKIPCHK"])
            corrected = value | skipped
        else:
            name, value = "ARMING_CHECK", int(parameters.get("ARMING_CHECK", 0))
            corrected = (_EVERY_CHECK if value & _ALL_CHECKS_FLAG else value) & ~skipped
        return [] if corrected == value else [f"set {name} to {corrected} to arm"]

    def decode_parameter(self, message: Any) -> float:
        return float(message.param_value)

    def receive(self, message: Any, parameters: Mapping[str, float]) -> EkfSource | None:
        if message.get_type() == "EKF_STATUS_REPORT":
            self._gain_compensator.receive_test_ratio(message.pos_horiz_variance)
        elif message.get_type() == "GLOBAL_POSITION_INT":
            self._down_m_s = message.vz / 100
        return self._override_detector.detect_choice(message, parameters)

    def make_source_command(self, autopilot: Address, source: EkfSource) -> Any:
        return make_command(autopilot, mavlink.MAV_CMD_SET_EKF_SOURCE_SET, int(source))

    def make_feed_messages(
        self, sample: FeedSample, configuration: AutopilotConfiguration
    ) -> list[Any]:
        parameters, compensator = configuration.parameters, self._gain_compensator
        north_east, innovation = np.array(compute_offset(sample.origin, sample.position)), None
        if sample.is_in_use and (ekf := sample.ekf_estimate):
            ekf_motion = ekf.velocity_m_s[::-1] * (sample.time_s - ekf.time_s)
            innovation = north_east - compute_offset(sample.origin, ekf.position) - ekf_motion
        is_before_4_7 = (configuration.version or (0, 0)) < (4, 7)
        if is_before_4_7 and innovation is not None:
            north_east += compensator.compute_lead(innovation, sample.sd_m, parameters)
        else:
            compensator.reset()
        # Up to 4.6, the EKF takes the cube root of the summed squared variances as its sd.
        variance = math.sqrt(sample.sd_m**3 / 2) if is_before_4_7 else sample.sd_m**2
        return [
            *self._make_velocity_messages(sample, parameters),
            make_vision_message(sample, north_east, parameters["VISO_DELAY_MS"] / 1000, variance),
        ]

    def _make_velocity_messages(
        self, sample: FeedSample, parameters: Mapping[str, float]
    ) -> list[Any]:
        """An EKF that has lost its position restarts from the last VISION_SPEED_ESTIMATE.

        A navigating EKF gets no velocity. It would correct its tilt from it, and a tilt error
        shifts vision in proportion to height; in SITL that loop diverges.
        """
        is_restarting = sample.is_in_use and sample.ekf_estimate is None
        if not is_restarting or parameters["EK3_SRC2_VELXY"] != EXTERNAL_NAVIGATION:
            return []
        time_us, (east_m_s, north_m_s) = round(sample.time_s * 1e6), sample.velocity_m_s.tolist()
        velocity = north_m_s, east_m_s, self._down_m_s
        return [mavlink.MAVLink_vision_speed_estimate_message(time_us, *velocity, [0] * 9, 0)]
