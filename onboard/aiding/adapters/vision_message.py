"""VISION_POSITION_ESTIMATE, which both ArduPilot and PX4 accept."""

from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters.protocol import FeedSample
from pilotage.onboard.arrays import Array


def make_vision_message(
    sample: FeedSample, north_east: Array, delay_s: float, variance: float
) -> Any:
    """`north_east` is moved back by `delay_s`, the age that the autopilot assumes it has."""
    north_m, east_m = (north_east - sample.velocity_m_s[::-1] * delay_s).tolist()
    covariance = [0.0] * 21
    covariance[0] = covariance[6] = variance
    return mavlink.MAVLink_vision_position_estimate_message(
        round(sample.time_s * 1e6),
        north_m,
        east_m,
        -sample.height_above_origin_m,
        *(0, 0, 0),  # the parameter rules keep the EKF from using this attitude
        covariance,
        sample.reset_count % 256,
    )
