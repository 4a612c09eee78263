"""ArduCopter."""

from collections.abc import Mapping
from dataclasses import replace

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.ardupilot import (
    EXTERNAL_NAVIGATION,
    FAILSAFE_RULES,
    ArduPilotAdapter,
)
from pilotage.onboard.aiding.adapters.protocol import AutopilotConfiguration, ParameterRule

_VEHICLE_TYPES = {
    mavlink.MAV_TYPE_QUADROTOR,
    mavlink.MAV_TYPE_HEXAROTOR,
    mavlink.MAV_TYPE_OCTOROTOR,
    mavlink.MAV_TYPE_TRICOPTER,
    mavlink.MAV_TYPE_DECAROTOR,
    mavlink.MAV_TYPE_DODECAROTOR,
    mavlink.MAV_TYPE_COAXIAL,
    mavlink.MAV_TYPE_HELICOPTER,
}
_VELOCITY_SOURCE_RULE = {
    "EK3_SRC2_VELXY": replace(ParameterRule.require_value(EXTERNAL_NAVIGATION), alternative=0)
}
_VELOCITY_RULES = {
    "VISO_ORIENT": ParameterRule.require_value(0),
    "VISO_VEL_M_NSE": ParameterRule(1, 0.5, 5),
}
_FACE_NEXT_WAYPOINT = 1  # the WP_YAW_BEHAVIOR with which RTL ends on the heading at arming


class ArduCopterAdapter(ArduPilotAdapter):
    name = "ArduCopter"
    vehicle_types = _VEHICLE_TYPES
    parameter_file = "ardupilot.param"
    minimum_version = (4, 4)
    can_launch_without_gps = True
    optional_parameters = (*ArduPilotAdapter.optional_parameters, "WP_YAW_BEHAVIOR")

    def get_parameter_rules(
        self, configuration: AutopilotConfiguration
    ) -> dict[str, ParameterRule]:
        rules = super().get_parameter_rules(configuration) | FAILSAFE_RULES | _VELOCITY_SOURCE_RULE
        has_velocity_source = configuration.parameters.get("EK3_SRC2_VELXY") != 0
        return rules | _VELOCITY_RULES if has_velocity_source else rules

    def get_advised_parameters(self, without_gps: bool = False) -> dict[str, float]:
        yaw_behaviour = {"WP_YAW_BEHAVIOR": _FACE_NEXT_WAYPOINT} if without_gps else {}
        return super().get_advised_parameters(without_gps) | yaw_behaviour

    def list_advisories(self, parameters: Mapping[str, float], without_gps: bool) -> list[str]:
        advisories = []
        if parameters.get("EK3_SRC2_VELXY") == 0:
            advisories.append("set EK3_SRC2_VELXY to 6, or an EKF reset in flight assumes no speed")
        if without_gps and parameters.get("WP_YAW_BEHAVIOR", 0) > _FACE_NEXT_WAYPOINT:
            advisories.append("set WP_YAW_BEHAVIOR to 1, so that RTL sees the pad as take-off did")
        return advisories


ADAPTER_CLASS = ArduCopterAdapter
