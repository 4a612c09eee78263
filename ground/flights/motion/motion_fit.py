"""The time offset, mount and focal length under which tracked points agree with a trajectory.

This is a bundle adjustment over independent pairs of frames. Each pair has its own translation,
attitude error and ground slope, with priors from the log, and the Schur complement eliminates
them. A point's depth has the prior of a plane at the take-off point's height, so its residual is
strict across the epipolar line and tolerant along it.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.ground.flights.motion.frame_pairs import FramePairs
from pilotage.ground.flights.motion.schur import eliminate_local_parameters
from pilotage.ground.flights.track import RotationTrack, Track, smooth_positions
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame

# The global parameters. The compass has a bias, and the two harmonics of heading that iron causes.
_MOUNT, _OFFSET, _GPS_DELAY, _COMPASS = slice(0, 3), 3, 4, slice(5, 8)
_LOG_FOCAL, _GLOBAL_COUNT = 8, 9
# Each pair's parameters.
_TRANSLATION, _ATTITUDE_ERROR, _SLOPE, _LOCAL_COUNT = slice(0, 3), slice(3, 6), slice(6, 8), 8

_FIXED_SD = 1e-6
_POINT_SD = 0.001  # of the frame's width
_DEPTH_SD = 0.2  # as a fraction, of one point and of a whole pair
_SLOPE_SD = 0.5  # of the ground; wide, since many pairs share one hillside
_ATTITUDE_SD_RAD = 0.002
_TRANSLATION_SD_M = 0.2
_UNKNOWN_SPEED_SD_M_S = 20.0
_GPS_SMOOTHING_SD_S = 0.3
_MIN_HEIGHT_M = 8.0
_MIN_DEPRESSION_SINE = 0.05
_CAUCHY_SCALE = 2.5
_INFLATION_SCHEDULE = (30, 15, 8, 4, 2, 1, 1, 1, 1, 1, 1)  # of the noise, for each iteration
_MIN_NOISE_SCALE, _MAX_NOISE_SCALE = 0.1, 3.0
_MIN_TRANSLATION_NOISE_SCALE = 0.5  # GPS and barometer drift, which short intervals do not show
_GLOBAL_STEPS = np.array([1e-4, 1e-4, 1e-4, 0.01, 0.01, 1e-4, 1e-4, 1e-4, 1e-4])
_LOCAL_STEPS = np.array([1e-3, 1e-3, 1e-3, 1e-5, 1e-5, 1e-5, 1e-4, 1e-4])
_FOLD_COUNT = 8


@dataclass(frozen=True)
class Trajectory:
    attitudes: RotationTrack  # of the camera's carrier, optical axes to east, north, up
    heights: Track
    positions: Track  # east, north

    @classmethod
    def from_gps(cls, attitudes: RotationTrack, heights: Track, gps: Track) -> "Trajectory":
        is_valid = np.isfinite(gps.values[:, 0])
        positions = np.full_like(gps.values, np.nan)
        if is_valid.any():
            smoothed = smooth_positions(gps.times_s, gps.values, _GPS_SMOOTHING_SD_S)[is_valid]
            frame = LocalFrame(LatLon(*smoothed[len(smoothed) // 2].tolist()))
            positions[is_valid] = frame.to_local(smoothed)
        return cls(attitudes, heights, Track(gps.times_s, positions, hold_s=0))

    def get_displacements(self, times_s: Array, gps_delay_s: float = 0.0) -> Array:
        """East, north and up (n, 3) over intervals (n, 2); east and north are NaN without GPS."""
        start, end = (
            np.column_stack(
                [self.positions.interpolate(t + gps_delay_s), self.heights.interpolate(t)[:, 0]]
            )
            for t in times_s.T
        )
        return np.asarray(end - start)

    def find_covered(self, times_s: Array, margin_s: float) -> Array:
        """Which intervals (n, 2) are airborne, and logged for `margin_s` either side."""
        instants = (times_s[:, :, None] + [-margin_s, 0, margin_s]).ravel()
        is_covered = self.heights.interpolate(instants)[:, 0] > _MIN_HEIGHT_M
        is_covered &= np.isfinite(self.attitudes.interpolate(instants)[:, 0])
        return np.asarray(is_covered.reshape(-1, 6).all(axis=1))


@dataclass(frozen=True)
class FreeParameters:
    offset: bool = True
    focal_length: bool = True
    compass_bias: bool = True  # on a level carrier it is indistinguishable from the mount's yaw


@dataclass(frozen=True)
class MotionFit:
    offset_s: float  # added to a frame's time, it gives the trajectory's
    mount: Array  # the camera's optical axes to the carrier's
    camera: Camera
    offset_sd_s: float = 0.0
    mount_sd_deg: float = 0.0
    agreement: float = 0.0  # the number of pairs whose motion the trajectory explains


def _normalise(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12))


@dataclass(frozen=True)
class _Geometry:
    """What the global parameters determine."""

    camera: Camera
    first_rays: Array  # in world axes
    heights_m: Array
    second_to_world: Array
    displacements: Array  # as logged

    def predict_pixels(self, local: Array, parallax_scale: float = 1.0) -> Array:
        """Where each point appears in the second frame."""
        rises = (self.first_rays[..., :2] @ local[:, _SLOPE, None])[..., 0]
        depressions = np.maximum(rises - self.first_rays[..., 2], _MIN_DEPRESSION_SINE)
        parallax = (depressions / self.heights_m)[..., None] * local[:, None, _TRANSLATION]
        attitude_errors = Rotation.from_rotvec(local[:, _ATTITUDE_ERROR]).as_matrix()
        directions = self.first_rays - parallax_scale * parallax
        return self.camera.project(directions @ (attitude_errors @ self.second_to_world))


class _Problem:
    def __init__(self, pairs: FramePairs, trajectory: Trajectory, initial: MotionFit) -> None:
        self._pairs, self._trajectory, self._initial = pairs, trajectory, initial
        camera = initial.camera
        self._second_pixels = pairs.points[:, 1] * [camera.width, camera.height] - 0.5
        self._point_sd_px = _POINT_SD * camera.width
        self._get_rays = lru_cache(2)(pairs.compute_rays)

    def get_camera(self, log_focal: float) -> Camera:
        camera, scale = self._initial.camera, float(np.exp(log_focal))
        return replace(camera, fx=camera.fx * scale, fy=camera.fy * scale)

    def get_mount(self, parameters: Array) -> Array:
        correction = Rotation.from_rotvec(parameters[_MOUNT]).as_matrix()
        return np.asarray(self._initial.mount @ correction)

    def compute_geometry(self, parameters: Array) -> _Geometry:
        trajectory, camera = self._trajectory, self.get_camera(parameters[_LOG_FOCAL])
        times_s = self._pairs.times_s + self._initial.offset_s + parameters[_OFFSET]
        carriers = np.nan_to_num(trajectory.attitudes.interpolate_matrices(times_s.ravel()))
        east, north = carriers[:, 0, 0], carriers[:, 1, 0]
        compass_errors = parameters[_COMPASS] @ np.array([np.ones_like(east), east, north])
        corrections = Rotation.from_rotvec(np.outer(compass_errors, [0, 0, 1])).as_matrix()
        to_world = (corrections @ carriers @ self.get_mount(parameters)).reshape(-1, 2, 3, 3)
        rays = self._get_rays(camera)[:, 0] @ to_world[:, 0].swapaxes(1, 2)
        heights_m = np.fmax(trajectory.heights.interpolate(times_s[:, 0])[:, :1], 1)
        return _Geometry(
            camera,
            rays,
            heights_m,
            to_world[:, 1],
            trajectory.get_displacements(times_s, parameters[_GPS_DELAY]),
        )

    def _compute_point_whitening(self, geometry: _Geometry, local: Array) -> Array:
        """(pairs, 2, points, 2): across each point's epipolar line, and along it."""
        nearer, farther = (geometry.predict_pixels(local, 1 + s) for s in (_DEPTH_SD, -_DEPTH_SD))
        spread_px = (nearer - farther) / 2 + 1e-6
        along = _normalise(spread_px)
        along_sd_px = np.hypot(self._point_sd_px, np.linalg.norm(spread_px, axis=2, keepdims=True))
        rows = [along[..., ::-1] * [1, -1] / self._point_sd_px, along / along_sd_px]
        return np.asarray(np.stack(rows, axis=1) * self._pairs.is_tracked[:, None, :, None])

    def _compute_translation_whitening(self, displacements: Array) -> Array:
        """The length of a translation is as uncertain as the depth of the ground."""
        known = np.nan_to_num(displacements)
        distances_m, directions = np.linalg.norm(known, axis=1)[:, None, None], _normalise(known)
        parallel = directions[:, :, None] * directions[:, None, :]
        whitening = (np.eye(3) - parallel) / _TRANSLATION_SD_M
        whitening += parallel / np.hypot(_TRANSLATION_SD_M, _DEPTH_SD * distances_m)
        unknown_sd_m = _UNKNOWN_SPEED_SD_M_S * np.diff(self._pairs.times_s).mean()
        lacks_gps = np.isnan(displacements).any(axis=1)
        whitening[lacks_gps] = np.diag([1 / unknown_sd_m] * 2 + [1 / _TRANSLATION_SD_M])
        return np.asarray(whitening)

    def linearise(self, parameters: Array, local: Array) -> tuple[Array, Array]:
        """Whitened residuals (pairs, rows), and their Jacobians by global and local parameters.

        Points are compared in pixels, since in angles another focal length would shrink the noise.
        """
        current = self.compute_geometry(parameters)
        point_whitening = self._compute_point_whitening(current, local)
        translation_whitening = self._compute_translation_whitening(current.displacements)

        def compute_residuals(geometry: _Geometry, local: Array) -> Array:
            errors_px = self._second_pixels - geometry.predict_pixels(local)
            # A pair whose GPS comes or goes within a difference step keeps its prior.
            is_same = np.isnan(geometry.displacements) == np.isnan(current.displacements)
            logged = np.nan_to_num(np.where(is_same, geometry.displacements, current.displacements))
            rows = [
                np.einsum("pij,pj->pi", translation_whitening, local[:, _TRANSLATION] - logged),
                local[:, _ATTITUDE_ERROR] / _ATTITUDE_SD_RAD,
                local[:, _SLOPE] / _SLOPE_SD,
                np.einsum("pkni,pni->pkn", point_whitening, errors_px).reshape(len(local), -1),
            ]
            return np.hstack(rows)

        residuals = compute_residuals(current, local)
        geometries = (self.compute_geometry(parameters + step) for step in np.diag(_GLOBAL_STEPS))
        perturbed = [
            *(compute_residuals(geometry, local) for geometry in geometries),
            *(compute_residuals(current, local + step) for step in np.diag(_LOCAL_STEPS)),
        ]
        differences = np.stack(perturbed, axis=2) - residuals[..., None]
        return residuals, differences / np.append(_GLOBAL_STEPS, _LOCAL_STEPS)


def _estimate_noise_factors(residuals: Array, local_jacobians: Array, weights: Array) -> Array:
    """For each row, the residuals' RMS over their redundancy, as in variance component estimation.

    The rows of the points are pooled: those across the epipolar lines, and those along them.
    """
    weighted = local_jacobians * weights[..., None]
    covariances = np.linalg.inv(weighted.swapaxes(1, 2) @ local_jacobians)
    leverages = ((weighted @ covariances) * local_jacobians).sum(axis=2)
    is_used = residuals != 0
    sums = np.array([weights * residuals**2, weights * (1 - leverages) * is_used]).sum(axis=1)
    points = sums[:, _LOCAL_COUNT:].reshape(2, 2, -1)
    sums[:, _LOCAL_COUNT:] = np.repeat(points.sum(axis=2), points.shape[2], axis=1)
    return np.asarray(np.sqrt((sums[0] + 1) / (sums[1] + 1)))


def fit_motion(
    pairs: FramePairs, trajectory: Trajectory, initial: MotionFit, free: FreeParameters
) -> MotionFit:
    """Refine `initial`. Every pair must pass `Trajectory.find_covered` at its offset."""
    prior_sd = np.array([0.5, 0.5, 0.5, 1.0, 0.1, 0.1, 0.05, 0.05, 0.2])
    is_free = free.offset, free.compass_bias, free.focal_length
    prior_sd[np.array([_OFFSET, _COMPASS.start, _LOG_FOCAL])[np.logical_not(is_free)]] = _FIXED_SD
    problem, parameters = _Problem(pairs, trajectory, initial), np.zeros(_GLOBAL_COUNT)
    local = np.zeros((len(pairs), _LOCAL_COUNT))
    local[:, _TRANSLATION] = np.nan_to_num(problem.compute_geometry(parameters).displacements)

    def solve_step(system: Array) -> Array:
        hessian = system[:, :-1] + np.diag(prior_sd**-2.0)
        return -np.linalg.solve(hessian, system[:, -1] + parameters / prior_sd**2)

    noise_scales = np.ones(_LOCAL_COUNT + 2 * pairs.is_tracked.shape[1])
    for inflation in _INFLATION_SCHEDULE:
        nominal_residuals, jacobians = problem.linearise(parameters, local)
        residuals = nominal_residuals / (inflation * noise_scales)
        jacobians /= inflation * noise_scales[:, None]
        weights = 1 / (1 + (residuals / _CAUCHY_SCALE) ** 2)
        systems, local_steps = eliminate_local_parameters(
            residuals, jacobians, weights, _GLOBAL_COUNT
        )
        step = solve_step(systems.sum(axis=0))
        # Errors of attitude and of depth last for seconds, so the jackknife omits whole stretches.
        fold_steps = [
            solve_step(systems.sum(axis=0) - fold.sum(axis=0))
            for fold in np.array_split(systems, _FOLD_COUNT)
        ]
        step /= max(np.abs(step / prior_sd).max(), 1)
        parameters = parameters + step
        local_step = local_steps @ np.append(step, 1)
        local += local_step
        if inflation == 1:
            residuals += jacobians[..., :_GLOBAL_COUNT] @ step
            residuals += np.einsum("prk,pk->pr", jacobians[..., _GLOBAL_COUNT:], local_step)
            factors = _estimate_noise_factors(residuals, jacobians[..., _GLOBAL_COUNT:], weights)
            factors[_SLOPE] = 1
            noise_scales = np.clip(noise_scales * factors, _MIN_NOISE_SCALE, _MAX_NOISE_SCALE)
            noise_scales[_TRANSLATION] = noise_scales[_TRANSLATION].clip(
                _MIN_TRANSLATION_NOISE_SCALE
            )
    hessian = systems.sum(axis=0)[:, :-1] + np.diag(prior_sd**-2.0)
    formal_sd = np.sqrt(np.diag(np.linalg.inv(hessian)))
    sd = np.maximum(np.std(fold_steps, axis=0) * np.sqrt(_FOLD_COUNT - 1), formal_sd)
    chi_squared = (nominal_residuals[:, : _SLOPE.start] ** 2).sum(axis=1)
    return MotionFit(
        initial.offset_s + float(parameters[_OFFSET]) * free.offset,
        problem.get_mount(parameters),
        problem.get_camera(parameters[_LOG_FOCAL] * free.focal_length),
        float(sd[_OFFSET]),
        float(np.degrees(sd[_MOUNT].max())),
        float((1 / (1 + chi_squared / (4 * _SLOPE.start))).sum()),
    )
