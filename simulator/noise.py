"""Time-correlated sensor noise."""

import numpy as np


class CorrelatedNoise:
    """A smooth random error with a given deviation and typical period, known at any time."""

    def __init__(self, rng: np.random.Generator, deviation: float, period_s: float) -> None:
        self._rates = 2 * np.pi / period_s * rng.lognormal(0, 0.8, 8)
        self._phases = rng.uniform(0, 2 * np.pi, 8)
        self._amplitude = deviation / 2

    def evaluate(self, time_s: float) -> float:
        return float(self._amplitude * np.sin(self._rates * time_s + self._phases).sum())
