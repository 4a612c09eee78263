"""A Gaussian estimate with the Kalman filter's operations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array


@dataclass(frozen=True)
class Measurement:
    """`innovation` is `jacobian` times the state's error, plus noise of covariance `noise`."""

    innovation: Array
    jacobian: Array
    noise: Array


@dataclass(frozen=True)
class Update:
    posterior: "Gaussian"
    squared_distance: float  # Mahalanobis, of the innovation
    log_likelihood: float  # up to a constant


@dataclass(frozen=True)
class Gaussian:
    mean: Array
    covariance: Array

    @property
    def standard_deviations(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(self.covariance.diagonal(), 0)))

    def transform(self, matrix: Array) -> "Gaussian":
        return Gaussian(matrix @ self.mean, matrix @ self.covariance @ matrix.T)

    def marginalise(self, kept: slice) -> "Gaussian":
        return Gaussian(self.mean[kept], self.covariance[kept, kept])

    def add_noise(self, variances: Array) -> "Gaussian":
        return Gaussian(self.mean, self.covariance + np.diag(variances))

    def compute_distance(self, point: Array | float = 0.0) -> float:
        """The Mahalanobis distance of `point`."""
        residual = point - self.mean
        return float(np.sqrt(residual @ np.linalg.solve(self.covariance, residual)))

    def update(self, measurement: Measurement) -> Update:
        jacobian, innovation = measurement.jacobian, measurement.innovation
        cross = jacobian @ self.covariance
        innovation_covariance = cross @ jacobian.T + measurement.noise
        inverse = np.linalg.inv(innovation_covariance)
        gain = cross.T @ inverse
        complement = np.eye(len(self.mean)) - gain @ jacobian
        covariance = complement @ self.covariance @ complement.T + gain @ measurement.noise @ gain.T
        squared_distance = float(innovation @ inverse @ innovation)
        return Update(
            Gaussian(self.mean + gain @ innovation, covariance),
            squared_distance,
            -(squared_distance + float(np.linalg.slogdet(innovation_covariance)[1])) / 2,
        )


def merge_components(
    means: Array | Sequence[Array],
    covariances: Array | Sequence[Array],
    log_weights: Array,
    min_weight: float,
) -> tuple[Gaussian, Array]:
    """Moment-match a mixture, without the components under `min_weight` times the largest.

    Also returns the normalised weights.
    """
    weights = np.exp(log_weights - log_weights.max())
    weights[weights < min_weight] = 0
    weights /= weights.sum()
    mean = weights @ np.asarray(means)
    deviations = np.asarray(means) - mean
    covariance = np.tensordot(weights, covariances, 1) + deviations.T * weights @ deviations
    return Gaussian(mean, covariance), weights


def compute_radius_95(covariance: Array) -> float:
    """The radius of the circle that holds 95% of a 2D Gaussian, to within 3%."""
    (east, _), (cross, north) = covariance.tolist()
    mean, spread = (east + north) / 2, math.hypot((east - north) / 2, cross)
    return compute_ellipse_radius_95(mean - spread, mean + spread)


def compute_ellipse_radius_95(*axis_variances: float) -> float:
    """`compute_radius_95` from the variances along the two principal axes."""
    minor, major = sorted(math.sqrt(max(variance, 1e-12)) for variance in axis_variances)
    return major * (1.96 + 0.488 * (minor / major) ** 3)
