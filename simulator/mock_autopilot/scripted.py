"""The demo's flight: the aircraft follows its route whatever it is commanded."""

import math

from pilotage.onboard.arrays import Image
from pilotage.simulator.aircraft import Aircraft
from pilotage.simulator.mock_autopilot.streams import (
    EKF_FLAGS_NAVIGATING,
    EKF_FLAGS_NOT_AIDING,
    Status,
)
from pilotage.simulator.scene.town import FRAME


class ScriptedFlight:
    """Times are on the monotonic clock."""

    def __init__(self, aircraft: Aircraft, gps_lost_s: float = math.inf) -> None:
        self.aircraft = aircraft
        self._gps_lost_s = gps_lost_s
        self.start_s = math.inf
        """Until then the aircraft is stationary."""

    def get_flight_time_s(self, now_s: float) -> float:
        return max(now_s - self.start_s, 0)

    def capture_frame(self, now_s: float) -> Image:
        return self.aircraft.capture_frame(self.get_flight_time_s(now_s), now_s)

    def get_status(self, now_s: float) -> Status:
        flown_s = self.get_flight_time_s(now_s)
        now = self.aircraft.read_sensors(flown_s)
        has_gps = flown_s < self._gps_lost_s
        gps = now.gps if has_gps else self.aircraft.read_sensors(self._gps_lost_s).gps
        truth = FRAME.to_lat_lon(self.aircraft.route.get_state(flown_s).position)
        # Nothing aids this autopilot, so it has a velocity only while it has GPS.
        velocity = now.velocity * (has_gps and now_s > self.start_s)
        flags = EKF_FLAGS_NAVIGATING if has_gps else EKF_FLAGS_NOT_AIDING
        return Status(now.body, now.height_m, velocity, truth, gps, gps, has_gps, ekf_flags=flags)
