"""The same ground points, tracked between pairs of frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.utils.progress import Progress

WIDTH_PX = 640
MAX_PAIR_INTERVAL_S = 2.2
_POINT_COUNT, _MIN_POINT_COUNT = 64, 20
_MIN_PAIR_INTERVAL_S = 0.38
_MAX_ROUND_TRIP_ERROR_PX = 0.4
_STATIC_PX, _MOVING_PX = 0.7, 2.5


@dataclass(frozen=True)
class FramePairs:
    times_s: Array  # (pairs, 2)
    points: Array  # (pairs, 2, points, 2): x and y, as fractions of the frame's width and height
    is_tracked: Array  # (pairs, points); the remainder is padding

    def __len__(self) -> int:
        return len(self.times_s)

    def select(self, indices: Array) -> "FramePairs":
        return FramePairs(self.times_s[indices], self.points[indices], self.is_tracked[indices])

    def compute_rays(self, camera: Camera) -> Array:
        """Unit vectors (pairs, 2, points, 3) in optical axes."""
        rays = camera.unproject(self.points * [camera.width, camera.height] - 0.5)
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        return rays.reshape(*self.points.shape[:3], 3)


def choose_index_pairs(times_s: Array, max_count: int) -> list[tuple[int, int]]:
    """Consecutive pairs about half a second long, thinned evenly to `max_count`."""
    pairs, first = [], 0
    for index, time_s in enumerate(times_s.tolist()):
        if (interval_s := time_s - times_s[first]) >= _MIN_PAIR_INTERVAL_S:
            pairs += [(first, index)] * bool(interval_s <= MAX_PAIR_INTERVAL_S)
            first = index
    return pairs[:: (len(pairs) - 1) // max_count + 1 or 1]


class _Features:
    def __init__(self, image: Image, detector: cv2.ORB) -> None:
        self.image = image
        keypoints, self.descriptors = detector.detectAndCompute(image, None)
        self.points = np.array([keypoint.pt for keypoint in keypoints], np.float32)


def _exclude_static_points(before: Array, after: Array) -> Array:
    """While the ground moves, a point that does not is on an overlay or on the airframe."""
    distances = np.linalg.norm(after - before, axis=1)
    is_ground_moving = (distances > _MOVING_PX).sum() >= _MIN_POINT_COUNT
    return np.asarray(distances > (_STATIC_PX if is_ground_moving else -1))


def _estimate_homography(first: _Features, second: _Features) -> Array:
    """The identity if the descriptors give none, since optical flow alone follows small motion."""
    if min(len(first.points), len(second.points)) < _MIN_POINT_COUNT:
        return np.eye(3)
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    matches = matcher.match(first.descriptors, second.descriptors)
    before = first.points[[match.queryIdx for match in matches]]
    after = second.points[[match.trainIdx for match in matches]]
    is_ground = _exclude_static_points(before, after)
    if is_ground.sum() < _MIN_POINT_COUNT:
        return np.eye(3)
    homography, inliers = cv2.findHomography(before[is_ground], after[is_ground], cv2.RANSAC, 4)
    return np.eye(3) if homography is None or inliers.sum() < 12 else homography


def _track_points(first: _Features, second: _Features) -> Array:
    """Pixels (2, n, 2) in each frame."""
    height, width = first.image.shape
    corners = cv2.goodFeaturesToTrack(first.image, 3 * _POINT_COUNT, 0.01, width / 30)
    if corners is None:
        return np.empty((2, 0, 2))
    homography = _estimate_homography(first, second)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(
        second.image, homography, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )

    def compute_flow(source: Image, target: Image, points: Array) -> tuple[Array, Array]:
        moved, is_found, _ = cv2.calcOpticalFlowPyrLK(
            source, target, points, points.copy(), winSize=(13, 13), maxLevel=2
        )
        return moved, is_found.ravel().astype(bool)

    moved, is_found = compute_flow(first.image, warped, corners)
    returned, is_found_again = compute_flow(warped, first.image, moved)
    errors_px = np.linalg.norm((returned - corners).reshape(-1, 2), axis=1)
    points = np.array([corners, cv2.perspectiveTransform(moved, homography)]).reshape(2, -1, 2)
    is_inside = ((points[1] > 6) & (points[1] < [width - 7, height - 7])).all(axis=1)
    points = points[
        :, is_found & is_found_again & is_inside & (errors_px < _MAX_ROUND_TRIP_ERROR_PX)
    ]
    points = points[:, _exclude_static_points(*points)]
    return points[:, :: points.shape[1] // (2 * _POINT_COUNT) + 1][:, :_POINT_COUNT]


def track_frame_pairs(
    times_s: Array,
    index_pairs: Sequence[tuple[int, int]],
    read_grey_frame: Callable[[int], Image | None],
    progress: Progress,
) -> FramePairs:
    """Frames are read once each, in order; a pair with too few points is left out."""
    detector = cv2.ORB.create(400, nlevels=3, edgeThreshold=21, patchSize=21, fastThreshold=10)
    features: dict[int, _Features | None] = {}
    pair_times_s, points, counts = [], [], []
    for indices in progress(index_pairs, "Image motion"):
        features = {index: features[index] for index in indices if index in features}
        for index in sorted(set(indices) - features.keys()):
            image = read_grey_frame(index)
            features[index] = None if image is None else _Features(image, detector)
        first, second = (features[index] for index in indices)
        if (
            first
            and second
            and (pixels := _track_points(first, second)).shape[1] >= _MIN_POINT_COUNT
        ):
            padding = [(0, 0), (0, _POINT_COUNT - pixels.shape[1]), (0, 0)]
            points.append(np.pad((pixels + 0.5) / first.image.shape[::-1], padding, "edge"))
            pair_times_s.append(times_s[list(indices)])
            counts.append(pixels.shape[1])
    return FramePairs(
        np.reshape(pair_times_s, (-1, 2)),
        np.reshape(points, (-1, 2, _POINT_COUNT, 2)),
        np.arange(_POINT_COUNT) < np.reshape(counts, (-1, 1)),
    )
