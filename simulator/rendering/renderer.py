"""A world seen through the true camera model, with exact depth and boxes."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import find_objects

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Pose
from pilotage.simulator.rendering.culling import FrustumCuller
from pilotage.simulator.rendering.lens_faces import compose_faces, split_into_faces
from pilotage.simulator.rendering.mesh import build_mesh, create_detail_tile, pack_textures
from pilotage.simulator.rendering.rasterise import rasterise_triangles, shade_pixels
from pilotage.simulator.scene.world import World

_MIN_SCORED_SIDE = 0.02  # of the frame's width
_MIN_SCORED_SHARE = 0.4  # of the building's whole silhouette


@dataclass(frozen=True)
class RenderedFrame:
    image: Image
    inverse_depth: Array  # 1 / optical depth of each pixel; 0 for sky
    triangles: Array  # -1 for sky


@dataclass(frozen=True)
class GroundTruthBox:
    structure: int
    box: Array
    is_scored: bool  # false when too small, hidden or cut off


class Renderer:
    def __init__(self, world: World, has_detail: bool = False) -> None:
        """`has_detail` adds texture finer than the world's own, for a camera near the ground."""
        self.world = world
        self._mesh = build_mesh(world)
        self._culler = FrustumCuller(self._mesh.corners)
        self._detail = create_detail_tile() if has_detail else np.empty((0, 0), np.float32)
        self._textures = pack_textures(world)
        self._planes = np.empty((len(self._mesh.corners), 3, 3))
        self._owners = np.append(self._mesh.owner, 0)  # so that the sky's -1 has no owner

    def render(self, camera: Camera, pose: Pose) -> RenderedFrame:
        if camera.is_rectilinear:
            return self._render_pinhole(camera, pose)
        faces = split_into_faces(camera)
        views = [self._render_pinhole(face.pinhole, face.get_pose(pose)) for face in faces]
        return RenderedFrame(
            *compose_faces(faces, [(v.image, v.inverse_depth, v.triangles) for v in views])
        )

    def _render_pinhole(self, camera: Camera, pose: Pose) -> RenderedFrame:
        to_pixels = camera.matrix @ pose.attitude.optical_to_world.T
        projection = np.column_stack([to_pixels, -to_pixels @ pose.position])
        inverse_depth = np.zeros((camera.height, camera.width), np.float32)
        triangles = np.full(inverse_depth.shape, -1, np.int32)
        mesh = self._mesh
        candidates = self._culler.select_triangles(projection, camera.width, camera.height)
        rasterise_triangles(
            mesh.corners, candidates, projection, inverse_depth, triangles, self._planes
        )
        surfaces = (mesh.uv, mesh.texture, mesh.light)
        image = shade_pixels(
            inverse_depth,
            triangles,
            self._planes,
            surfaces,
            self._textures,
            self._detail,
            camera.fx,
        )
        return RenderedFrame(image, inverse_depth, triangles)

    def compute_boxes(
        self, rendered: RenderedFrame, camera: Camera, pose: Pose
    ) -> list[GroundTruthBox]:
        """A box around the visible roof and walls of each building in a shot."""
        owners = self._owners[rendered.triangles]
        pixels = np.bincount(owners.ravel())
        boxes = []
        for index, extent in enumerate(find_objects(owners)):
            if extent is None:
                continue
            rows, columns = extent
            box = np.array([columns.start, rows.start, columns.stop, rows.stop], float)
            is_large = (box[2:] - box[:2]).min() >= _MIN_SCORED_SIDE * camera.width
            share = pixels[index + 1] / self._compute_silhouette_area(index, camera, pose)
            boxes.append(GroundTruthBox(index, box, bool(is_large and share >= _MIN_SCORED_SHARE)))
        return boxes

    def _compute_silhouette_area(self, index: int, camera: Camera, pose: Pose) -> float:
        main = self.world.structures[index].prisms[0]
        ground = float(self.world.terrain.interpolate(main.outline.mean(axis=0)))
        corners = np.vstack([np.insert(main.outline, 2, ground + z, 1) for z in (0, main.height_m)])
        hull = cv2.convexHull(camera.project(pose.to_optical(corners)).astype(np.float32))
        return max(cv2.contourArea(hull), 1.0)
