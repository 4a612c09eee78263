"""The camera's motion within each pair of frames, from the homography of the ground."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.ground.flights.motion.frame_pairs import FramePairs
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera

_INLIER_ERROR = 0.005  # on the normalised image plane
_MIN_AXIAL_COSINE = 0.4
_MIN_POINT_COUNT = 10
_NORMAL_WINDOW_PAIRS = 41


@dataclass(frozen=True)
class PlanarMotions:
    """Arrays (pairs, 3) in the optical axes of each pair's first frame; NaN without a solution."""

    rotations: Array  # rotation vectors
    translations: Array  # in units of the distance to the ground
    normals: Array  # towards the ground; arbitrary without a translation


def _decompose_pair(rays: Array) -> Array:
    """The two solutions (2, 3, 3) with the ground in front: rotation, translation and normal."""
    solutions = np.full((2, 3, 3), np.nan)
    rays = rays[:, (rays[..., 2] > _MIN_AXIAL_COSINE).all(axis=0)]
    if rays.shape[1] < _MIN_POINT_COUNT:
        return solutions
    before, after = rays[..., :2] / rays[..., 2:]
    homography, _ = cv2.findHomography(before, after, cv2.RANSAC, _INLIER_ERROR)
    if homography is None:
        return solutions
    _, matrices, shifts, normals = cv2.decomposeHomographyMat(homography, np.eye(3))
    candidates = [
        [-cv2.Rodrigues(matrix)[0].ravel(), -matrix.T @ shift.ravel(), normal.ravel()]
        for matrix, shift, normal in zip(matrices, shifts, normals, strict=True)
        if rays[0].mean(axis=0) @ normal.ravel() >= 0
    ]
    return np.array([candidates[0], candidates[-1]]) if candidates else solutions


def estimate_planar_motions(pairs: FramePairs, camera: Camera) -> PlanarMotions:
    rays = pairs.compute_rays(camera)
    solutions = np.array(
        [_decompose_pair(r[:, mask]) for r, mask in zip(rays, pairs.is_tracked, strict=True)]
    )
    # The false solution exchanges the normal and the translation, and adds a rotation to match.
    # So the true one has the smaller rotation on the whole, and the normal of its neighbours.
    rows = np.arange(len(pairs))
    motions = solutions[rows, np.linalg.norm(solutions[:, :, 0], axis=2).argmin(axis=1)]
    votes = np.nan_to_num(motions[:, 2] * np.linalg.norm(motions[:, 1], axis=1, keepdims=True))
    padded = np.pad(votes, [(_NORMAL_WINDOW_PAIRS // 2,) * 2, (0, 0)])
    consensus = np.lib.stride_tricks.sliding_window_view(padded, _NORMAL_WINDOW_PAIRS, 0).sum(2)
    motions = solutions[rows, np.einsum("pki,pi->pk", solutions[:, :, 2], consensus).argmax(axis=1)]
    return PlanarMotions(*motions.transpose(1, 0, 2))


def compute_relative_rotations(first: Array, second: Array) -> Array:
    """Rotation vectors (n, 3) in the axes of `first`; NaN where either matrix is."""
    relative = first.transpose(0, 2, 1) @ second
    is_valid = np.isfinite(relative[:, 0, 0])
    vectors = np.full((len(relative), 3), np.nan)
    if is_valid.any():
        vectors[is_valid] = Rotation.from_matrix(relative[is_valid]).as_rotvec()
    return vectors
