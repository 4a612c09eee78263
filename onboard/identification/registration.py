"""The error that projected buildings share, estimated from the boxes that they match.

Along each image axis it is a Gaussian process: shifts of position, yaw and pitch, plus scene
heights that are correlated over the ground.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from pilotage.onboard.arrays import Array
from pilotage.onboard.identification.association import Comparison
from pilotage.onboard.identification.view import View, make_cross_matrix

_LIST_OFFSET_SD_M, _BASE_HEIGHT_SD_M = 3.0, 2.0
_HEIGHT_SD_PER_RANGE = 0.008
_MIN_ANGLE_SD_DEG = 1.0  # an oblique map fix trades pitch against the slope of the scene
# Images measure heights up to this range, in clearances; farther ones are extrapolated.
_MEASURED_RANGE, _EXTRAPOLATION_SLOPE_SD = 3.0, 0.04
_CORRELATION_LENGTH_M = 120.0
_MAX_MATCHES, _MIN_MATCH_PROBABILITY = 32, 0.3


@dataclass(frozen=True)
class ProjectionErrors:
    """Pixels, as (2, buildings) for x and y."""

    means: Array
    variances: Array
    shift_m: Array  # (2,) the part that displacing the list would explain


class Registration:
    def __init__(self, view: View, offsets: Array) -> None:
        """`offsets` (buildings, 3) run from the camera to each building."""
        east, north, up = np.eye(3)
        right = view.pose.attitude.optical_to_world[:, 0]
        position_sd_m = np.hypot(view.position_sd_m, _LIST_OFFSET_SD_M)
        step = 0.01
        displaced = [offsets + axis for axis in (0 * up, east, north, up)]
        displaced += [offsets + step * offsets @ make_cross_matrix(axis) for axis in (up, right)]
        pixels = view.project_offsets(np.array(displaced))
        self.jacobians = (pixels[1:] - pixels[0]).T
        """(2, buildings, 5): pixels per metre east, north and up, and per step of yaw and pitch."""
        angle_sds = (
            np.radians(np.maximum([view.yaw_sd_deg, view.pitch_sd_deg], _MIN_ANGLE_SD_DEG)) / step
        )
        self._position_sd_m = position_sd_m
        self._factors = self.jacobians * [position_sd_m, position_sd_m, 0, *angle_sds]
        ranges_m = np.linalg.norm(offsets, axis=1)
        height_sds_m = np.hypot(view.height_sd_m, _HEIGHT_SD_PER_RANGE * ranges_m)
        if view.includes_roofs:
            beyond_m = np.maximum(ranges_m - _MEASURED_RANGE * view.clearance_m, 0)
            height_sds_m = np.hypot(height_sds_m, _EXTRAPOLATION_SLOPE_SD * beyond_m)
        self._relief = self.jacobians[..., 2] * height_sds_m
        self._points = offsets[:, :2] / _CORRELATION_LENGTH_M
        variances = (self._factors**2).sum(axis=2) + self._relief**2
        self.prior = ProjectionErrors(np.zeros_like(variances), variances, np.zeros(2))

    def compute_own_variances(self, scatter_m: float) -> Array:
        """(2, buildings): the error that each building has alone."""
        squares = self.jacobians**2
        return np.asarray(
            scatter_m**2 * (squares[..., 0] + squares[..., 1])
            + _BASE_HEIGHT_SD_M**2 * squares[..., 2]
        )

    def estimate_errors(
        self, comparison: Comparison, marginals: Array, own_variances: Array
    ) -> ProjectionErrors:
        """Predict each building's error from the matches of the other buildings."""
        totals = marginals.sum(axis=1)
        rows = np.argsort(-totals, kind="stable")[:_MAX_MATCHES]
        rows = rows[totals[rows] > _MIN_MATCH_PROBABILITY]
        if not len(rows):
            return self.prior
        weights, residuals = marginals[rows] / totals[rows, None], comparison.residuals[:, rows]
        measured = (weights * residuals).sum(axis=2)
        spreads = comparison.variances[:, rows] + (residuals - measured[..., None]) ** 2
        noise = (weights * spreads).sum(axis=2) + own_variances[:, rows]
        noise += (1 - totals[rows]) * self.prior.variances[:, rows]
        noise /= totals[rows] ** 2

        correlations = np.exp(-0.5 * cdist(self._points, self._points[rows], "sqeuclidean"))
        cross = self._factors @ self._factors[:, rows].transpose(0, 2, 1)
        cross += self._relief[..., None] * self._relief[:, None, rows] * correlations
        precision = np.linalg.inv(cross[:, rows] + noise[..., None] * np.eye(len(rows)))
        coefficients = (precision @ measured[..., None])[..., 0]
        means = (cross @ coefficients[..., None])[..., 0]
        variances = self.prior.variances - ((cross @ precision) * cross).sum(axis=2)
        # Leave each match out of its own prediction (Rasmussen and Williams, equation 5.12).
        diagonal = np.diagonal(precision, axis1=1, axis2=2)
        means[:, rows] = measured - coefficients / diagonal
        variances[:, rows] = 1 / diagonal - noise
        shift_m = np.einsum("ab,abc->c", coefficients, self._factors[:, rows, :2])
        return ProjectionErrors(means, np.maximum(variances, 0), shift_m * self._position_sd_m)
