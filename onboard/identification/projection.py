"""Where the site's buildings should appear in a frame."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import find_objects

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes
from pilotage.onboard.identification.catalogue import MAX_RANGE_M, Catalogue, SizeSource
from pilotage.onboard.identification.view import View

MAX_PROJECTED = 160
MIN_SIZE = 0.012  # of the frame's width
MIN_VISIBLE_SHARE = 0.2
_RELIEF_M = 50.0
# Scene heights measured from images are partly roofs, the more so the steeper the view.
_ROOF_SHARE = 0.6
_MASK_WIDTH_PX = 320


@dataclass(frozen=True)
class ProjectedBuildings:
    """The buildings that may be in view, nearest first."""

    indices: Array  # into the site's buildings
    offsets: Array  # (n, 3) from the camera to each centre, at the height of the scene
    boxes: Array  # (n, 4) around the part that no other building hides; not clipped to the frame
    visible_shares: Array  # (n,) of the silhouette, in the frame and not hidden

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def ranges_m(self) -> Array:
        return np.asarray(np.maximum(np.linalg.norm(self.offsets, axis=1), 1))

    def select(self, mask: Array) -> "ProjectedBuildings":
        return ProjectedBuildings(*(column[mask] for column in vars(self).values()))

    def select_visible(self) -> "ProjectedBuildings":
        return self.select(self.visible_shares >= MIN_VISIBLE_SHARE)


def project_buildings(
    catalogue: Catalogue, view: View, shift: Array | float = 0.0, margin_deg: float = 0.0
) -> ProjectedBuildings:
    """Project the buildings, displaced by `shift`, that lie within `margin_deg` of the frame."""
    indices, offsets = _find_candidates(catalogue, view, shift, margin_deg)
    if not len(indices):
        return ProjectedBuildings(indices, offsets, np.empty((0, 4)), np.empty(0))
    heights_m = catalogue.heights_m[indices]
    steepness = np.abs(offsets[:, 2]) / np.maximum(np.linalg.norm(offsets, axis=1), 1)
    bases_m = offsets[:, 2] - _ROOF_SHARE * view.includes_roofs * steepness * heights_m
    hulls = catalogue.compute_hulls(indices)
    corners = np.empty((len(indices), 2, hulls.shape[1], 3))
    corners[..., :2] = hulls[:, None] + shift - view.pose.position[:2]
    corners[..., 2] = np.column_stack([bases_m, bases_m + heights_m])[..., None]
    prisms = view.project_offsets(corners.reshape(len(indices), -1, 3))
    is_opaque = catalogue.size_sources[indices] != SizeSource.GUESS
    return ProjectedBuildings(indices, offsets, *_resolve_occlusion(view, prisms, is_opaque))


def compute_frame_shares(view: View, unclipped: Array) -> Array:
    """The share of each box's area that lies in the frame."""
    clipped = boxes.clip(unclipped, view.camera.width, view.camera.height)
    return np.asarray(boxes.compute_areas(clipped) / np.maximum(boxes.compute_areas(unclipped), 1))


def _find_candidates(
    catalogue: Catalogue, view: View, shift: Array | float, margin_deg: float
) -> tuple[Array, Array]:
    """Return the indices and offsets of those near, large enough and in the view's direction."""
    camera, pose = view.camera, view.pose
    centre, radius_m = _bound_footprint(view, margin_deg)
    indices = catalogue.find_within(centre - shift, radius_m + catalogue.max_radius_m)
    camera_position = pose.position[:2] - shift
    indices = indices[
        np.linalg.norm(catalogue.centres[indices] - camera_position, axis=1) < MAX_RANGE_M
    ]
    if radius_m > MAX_RANGE_M / 2:
        indices = np.append(indices, catalogue.find_distant_landmarks(camera_position))
    points = catalogue.centres[indices] + shift
    horizontal_m = np.linalg.norm(points - pose.position[:2], axis=1)
    is_resolved = 2 * catalogue.radii_m[indices] * camera.fx > (
        MIN_SIZE * camera.width * horizontal_m
    )
    indices, points = indices[is_resolved], points[is_resolved]

    offsets = np.column_stack([points, view.get_heights(points)]) - pose.position
    optical = offsets @ pose.attitude.optical_to_world
    ranges_m = np.maximum(np.linalg.norm(offsets, axis=1), 1)
    half_view = np.arctan2(np.abs(camera.grid_rays[:, :2]), camera.grid_rays[:, 2:]).max(axis=0)
    outside = (np.arctan2(np.abs(optical[:, :2]), optical[:, 2:]) - half_view).max(axis=1)
    extents_m = np.maximum(1.5 * catalogue.radii_m[indices], catalogue.heights_m[indices])
    kept = np.flatnonzero(
        (outside < extents_m / ranges_m + np.radians(margin_deg)) & (optical[:, 2] > 0)
    )
    kept = kept[np.argsort(ranges_m[kept], kind="stable")][:MAX_PROJECTED]
    return indices[kept], offsets[kept]


def _bound_footprint(view: View, margin_deg: float) -> tuple[Array, float]:
    """Return a circle that contains the view even where the ground falls by `_RELIEF_M`."""
    rays = view.camera.grid_rays @ view.pose.attitude.optical_to_world.T
    horizontal = np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-6)
    depression = np.arctan2(-rays[:, 2], horizontal) - np.radians(margin_deg)
    drop_m = view.clearance_m + _RELIEF_M
    distances_m = np.minimum(drop_m / np.tan(np.maximum(depression, 1e-3)), MAX_RANGE_M)
    ends = np.vstack([rays[:, :2] * (distances_m / horizontal)[:, None], [0, 0]])
    centre = (ends.min(axis=0) + ends.max(axis=0)) / 2
    radius_m = np.linalg.norm(ends - centre, axis=1).max()
    radius_m += np.linalg.norm(centre) * np.radians(margin_deg)
    return view.pose.position[:2] + centre, float(radius_m)


def _resolve_occlusion(view: View, prisms: Array, is_opaque: Array) -> tuple[Array, Array]:
    """Paint opaque silhouettes from far to near; return each one's box and visible share."""
    camera = view.camera
    unclipped = np.hstack([prisms.min(axis=1), prisms.max(axis=1)])
    visible_shares = compute_frame_shares(view, unclipped)
    painted = np.flatnonzero(is_opaque & (visible_shares > 0))
    if not len(painted):
        return unclipped, visible_shares
    scale = _MASK_WIDTH_PX / camera.width
    owners = np.zeros((max(round(camera.height * scale), 1), _MASK_WIDTH_PX), np.uint8)
    points = np.rint(prisms * scale - 0.5).astype(np.int32)
    areas = np.ones(len(prisms))
    for row in painted[::-1].tolist():
        hull = cv2.convexHull(points[row])
        cv2.fillConvexPoly(owners, hull, [row + 1])
        areas[row] = cv2.contourArea(hull) + cv2.arcLength(hull, True) / 2 + 1
    counts = cv2.calcHist([owners], [0], None, [len(prisms)], [1, len(prisms) + 1]).ravel()
    visible_shares[painted] = np.minimum(counts / areas, 1)[painted]

    visible_boxes = unclipped.copy()
    for row, extent in enumerate(find_objects(owners)):
        if extent:
            visible_boxes[row] = np.array(
                [extent[1].start, extent[0].start, extent[1].stop, extent[0].stop]
            )
            visible_boxes[row] /= scale
    # The mask is coarse, so an edge is replaced only where more than a cell is cut off.
    clipped = boxes.clip(unclipped, camera.width, camera.height)
    return np.where(
        np.abs(visible_boxes - clipped) > 1.5 / scale, visible_boxes, unclipped
    ), visible_shares
