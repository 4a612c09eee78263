"""ArduPlane, including QuadPlanes."""

from collections.abc import Mapping

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.ardupilot import FAILSAFE_RULES, ArduPilotAdapter
from pilotage.onboard.aiding.adapters.protocol import AutopilotConfiguration, ParameterRule

_VEHICLE_TYPES = {
    mavlink.MAV_TYPE_FIXED_WING,
    *range(mavlink.MAV_TYPE_VTOL_DUOROTOR, mavlink.MAV_TYPE_VTOL_RESERVED5 + 1),
}
# Otherwise a GPS that the EKF rejects is followed by the DCM fallback.
_NO_DCM_FALLBACK = {"AHRS_OPTIONS": ParameterRule.require_bits(0b11)}


class ArduPlaneAdapter(ArduPilotAdapter):
    name = "ArduPlane"
    vehicle_types = _VEHICLE_TYPES
    parameter_file = "arduplane.param"
    minimum_version = (4, 5)
    # Its automatic take-off waits for a GPS fix, and its first GPS fix moves home, in flight too.
    can_launch_without_gps = False
    optional_parameters = ("Q_ENABLE", *ArduPilotAdapter.optional_parameters, "ARSPD_USE")

    def get_parameter_rules(
        self, configuration: AutopilotConfiguration
    ) -> dict[str, ParameterRule]:
        rules = super().get_parameter_rules(configuration) | _NO_DCM_FALLBACK
        return rules | FAILSAFE_RULES if configuration.parameters.get("Q_ENABLE") else rules

    def list_advisories(self, parameters: Mapping[str, float], without_gps: bool) -> list[str]:
        if parameters.get("ARSPD_USE"):
            return []
        return ["fit an airspeed sensor (ARSPD_USE=1), or dead reckoning assumes an airspeed"]


ADAPTER_CLASS = ArduPlaneAdapter
