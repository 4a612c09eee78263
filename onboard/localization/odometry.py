"""The camera's displacement between two frames, from corners tracked on level ground."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.pose import Pose, wrap_deg
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.rectification import Ortho, rectify
from pilotage.onboard.localization.view_parameters import (
    POSITION,
    YAW_OFFSET,
    MatchQuery,
    ViewGeometry,
)

_SIZE_PX = 160
_MIN_TRACK_COUNT, _SUFFICIENT_TRACK_COUNT = 12, 25
_MIN_HEIGHT_M = 1.5
_TRACKER_RANGE_PX = 12
_MIN_OVERLAP = 0.2
_MAX_SCALE_ERROR = 0.04  # more is a zoom, which looks like motion along the optical axis
_SCALE_SD, _SCENE_HEIGHT_SD_M = 0.05, 8.0


@dataclass(frozen=True)
class OdometryStep:
    shift: Array  # east, north, in the axes of the logged compass
    sd_m: float
    scale_sd: float  # of the slowly varying relative error
    scene_size_m: float  # a false step may end anywhere in the scene


def measure_step(
    previous: MatchQuery,
    current: MatchQuery,
    parameters: Array,
    scene_height_m: float,
    expected: Gaussian,
) -> OdometryStep | None:
    """None over water or blur, during a zoom, or when the frames no longer overlap.

    Both frames are rectified with the same `parameters`, so that a change of the estimated
    calibration is not taken for motion.
    """
    parameters = parameters.copy()
    parameters[POSITION] = parameters[YAW_OFFSET] = 0
    first, second = (query.compute_geometry(parameters) for query in (previous, current))
    if first is None or second is None:
        return None
    height_m = max(scene_height_m, _MIN_HEIGHT_M)
    previous_height_m = max(height_m + previous.height_m - current.height_m, _MIN_HEIGHT_M)
    step_m = 1.1 * second.footprint.size * height_m / _SIZE_PX
    before = _rectify_grey(previous.pyramid, first, previous_height_m, step_m, current.fixed_mask)
    after = _rectify_grey(current.pyramid, second, height_m, step_m, current.fixed_mask)

    is_uncertain = expected.standard_deviations.max() > _TRACKER_RANGE_PX * step_m
    guess = _correlate_images(before, after) if is_uncertain else expected.mean
    tracks = _track_corners(before, after, guess)
    if tracks is None:
        return None
    origins, shifts = tracks
    shift = np.median(shifts, axis=0)
    # Over a near roof the motion exceeds the tracker's range, yet a few corners converge.
    if len(shifts) < _SUFFICIENT_TRACK_COUNT and not is_uncertain:
        disagreement_m = np.linalg.norm(_correlate_images(before, after) - shift)
        if disagreement_m > _TRACKER_RANGE_PX * step_m:
            return None
    distance_m = float(np.linalg.norm(shift))
    scatter_m = float(np.median(np.linalg.norm(shifts - shift, axis=1)))
    radial = origins - origins.mean(axis=0)
    expansion = np.median(((shifts - shift) * radial).sum(axis=1) / (radial**2).sum(axis=1))
    if scatter_m > 2 * step_m + 0.3 * distance_m or abs(expansion) > (
        _MAX_SCALE_ERROR + 0.3 * distance_m / height_m
    ):
        return None
    # In a turn, errors of tilt, compass and height displace the whole footprint.
    turn_rad = np.radians(wrap_deg(current.attitude.heading_deg - previous.attitude.heading_deg))
    lever = float(np.linalg.norm(second.footprint.offset))
    attitude_sd_m = height_m * (0.003 + abs(turn_rad) * (0.02 + 0.15 * lever))
    sd_m = np.hypot(0.1 * step_m + 0.5 * scatter_m, attitude_sd_m)
    scale_sd = np.hypot(_SCALE_SD, _SCENE_HEIGHT_SD_M / height_m)
    return OdometryStep(shift, sd_m, scale_sd, second.footprint.size * height_m)


def _rectify_grey(
    pyramid: ImagePyramid,
    geometry: ViewGeometry,
    height_m: float,
    step_m: float,
    fixed_mask: Image | None,
) -> Ortho:
    """A small view, placed relative to the point below the camera."""
    grid = Grid.from_centre(geometry.scene_direction * height_m, _SIZE_PX, step_m)
    pose = Pose(np.array([0, 0, height_m]), geometry.pose.attitude)
    plane = TerrainModel.from_prior()
    ortho = rectify(pyramid, pose, plane, grid, _SIZE_PX, geometry.camera, fixed_mask)
    mask = cv2.erode(ortho.mask, np.ones((9, 9), np.uint8))
    return replace(ortho, image=cv2.cvtColor(ortho.image, cv2.COLOR_BGR2GRAY), mask=mask)


def _correlate_images(before: Ortho, after: Ortho) -> Array:
    """The camera displacement at the peak of the normalised cross-correlation."""
    details = []
    for ortho in (before, after):
        image = ortho.image.astype(np.float32)
        detail = cv2.GaussianBlur(image, (0, 0), 1) - cv2.GaussianBlur(image, (0, 0), 4)
        details.append(np.tanh(detail / 6) * (ortho.mask > 0))
    masks = [(ortho.mask > 0).astype(np.float32) for ortho in (before, after)]
    products, overlaps = (
        cv2.matchTemplate(np.pad(first, _SIZE_PX), second, cv2.TM_CCORR)
        for first, second in (details, masks)
    )
    scores = (
        products / np.sqrt(np.maximum(overlaps, 1)) * (overlaps > _MIN_OVERLAP * masks[1].sum())
    )
    offset = np.array(cv2.minMaxLoc(scores)[3]) - _SIZE_PX
    return np.asarray(before.grid.to_world(offset) - after.grid.to_world(np.zeros(2)))


def _track_corners(before: Ortho, after: Ortho, guess: Array) -> tuple[Array, Array] | None:
    """The corners' positions in `before`, and the camera displacement that each gives."""
    corners = cv2.goodFeaturesToTrack(before.image, 100, 0.02, 6, mask=before.mask)
    if corners is None or len(corners) < _MIN_TRACK_COUNT:
        return None
    corners = corners.reshape(-1, 2)
    origins = before.grid.to_world(corners)
    tracked, is_found, _ = cv2.calcOpticalFlowPyrLK(
        before.image,
        after.image,
        corners,
        after.grid.to_cells(origins - guess).astype(np.float32),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        winSize=(13, 13),
        maxLevel=2,
    )
    column, row = np.clip(np.rint(tracked), 0, _SIZE_PX - 1).astype(int).T
    is_valid = (is_found.ravel() > 0) & (after.mask[row, column] > 0)
    # Corners in sensor noise converge somewhere too, but on a patch that looks different.
    is_valid &= _correlate_patches(before.image, corners, after.image, tracked) > 0.7
    if is_valid.sum() < _MIN_TRACK_COUNT:
        return None
    return origins[is_valid], (origins - after.grid.to_world(tracked))[is_valid]


def _correlate_patches(
    first: Image, first_points: Array, second: Image, second_points: Array
) -> Array:
    """The normalised correlation of the 7x7 pixels around each pair of points."""
    offsets = np.mgrid[-3:4, -3:4].reshape(2, 1, -1).astype(np.float32)
    patches = []
    for image, points in ((first, first_points), (second, second_points)):
        x, y = points.T[..., None] + offsets
        patch = cv2.remap(image, x, y, cv2.INTER_LINEAR).astype(np.float32)
        patch -= patch.mean(axis=1, keepdims=True)
        patches.append(patch / np.sqrt((patch**2).sum(axis=1, keepdims=True) + 49))
    return np.asarray((patches[0] * patches[1]).sum(axis=1))
