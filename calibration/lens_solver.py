"""Intrinsics and board poses by least squares, for each lens model.

OpenCV's fisheye solver needs every corner in front of the image plane and reports no
uncertainty, so one solver on `Camera.project` serves all models and makes their errors comparable.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.calibration.board import BoardView
from pilotage.ground.flights.motion.schur import eliminate_local_parameters
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera

ModelName = Literal["pinhole", "fisheye", "rational"]

_INITIAL_HFOVS_DEG = (10, 20, 35, 50, 70, 90, 110, 130, 150, 170)
# Weak priors on the coefficients, per pixel of error; they matter only where no corner was seen.
_COEFFICIENT_SD = {"pinhole": 30.0, "fisheye": 0.3, "rational": 10.0}
_MAX_ITERATIONS, _MIN_RELATIVE_GAIN = 40, 1e-4
_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True)
class LensSolution:
    camera: Camera
    poses: Array  # (views, 6): the board's rotation vector and translation in optical axes
    view_errors_px: Array  # RMS
    error_px: float
    focal_sd: float  # as a fraction


def _estimate_pose(camera: Camera, view: BoardView) -> Array:
    """By PnP in a virtual pinhole that faces the board, wherever in the frame that is."""
    rays = camera.unproject(view.pixels)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    facing = Rotation.align_vectors([rays.mean(axis=0)], [[0, 0, 1]])[0]
    rays = facing.inv().apply(rays)
    points = rays[:, :2] / np.maximum(rays[:, 2:], 0.05)
    _, rotation, translation = cv2.solvePnP(
        view.board_points.astype(float), points, np.eye(3), np.zeros(5), flags=cv2.SOLVEPNP_IPPE
    )
    combined = facing * Rotation.from_rotvec(np.nan_to_num(rotation.ravel()))
    return np.append(combined.as_rotvec(), facing.apply(translation.ravel()))


def _convert_model(camera: Camera, name: ModelName, pixels: Array) -> Camera:
    """A pinhole or rational camera near the fisheye `camera` at `pixels`, by a linear fit."""
    rays = camera.unproject(pixels)
    radii = np.minimum(np.hypot(rays[:, 0], rays[:, 1]), 20)
    distorted = np.hypot(*((pixels - [camera.cx, camera.cy]) / [camera.fx, camera.fy]).T)
    powers = radii[:, None] ** [2, 4, 6]
    columns = [radii[:, None] * powers, -distorted[:, None] * powers][: 1 + (name == "rational")]
    weights = 1 / (1 + radii**2) ** len(columns)
    design = np.hstack(columns) * weights[:, None]
    normal = design.T @ design + 1e-6 * np.eye(design.shape[1])
    k1, k2, *remainder = np.linalg.solve(
        normal, design.T @ ((distorted - radii) * weights)
    ).tolist()
    return replace(camera, model="pinhole", distortion=(k1, k2, 0.0, 0.0, *remainder))


class LensSolver:
    def __init__(self, views: Sequence[BoardView], size: tuple[int, int]) -> None:
        self._views, self._size = views, size
        counts = np.array([len(view.pixels) for view in views])
        self._is_corner = np.arange(counts.max()) < counts[:, None]
        indices = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        self._board_points = np.array(
            [v.board_points[i] for v, i in zip(views, indices, strict=True)]
        )
        self._pixels = np.array([v.pixels[i] for v, i in zip(views, indices, strict=True)], float)

    def _compute_residuals(self, camera: Camera, poses: Array) -> Array:
        rotations = Rotation.from_rotvec(poses[:, :3]).as_matrix()
        optical = self._board_points @ rotations.swapaxes(1, 2) + poses[:, None, 3:]
        errors = (camera.project(optical) - self._pixels) * self._is_corner[..., None]
        return np.asarray(errors.reshape(len(poses), -1))

    def solve_fisheye(self) -> LensSolution:
        """It converges from any field of view, so it is also the start for the other models."""
        cameras = [Camera.from_hfov(*self._size, deg, "fisheye") for deg in _INITIAL_HFOVS_DEG]
        starts = [(c, np.array([_estimate_pose(c, v) for v in self._views])) for c in cameras]
        errors = [np.abs(self._compute_residuals(*start)).mean() for start in starts]
        return self._refine("fisheye", *starts[int(np.nanargmin(errors))])

    def solve_model(self, name: ModelName, fisheye: LensSolution) -> LensSolution:
        if name == "fisheye":
            return fisheye
        camera = _convert_model(fisheye.camera, name, self._pixels[self._is_corner])
        return self._refine(name, camera, fisheye.poses)

    def _refine(self, name: ModelName, initial: Camera, poses: Array) -> LensSolution:
        """Levenberg-Marquardt over fx, fy, cx, cy, the coefficients and the poses."""
        values = np.array([initial.fx, initial.fy, initial.cx, initial.cy, *initial.distortion])
        prior = np.where(np.arange(len(values)) < 4, 1e-12, _COEFFICIENT_SD[name] ** -2.0)

        def make_camera(values: Array) -> Camera:
            fx, fy, cx, cy, *distortion = values.tolist()
            return Camera(*self._size, fx, fy, cx, cy, tuple(distortion), initial.model)

        def evaluate(values: Array, poses: Array) -> tuple[Array, float]:
            residuals = self._compute_residuals(make_camera(values), poses)
            return residuals, float((residuals**2).sum() + prior @ values**2)

        (residuals, cost), damping = evaluate(values, poses), 1e-6
        for _ in range(_MAX_ITERATIONS):
            perturbed = [
                *(evaluate(values + s, poses)[0] for s in _DIFFERENCE_STEP * np.eye(len(values))),
                *(evaluate(values, poses + s)[0] for s in _DIFFERENCE_STEP * np.eye(6)),
            ]
            jacobians = (np.stack(perturbed, axis=2) - residuals[..., None]) / _DIFFERENCE_STEP
            systems, pose_steps = eliminate_local_parameters(
                residuals, jacobians, np.ones_like(residuals), len(values)
            )
            hessian = systems.sum(axis=0)[:, :-1] + np.diag(prior)
            gradient = systems.sum(axis=0)[:, -1] + prior * values
            previous_cost = cost
            while damping < 1e6 and cost == previous_cost:
                step = -np.linalg.solve(hessian + damping * np.diag(np.diag(hessian)), gradient)
                trial = values + step, poses + pose_steps @ np.append(step, 1) / (1 + damping)
                trial_residuals, trial_cost = evaluate(*trial)
                if trial_cost < cost and min(trial[0][:2]) > 0:
                    (values, poses), residuals, cost = trial, trial_residuals, trial_cost
                damping *= 10 if cost == previous_cost else 0.1
            if cost > previous_cost * (1 - _MIN_RELATIVE_GAIN):
                break
        squared_errors, counts = (residuals**2).sum(axis=1), self._is_corner.sum(axis=1)
        error_px = float(np.sqrt(squared_errors.sum() / counts.sum()))
        focal_sd = np.sqrt(abs(np.linalg.inv(hessian)[0, 0]) / 2) * error_px / values[0]
        return LensSolution(
            make_camera(values), poses, np.sqrt(squared_errors / counts), error_px, float(focal_sd)
        )
