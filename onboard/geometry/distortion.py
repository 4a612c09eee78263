"""Lens distortion, as a mapping of the normalised image plane onto itself."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from pilotage.onboard.arrays import Array

LensModel = Literal["pinhole", "fisheye"]

_PROFILE_STEP_DEG = 0.5
_MAX_ANGLE_DEG = {"pinhole": 88.0, "fisheye": 135.0}
_MIN_SLOPE = 0.05  # distorted radius per radian; below it, the polynomial is about to fold back
_MAX_ITERATIONS, _TOLERANCE = 8, 1e-8
_DIFFERENCE_STEP = 1e-6


def _evaluate_series(coefficients: tuple[float, ...], radius_squared: Array) -> Array:
    """1 + c1 r^2 + c2 r^4 + ..."""
    total = coefficients[-1] * radius_squared
    for coefficient in coefficients[-2::-1]:
        total = (total + coefficient) * radius_squared
    return np.asarray(total + 1)


@dataclass(frozen=True)
class Distortion:
    """The undistorted radius is tan(angle) for a pinhole, and the angle itself for a fisheye."""

    model: LensModel
    numerator: tuple[float, ...]
    denominator: tuple[float, ...] = ()
    tangential: tuple[float, float] = (0.0, 0.0)

    def _compute_radial_factor(self, radius_squared: Array) -> Array:
        factor = _evaluate_series(self.numerator, radius_squared)
        if self.denominator:
            factor = factor / _evaluate_series(self.denominator, radius_squared)
        return factor

    @cached_property
    def profile(self) -> tuple[Array, Array]:
        """Undistorted and distorted radii, for as long as both increase."""
        angles = np.radians(np.arange(0, _MAX_ANGLE_DEG[self.model], _PROFILE_STEP_DEG))
        undistorted = np.tan(angles) if self.model == "pinhole" else angles
        distorted = undistorted * self._compute_radial_factor(undistorted**2)
        is_increasing = np.diff(distorted) > _MIN_SLOPE * np.diff(angles)
        count = max(int(np.argmin(np.append(is_increasing, False))), 1) + 1
        return undistorted[:count], distorted[:count]

    def find_undistorted_radius(self, distorted_radius: float) -> float:
        """Approximate, and limited to the end of `profile`."""
        return float(np.interp(distorted_radius, *self.profile[::-1]))

    def apply(self, x: Array, y: Array, max_radius: float) -> tuple[Array, Array]:
        """Beyond `max_radius`, where a polynomial is not calibrated, the distortion is constant."""
        radius_squared = x * x + y * y
        clamped = np.minimum(radius_squared, max_radius**2)
        factor = self._compute_radial_factor(clamped)
        if not any(self.tangential):
            return x * factor, y * factor
        p1, p2 = self.tangential
        factor = factor + 2 * (p1 * y + p2 * x) * clamped / np.maximum(radius_squared, 1e-12)
        return x * factor + p2 * clamped, y * factor + p1 * clamped

    def invert(self, x: Array, y: Array, max_radius: float) -> tuple[Array, Array]:
        """The inverse of `apply` for arrays (n,), by Newton's method from the radial profile."""
        undistorted, distorted = self.profile
        scale = np.interp(np.hypot(x, y), distorted[1:], undistorted[1:] / distorted[1:])
        u, v = x * scale, y * scale
        u_steps, v_steps = _DIFFERENCE_STEP * np.eye(3)[1:, :, None]
        for _ in range(_MAX_ITERATIONS):
            xs, ys = self.apply(u + u_steps, v + v_steps, max_radius)
            x_residual, y_residual = xs[0] - x, ys[0] - y
            if not (np.abs(x_residual) + np.abs(y_residual) > _TOLERANCE).any():
                break
            (xu, xv), (yu, yv) = xs[1:] - xs[0], ys[1:] - ys[0]
            gain = _DIFFERENCE_STEP / np.maximum(xu * yv - xv * yu, 1e-6 * _DIFFERENCE_STEP**2)
            u = u - gain * (yv * x_residual - xv * y_residual)
            v = v - gain * (xu * y_residual - yu * x_residual)
        return u, v


@lru_cache(maxsize=32)
def get_distortion(model: LensModel, coefficients: tuple[float, ...]) -> Distortion:
    """From OpenCV's order: k1 to k4 of a fisheye, or k1, k2, p1, p2, k3 and optionally k4 to k6."""
    if model == "fisheye":
        return Distortion(model, coefficients[:4])
    k1, k2, p1, p2, k3, *denominator = coefficients
    return Distortion(model, (k1, k2, k3), tuple(denominator), (p1, p2))
