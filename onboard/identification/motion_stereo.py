"""Heading and scene heights from the parallax between two frames whose positions are known."""

from dataclasses import dataclass

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.pose import Pose, make_yaw_rotation, wrap_deg
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.view import View, make_cross_matrix
from pilotage.onboard.localization.rectification import rectify

_SIZE_PX = 160
_TEMPLATE_PX = 24  # at half resolution
_MIN_DEPRESSION_DEG = 15.0
_MAX_CORNERS, _MIN_CORNERS = 120, 20
_TRACKING_SD_PX = 0.35
_ROTATION_SD_DEG, _ROTATION_SD_PER_TURN = 0.4, 0.05
_BASELINE_SD_M = 0.3
_PITCH_SD_DEG = 4.0
_ITERATION_COUNT = 5
_DAMPING = 1e-6 * np.eye(6)
_CROSS_BASIS = np.array([make_cross_matrix(axis) for axis in np.eye(3)])


@dataclass(frozen=True)
class Keyframe:
    """A frame rectified onto a level plane, in the compass frame, relative to the camera."""

    pose: Pose
    intensity: Image
    mask: Array
    grid: Grid
    clearance_m: float

    def compute_rays(self, cells: Array) -> Array:
        rays = np.insert(self.grid.to_world(cells), 2, -self.clearance_m, axis=1)
        return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))


@dataclass(frozen=True)
class StereoMeasurement:
    yaw_offset_deg: float  # true minus compass
    yaw_sd_deg: float
    # The logged climb angle minus the seen one, and its derivative by an offset of the pitch.
    climb_error_deg: float
    climb_sensitivity: float
    offsets: Array  # (n, 3) from the later camera to scene points, in the compass frame


def make_keyframe(pyramid: ImagePyramid, view: View) -> Keyframe | None:
    """Rectify with the logged attitude; None if the view holds too little ground."""
    pose = view.pose
    rays = view.camera.grid_rays @ pose.attitude.optical_to_world.T
    slope = np.tan(np.radians(_MIN_DEPRESSION_DEG))
    rays = rays[-rays[:, 2] > slope * np.hypot(rays[:, 0], rays[:, 1])]
    if len(rays) < 16:
        return None
    clearance_m = view.clearance_m
    points = rays[:, :2] / -rays[:, 2:] * clearance_m
    centre = points.mean(axis=0)
    span_m = 2.6 * float(np.linalg.norm(points - centre, axis=1).mean())
    grid = Grid.from_centre(centre, _SIZE_PX, span_m / _SIZE_PX)
    ortho = rectify(
        ImagePyramid(pyramid.get_level(2 * _SIZE_PX), view.camera),
        Pose(np.array([0, 0, clearance_m]), pose.attitude),
        TerrainModel.from_prior(),
        grid,
        _SIZE_PX,
    )
    mask = cv2.erode(ortho.mask, np.ones((11, 11), np.uint8))
    return Keyframe(pose, cv2.cvtColor(ortho.image, cv2.COLOR_BGR2GRAY), mask, grid, clearance_m)


def measure_stereo(earlier: Keyframe, later: Keyframe) -> StereoMeasurement | None:
    """None if too few corners are tracked or their motion contradicts the logged baseline."""
    cells = _track_corners(earlier, later)
    if cells is None:
        return None
    first, second = earlier.compute_rays(cells[0]), later.compute_rays(cells[1])
    baseline = later.pose.position - earlier.pose.position
    turn_deg = wrap_deg(later.pose.attitude.heading_deg - earlier.pose.attitude.heading_deg)
    ray_sd = _TRACKING_SD_PX * later.grid.step_m / later.clearance_m * np.mean(second[:, 2] ** 2)
    rotation_sd = np.radians(_ROTATION_SD_DEG + _ROTATION_SD_PER_TURN * abs(turn_deg))
    translation, second, is_inlier = solve_motion(first, second, baseline, ray_sd, rotation_sd)

    # The law of sines gives the range from the later camera.
    normals = np.cross(first, second)
    parallax2 = np.maximum((normals**2).sum(axis=1), 1e-12)
    ranges_m = (first @ make_cross_matrix(translation) * normals).sum(axis=1) / parallax2
    is_inlier &= (ranges_m > 0) & (parallax2 > (6 * ray_sd) ** 2)
    if is_inlier.sum() < max(_MIN_CORNERS, 0.5 * len(first)):
        return None
    horizontal_m = max(float(np.hypot(*baseline[:2])), 1e-3)
    lateral_sd_m = np.hypot(_BASELINE_SD_M, np.radians(_PITCH_SD_DEG) * baseline[2])
    ahead_m = (translation[:2] @ make_yaw_rotation(later.pose.attitude.heading_deg))[1]
    return StereoMeasurement(
        wrap_deg(float(np.degrees(np.arctan2(*baseline[:2]) - np.arctan2(*translation[:2])))),
        float(np.degrees(np.hypot(lateral_sd_m / horizontal_m, rotation_sd * 3))),
        float(np.degrees((baseline[2] - translation[2]) / np.linalg.norm(baseline))),
        float(ahead_m / np.linalg.norm(baseline)),
        (second * ranges_m[:, None])[is_inlier],
    )


def solve_motion(
    first: Array, second: Array, baseline: Array, ray_sd: float, rotation_sd: float
) -> tuple[Array, Array, Array]:
    """Fit a translation and a small rotation to the epipolar constraint of (n, 3) unit rays.

    `baseline` gives the translation's length and rise but not its azimuth. Returns the
    translation in the frame of `first`, the rays `second` rotated into it, and the inlier mask.
    """
    length_m = float(np.linalg.norm(baseline))
    rise_sd_m = np.hypot(_BASELINE_SD_M, np.radians(_PITCH_SD_DEG) * np.hypot(*baseline[:2]))
    # Rays to level ground give the initial direction.
    before, after = (rays[:, :2] / -rays[:, 2:] for rays in (first, second))
    growth = np.std(before, axis=0).sum() / np.std(after, axis=0).sum()
    flow = np.median(before - growth * after, axis=0)
    direction = flow / max(float(np.linalg.norm(flow)), 1e-9)
    translation = np.append(direction * np.hypot(*baseline[:2]), baseline[2])
    rotation = np.zeros(3)
    priors = np.zeros((5, 6))
    priors[:3, 3:], priors[3, 2] = np.eye(3) / rotation_sd, 1 / rise_sd_m
    # The derivatives of the triple product neglect the small rotation.
    by_translation, by_rotation = (
        np.cross(first, second),
        np.einsum("nc,acb->nab", second, _CROSS_BASIS),
    )
    for iteration in range(_ITERATION_COUNT):
        rotated = second + second @ make_cross_matrix(rotation)
        planes = first @ make_cross_matrix(translation)
        norms2 = np.maximum(np.einsum("ij,ij->i", planes, planes), (0.1 * length_m) ** 2)
        products, scales = np.einsum("ij,ij->i", planes, rotated), 1 / (np.sqrt(norms2) * ray_sd)
        residuals = products * scales
        lateral = translation - first * (first @ translation)[:, None]
        jacobian = scales[:, None] * np.hstack(
            [
                by_translation - lateral * (products / norms2)[:, None],
                np.einsum("nab,nb->na", by_rotation, planes),
            ]
        )
        cauchy_scale = max(2.0 ** (3 - iteration), 1.5)
        weighted = jacobian.T / (1 + (residuals / cauchy_scale) ** 2)
        priors[4, :3] = 1e3 * translation / length_m**2
        errors = [*rotation / rotation_sd, (translation[2] - baseline[2]) / rise_sd_m, 0]
        hessian = weighted @ jacobian + priors.T @ priors + _DAMPING
        step = np.linalg.solve(hessian, weighted @ residuals + priors.T @ errors)
        translation, rotation = translation - step[:3], rotation - step[3:]
        translation *= length_m / np.linalg.norm(translation)
    return translation, second + second @ make_cross_matrix(rotation), np.abs(residuals) < 4


def rotate_offsets(offsets: Array, yaw_deg: float) -> Array:
    return np.column_stack([offsets[:, :2] @ make_yaw_rotation(yaw_deg).T, offsets[:, 2]])


def _track_corners(earlier: Keyframe, later: Keyframe) -> tuple[Array, Array] | None:
    """Return (n, 2) cells of the same corners in both keyframes."""
    corners = cv2.goodFeaturesToTrack(later.intensity, _MAX_CORNERS, 0.02, 7, mask=later.mask)
    if corners is None or len(corners) < _MIN_CORNERS:
        return None
    ends = corners.reshape(-1, 2)
    # Template matching finds the common shift, whose direction an unknown compass leaves open.
    first, second = cv2.pyrDown(earlier.intensity), cv2.pyrDown(later.intensity)
    start = (len(second) - _TEMPLATE_PX) // 2
    template = second[start : start + _TEMPLATE_PX, start : start + _TEMPLATE_PX]
    peak = cv2.minMaxLoc(cv2.matchTemplate(first, template, cv2.TM_CCOEFF_NORMED))[3]
    guesses = ends + 2 * (np.array(peak, np.float32) - start)
    starts, is_found, errors = cv2.calcOpticalFlowPyrLK(
        later.intensity,
        earlier.intensity,
        ends,
        guesses,
        winSize=(11, 11),
        maxLevel=1,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    columns, rows = np.clip(np.rint(starts), 0, _SIZE_PX - 1).astype(int).T
    contrast = float(later.intensity[later.mask > 0].std())
    kept = (is_found.ravel() > 0) & (earlier.mask[rows, columns] > 0)
    kept &= errors.ravel() < 0.5 * contrast
    return (starts[kept], ends[kept]) if kept.sum() >= _MIN_CORNERS else None
