"""The part of the localizer's state that a restart or the next flight starts from."""

from dataclasses import dataclass

import numpy as np

from pilotage.onboard.localization.kalman import Gaussian

_Biases = tuple[float, float, float, float, float, float, float]


@dataclass(frozen=True)
class LearntBiases:
    """Mount rotation (3, radians), log focal scale, map offset (east, north) and delay."""

    mean: _Biases
    covariance: tuple[_Biases, _Biases, _Biases, _Biases, _Biases, _Biases, _Biases]

    @classmethod
    def from_gaussian(cls, biases: Gaussian) -> "LearntBiases":
        rows = [tuple(row) for row in biases.covariance.tolist()]
        return cls(tuple(biases.mean.tolist()), tuple(rows))  # type: ignore[arg-type]

    def to_gaussian(self) -> Gaussian:
        return Gaussian(np.array(self.mean), np.array(self.covariance))


@dataclass(frozen=True)
class TrackSnapshot:
    time_s: float
    parameters: tuple[float, float, float, float, float, float, float, float]
    position_sd_m: float
    velocity: tuple[float, float]
    log_zoom: float
    is_inverted: bool


@dataclass(frozen=True)
class LocalizerSnapshot:
    biases: LearntBiases | None = None
    position: tuple[float, float] | None = None  # on the map; only says where to search first
    contradicts_gps: bool = False
    gps_unsteady_for_s: float = 0.0
    track: TrackSnapshot | None = None
