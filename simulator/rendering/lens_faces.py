"""A distorted or fisheye frame, composed from the pinhole faces of a cube around the camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import get_cell_indices

_FACE_ROTATIONS = Rotation.from_euler(
    "xy", [(0, 0), (0, 90), (0, -90), (90, 0), (-90, 0)], degrees=True
).as_matrix()
_MAX_SINGLE_FACE_TANGENT = 1.5


@dataclass(frozen=True)
class LensFace:
    pinhole: Camera
    face_to_optical: Array
    mask: Array  # uint8; the pixels of the frame that this face supplies
    source: Array  # (height, width, 2) coordinates of each such pixel in the face
    depth_ratio: Array  # depth in the face over depth in the frame

    def get_pose(self, pose: Pose) -> Pose:
        face_to_world = pose.attitude.optical_to_world @ self.face_to_optical
        return Pose(pose.position, Attitude.from_optical_matrix(face_to_world))


@lru_cache(maxsize=4)
def split_into_faces(camera: Camera) -> list[LensFace]:
    shape = camera.height, camera.width
    rays = camera.unproject(get_cell_indices(camera.width, camera.height)).reshape(*shape, 3)
    face_indices = np.argmax(rays @ _FACE_ROTATIONS[:, :, 2].T, axis=2)
    if np.abs(rays).max() < _MAX_SINGLE_FACE_TANGENT:
        face_indices[:] = 0
    faces = []
    for index in np.unique(face_indices):
        mask = face_indices == index
        face_rays = rays[mask] @ _FACE_ROTATIONS[index]
        offsets = face_rays[:, :2] / face_rays[:, 2:] * [camera.fx, camera.fy]
        centre = 1 - offsets.min(axis=0)
        width, height = (np.ceil(np.ptp(offsets, axis=0)).astype(int) + 3).tolist()
        source, depth_ratio = np.zeros((*shape, 2), np.float32), np.zeros(shape, np.float32)
        source[mask], depth_ratio[mask] = offsets + centre, face_rays[:, 2]
        pinhole = Camera(width, height, camera.fx, camera.fy, *centre.tolist())
        faces.append(
            LensFace(pinhole, _FACE_ROTATIONS[index], mask.astype(np.uint8), source, depth_ratio)
        )
    return faces


def compose_faces(
    faces: Sequence[LensFace], layers: Sequence[tuple[Image, Array, Array]]
) -> tuple[Image, Array, Array]:
    """Each face's image, inverse depth and triangle indices, as those of the whole frame."""
    shape = faces[0].mask.shape
    image = np.empty((*shape, 3), np.uint8)
    inverse_depth, triangles = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for face, (face_image, face_inverse_depth, face_triangles) in zip(faces, layers, strict=True):
        x, y = cv2.split(face.source)
        cv2.copyTo(cv2.remap(face_image, x, y, cv2.INTER_LINEAR), face.mask, image)
        cv2.copyTo(cv2.remap(face_triangles, x, y, cv2.INTER_NEAREST), face.mask, triangles)
        resampled = cv2.remap(face_inverse_depth, x, y, cv2.INTER_NEAREST)
        cv2.copyTo(resampled * face.depth_ratio, face.mask, inverse_depth)
    return image, inverse_depth, triangles
