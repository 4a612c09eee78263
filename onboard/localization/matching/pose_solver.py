"""A robust fit of the view parameters and the terrain's relief to correspondences.

A correspondence fixes a ray's bearing whatever the height of the object, but its range only as
well as that height is known. Residuals across and along the line of sight are therefore weighted
separately, and buildings and hills cost little accuracy.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.view_parameters import (
    LEVEL,
    LOG_FOCAL,
    MOUNT,
    PARAMETER_COUNT,
    POSITION,
    YAW_OFFSET,
)

_MATCH_SD_CELLS = 0.3
_MATCH_SD_M = 0.5
_CLUTTER_SD_M = 3.0  # heights of roofs and crowns about the smooth terrain
# Neighbouring patches share a receptive field, so several count as one sample.
_PATCHES_PER_SAMPLE = 4.0
_LOSS_SCALES = (6.0, 4.0, 2.5, 2.0, 1.7, 1.7)  # in standard deviations, one per iteration
_WEAK_LOG_FOCAL_SD = 0.15
_MAX_STEP = np.array([np.inf, np.inf, 0.3, 0.15, 0.15, 0.15, 0.2, np.inf])
_VIEW, _RELIEF = slice(0, PARAMETER_COUNT), slice(PARAMETER_COUNT, None)


@dataclass(frozen=True)
class PoseProblem:
    camera: Camera  # with the focal length of the prior's mean
    logged_attitude: Attitude
    height_m: float  # above take-off
    rays: Array  # (n, 3) optical directions under `camera`
    view_points: Array  # (n, 2) where the prior puts each ray on the map
    map_points: Array  # (n, 2)
    confidence: Array  # (n,)
    cell_m: float


@dataclass(frozen=True)
class PoseEstimate:
    parameters: Array
    information: Array  # see `MapMatch`
    gradient: Array
    terrain: TerrainModel
    squared_residuals: Array  # (n,) in variances
    tolerance_areas: Array  # (n,) the integral of exp(-squared_residual / 2), in cells


def _compute_focal_gain(camera: Camera, rays: Array) -> Array:
    """How fast each ray's tangent shrinks with the log focal length; 1 for a pinhole."""
    step = 0.01
    radius, shrunk = (
        np.hypot(*(camera.project(rays * [scale, scale, 1]) - [camera.cx, camera.cy]).T) + 1e-6
        for scale in (1, np.exp(-step))
    )
    return np.asarray(step / np.clip(np.log(radius / shrunk), step / 6, step * 2))


def _make_skew(vector: Array) -> Array:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _discount_weak_focal_length(information: Array, gradient: Array) -> tuple[Array, Array]:
    """Near the vertical, what a frame says about the focal length is mostly the terrain's shape.

    That error has one sign and would accumulate, so the direction is projected out.
    """
    # The tilt counts as known here, and the other parameters follow the focal length.
    free = [0, 1, YAW_OFFSET, LEVEL]
    direction = np.eye(PARAMETER_COUNT)[LOG_FOCAL]
    block = information[np.ix_(free, free)] + 1e-9 * np.eye(len(free))
    direction[free] = -np.linalg.solve(block, information[free, LOG_FOCAL])
    share = 1 / (1 + (direction @ information @ direction * _WEAK_LOG_FOCAL_SD**2) ** 2)
    projection = np.eye(PARAMETER_COUNT)
    projection[:, LOG_FOCAL] -= share * direction
    return projection.T @ information @ projection, projection.T @ gradient


def estimate_pose(problem: PoseProblem, prior: Gaussian, terrain: TerrainModel) -> PoseEstimate:
    """Gauss-Newton from `prior.mean` and the relief of `terrain`, whose lattice covers the view."""
    points, confidence = problem.map_points, problem.confidence
    # As a function of the map points, the relief could cancel their noise, which biases the tilt.
    basis = terrain.compute_basis(problem.view_points).T.copy()
    mean_basis = basis.mean(axis=1)
    basis -= mean_basis[:, None]  # so that LEVEL is the scene's mean height
    base = terrain.compute_base_heights(points) - terrain.level_m
    match_sd_m = np.hypot(_MATCH_SD_CELLS * problem.cell_m, _MATCH_SD_M)
    focal_gain = _compute_focal_gain(problem.camera, problem.rays)
    root_confidence = np.sqrt(confidence / _PATCHES_PER_SAMPLE)

    state = np.concatenate([prior.mean, terrain.mean])
    prior_mean = np.concatenate([prior.mean, np.zeros(len(terrain.mean))])
    view_weight = np.linalg.inv(prior.covariance)
    prior_weight = np.zeros((len(state), len(state)))
    prior_weight[_VIEW, _VIEW], prior_weight[_RELIEF, _RELIEF] = view_weight, terrain.prior_inverse

    # The residuals along and across the line of sight, and their Jacobians, with the
    # correspondences on the last axis. The relief changes only the range.
    along = np.empty((len(state) + 1, len(points)))
    across = np.zeros((PARAMETER_COUNT + 1, len(points)))
    across_index = np.ix_(*[[*range(PARAMETER_COUNT), len(state)]] * 2)
    logged_rotation = problem.logged_attitude.optical_to_world
    for loss_scale in _LOSS_SCALES:
        rotation = cv2.Rodrigues(np.array([0, 0, -state[YAW_OFFSET]]))[0] @ logged_rotation
        rotation = rotation @ cv2.Rodrigues(state[MOUNT])[0]
        optical = problem.rays.T.copy()
        optical[:2] *= np.exp(focal_gain * (prior.mean[LOG_FOCAL] - state[LOG_FOCAL]))
        world, by_focal = rotation @ optical, rotation[:, :2] @ (-focal_gain * optical[:2])
        descent = np.maximum(-world[2], 0.05)
        slope = world[:2] / descent
        range_ratio = np.maximum(np.hypot(*slope), 1e-6)
        east, north = slope / range_ratio
        # The Jacobian leaves the relief out. With it, the fit would favour a wider lens, through
        # which less relief explains the same residuals.
        height = problem.height_m - base - state[LEVEL]
        error = state[POSITION, None] + slope * (height - state[_RELIEF] @ basis) - points.T
        by_focal = (by_focal[:2] + slope * by_focal[2]) * (height / descent)
        for index, (x, y) in (0, (1, 0)), (1, (0, 1)), (LOG_FOCAL, by_focal), (-1, error):
            along[index], across[index] = east * x + north * y, north * x - east * y
        from_world = (rotation @ (np.eye(3) - _make_skew(state[MOUNT]) / 2)).T
        along[MOUNT] = from_world[:, :2] @ [north, -east] * (height * (1 + range_ratio**2))
        across[MOUNT] = from_world @ [east, north, range_ratio] * -height
        along[YAW_OFFSET], across[YAW_OFFSET] = 0, height * range_ratio
        along[LEVEL] = -range_ratio

        along_sd_m = np.hypot(match_sd_m, _CLUTTER_SD_M * range_ratio)
        squared = (along[-1] / along_sd_m) ** 2 + (across[-1] / match_sd_m) ** 2
        root_weight = root_confidence / (1 + squared / loss_scale**2 / 2)
        along_weight = root_weight / along_sd_m
        along[_VIEW] *= along_weight
        along[-1] *= along_weight
        np.multiply(basis, along[LEVEL], out=along[PARAMETER_COUNT:-1])
        across *= root_weight / match_sd_m
        gram = along @ along.T
        gram[across_index] += across @ across.T
        information, gradient = gram[:-1, :-1] + prior_weight, gram[-1, :-1]
        step = np.linalg.solve(information, gradient + prior_weight @ (state - prior_mean))
        state = state - step / max(np.abs(step[_VIEW] / _MAX_STEP).max(), 1)

    covariance = np.linalg.inv(information)
    to_heights = np.zeros((len(terrain.mean), len(state)))
    to_heights[:, _RELIEF] = np.eye(len(terrain.mean)) - mean_basis
    relief = Gaussian(state, covariance).transform(to_heights)
    return PoseEstimate(
        state[_VIEW],
        *_discount_weak_focal_length(
            np.linalg.inv(covariance[_VIEW, _VIEW]) - view_weight,
            view_weight @ (prior.mean - state[_VIEW]),  # the total gradient is zero at the optimum
        ),
        replace(terrain, mean=relief.mean, covariance=relief.covariance, level_m=state[LEVEL]),
        squared,
        2 * np.pi * along_sd_m * match_sd_m / problem.cell_m**2,
    )
