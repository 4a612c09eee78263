"""Timestamped samples of a vector, and interpolation between them."""

import math
from bisect import bisect
from collections import deque

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import wrap_deg

SAMPLE_TIMEOUT_S = 1.2
_MAX_EXTRAPOLATION_S = 0.4
_CAPACITY = 256


class TimeSeries:
    """The most recent samples. One thread adds while others read."""

    def __init__(self, are_degrees: bool, timeout_s: float = SAMPLE_TIMEOUT_S) -> None:
        self._timeout_s = timeout_s
        self._samples: deque[tuple[float, Array]] = deque(maxlen=_CAPACITY)
        self._are_degrees = are_degrees

    def add(self, time_s: float, *values: float) -> None:
        """Non-finite and out-of-order samples are dropped."""
        if all(map(math.isfinite, values)) and (not self._samples or time_s > self._samples[-1][0]):
            self._samples.append((time_s, np.array(values)))

    def clear(self) -> None:
        self._samples.clear()

    def get_latest(self, time_s: float) -> Array | None:
        """The last sample at or before `time_s`, if that is within `timeout_s`."""
        samples = self._samples.copy()
        index = bisect(samples, time_s, key=lambda sample: sample[0]) - 1
        is_fresh = index >= 0 and time_s - samples[index][0] <= self._timeout_s
        return samples[index][1] if is_fresh else None

    def interpolate(self, time_s: float) -> Array | None:
        """The linear interpolation at `time_s`; None without a sample within `timeout_s`."""
        samples = self._samples.copy()
        if not samples:
            return None
        index = min(max(bisect(samples, time_s, key=lambda sample: sample[0]), 1), len(samples) - 1)
        (t0, v0), (t1, v1) = samples[index - 1], samples[index]
        nearest_s, nearest = (t0, v0) if abs(t0 - time_s) < abs(t1 - time_s) else (t1, v1)
        if abs(nearest_s - time_s) > self._timeout_s:
            return None
        if not 0 < t1 - t0 < 2 * SAMPLE_TIMEOUT_S:
            return nearest
        # The slope of two samples that arrived in one burst is too noisy to extrapolate far.
        extrapolation_s = min(_MAX_EXTRAPOLATION_S, 2 * (t1 - t0))
        fraction = (min(max(time_s, t0), t1 + extrapolation_s) - t0) / (t1 - t0)
        return np.asarray(v0 + fraction * (wrap_deg(v1 - v0) if self._are_degrees else v1 - v0))
