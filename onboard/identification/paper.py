"""The scoring of Chen et al. 2018, equations 1, 2 and 4 to 6. docs/naming.md gives our reading."""

import numpy as np
from scipy.special import expit

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.assignment import Assignment, Match
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.projection import project_buildings
from pilotage.onboard.identification.proposals import Proposals
from pilotage.onboard.identification.view import View

WEIGHTS = {"visual": 0.4, "angle": 0.315, "x": 0.437, "y": 0.437}


def compute_inverse_sigmoid(distance: Array) -> Array:
    """1 at no distance, falling to 0.5; also 0.5 where the distance is unknown."""
    return np.asarray(expit(np.nan_to_num(1 / np.maximum(distance, 1e-9))))


def compute_spatial_distances(
    camera: Camera, height_m: float, offsets_m: Array, proposed: Array
) -> dict[str, Array]:
    """(buildings, proposals). `offsets_m` is (buildings, 2): right of and ahead of the drone."""
    x_px = np.abs((proposed[:, 0] + proposed[:, 2] - camera.width) / 2)
    y_px = np.abs(proposed[:, 3] - camera.height)
    right_km, ahead_km = offsets_m.T[..., None] / 1000
    image_deg = np.degrees(np.arctan2(x_px, y_px))
    map_deg = np.degrees(np.arctan2(np.abs(right_km), ahead_km))
    t_x, t_y = camera.width / camera.fx / 100, height_m / 70
    return {
        "angle": np.abs(image_deg - map_deg) / 180,
        "x": np.abs(np.abs(right_km) - t_x * x_px / (camera.width / 2)),
        "y": np.abs(np.abs(ahead_km) - t_y * y_px / camera.height),
    }


class PaperScoring:
    """Each building takes its own best proposal, whatever the others take."""

    def __init__(self, catalogue: Catalogue, references: References) -> None:
        self._catalogue, self._references = catalogue, references

    def assign_names(
        self,
        _pyramid: ImagePyramid | None,
        proposals: Proposals,
        pose_estimate: CameraPoseEstimate,
        _time_s: float,
        /,
    ) -> Assignment:
        view = View.from_estimate(pose_estimate)
        projected = project_buildings(self._catalogue, view).select_visible()
        heading_deg = view.pose.attitude.heading_deg
        offsets_m = projected.offsets[:, :2] @ make_yaw_rotation(heading_deg)
        distances = compute_spatial_distances(
            view.camera, view.pose.position[2], offsets_m, proposals.boxes
        )
        queries = self._references.blend_headings(projected.indices, heading_deg)
        distances["visual"] = np.where(
            queries.any(axis=1, keepdims=True),
            2 - 2 * queries @ proposals.embeddings[:, 0].T,
            np.nan,
        )
        scores = {name: compute_inverse_sigmoid(distances[name]) for name in WEIGHTS}
        similarities = np.sum([WEIGHTS[name] * score for name, score in scores.items()], axis=0)
        matches = [
            Match(
                row,
                proposals.boxes[best],
                similarities[row, best] / sum(WEIGHTS.values()),
                {name: score[row, best] for name, score in scores.items()},
            )
            for row, best in enumerate(similarities.argmax(axis=1))
        ]
        return Assignment(projected, proposals.boxes, similarities, matches)
