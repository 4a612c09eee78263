"""The autopilot's velocity, which carries the track while vision measures nothing."""

from collections import deque

import numpy as np

from pilotage.onboard.arrays import Array

_MIN_WINDOW_S, _MAX_WINDOW_S = 3.0, 10.0
_MAX_ERROR_M_S, _MIN_SD_M_S = 1.5, 0.15
_MAX_ACCELERATION_M_S2, _MAX_STEP_M_S = 12.0, 2.0


class VelocityMonitor:
    """It is used only if it agreed with vision before: a jammed or spoofed GPS corrupts it."""

    def __init__(self) -> None:
        self._previous: tuple[float, Array] | None = None
        self._integral = np.zeros(2)
        self._differences: deque[tuple[float, Array]] = deque()  # track minus integral

    @property
    def sd_m_s(self) -> float:
        """Of the velocity's error, per axis; infinite before a long enough comparison."""
        if not self._differences:
            return np.inf
        (first_s, first), (last_s, last) = self._differences[0], self._differences[-1]
        if last_s - first_s < _MIN_WINDOW_S:
            return np.inf
        return float(np.hypot(np.hypot(*(last - first)) / (last_s - first_s) / 2**0.5, _MIN_SD_M_S))

    def update(self, time_s: float, reported: tuple[float, float] | None) -> Array | None:
        """Return the velocity if it can be trusted."""
        if reported is None:
            self._differences.clear()
            self._previous = None
            return None
        velocity = np.array(reported)
        previous_s, previous = self._previous or (time_s, velocity)
        dt_s, self._previous = time_s - previous_s, (time_s, velocity)
        self._integral = self._integral + (velocity + previous) * dt_s / 2
        if np.hypot(*(velocity - previous)) > _MAX_STEP_M_S + _MAX_ACCELERATION_M_S2 * dt_s:
            self._differences.clear()  # the autopilot's filter was reset
        return (velocity + previous) / 2 if self.sd_m_s < _MAX_ERROR_M_S else None

    def add_position(self, time_s: float, position: Array) -> None:
        """`position` is of a frame that matched the map, at the time of the last `update`."""
        if self._previous:
            self._differences.append((time_s, position - self._integral))
            while len(self._differences) > 2 and self._differences[1][0] < time_s - _MAX_WINDOW_S:
                self._differences.popleft()
