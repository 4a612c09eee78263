"""Scorings that use one part of the evidence alone."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.identification.appearance import References, compute_appearance_ratios
from pilotage.onboard.identification.assignment import Assignment, MakeScoring, Match, Scoring
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.identification.paper import PaperScoring
from pilotage.onboard.identification.projection import project_buildings
from pilotage.onboard.identification.proposals import Proposals, suppress_overlaps
from pilotage.onboard.identification.view import View


class ProjectionScoring:
    """What an overlay without a detector shows."""

    def __init__(self, catalogue: Catalogue, _references: References) -> None:
        self._catalogue = catalogue

    def assign_names(
        self,
        _pyramid: ImagePyramid | None,
        _proposals: Proposals,
        estimate: CameraPoseEstimate,
        _time_s: float,
        /,
    ) -> Assignment:
        projected = project_buildings(
            self._catalogue, View.from_estimate(estimate)
        ).select_visible()
        clipped = boxes.clip(projected.boxes, estimate.camera.width, estimate.camera.height)
        matches = [Match(row, box, 1.0, {}) for row, box in enumerate(clipped)]
        return Assignment(projected, np.empty((0, 4)), np.empty((len(projected), 0)), matches)


class AppearanceScoring:
    """The buildings in view take distinct boxes by objectness and appearance, wherever they lie."""

    def __init__(self, catalogue: Catalogue, references: References) -> None:
        self._catalogue, self._references = catalogue, references

    def assign_names(
        self,
        _pyramid: ImagePyramid | None,
        proposals: Proposals,
        estimate: CameraPoseEstimate,
        _time_s: float,
        /,
    ) -> Assignment:
        projected = project_buildings(
            self._catalogue, View.from_estimate(estimate)
        ).select_visible()
        kept = suppress_overlaps(proposals.boxes, 0.3, len(proposals.boxes))
        candidates, weights = proposals.boxes[kept], proposals.objectness[kept] ** 2
        heading_deg = estimate.pose.attitude.heading_deg
        similarities = weights * compute_appearance_ratios(
            self._references, projected.indices, heading_deg, proposals.embeddings[kept], weights
        )
        pairs = zip(*linear_sum_assignment(np.log(similarities), maximize=True), strict=True)
        matches = [Match(row, candidates[column], 1.0, {}) for row, column in pairs]
        return Assignment(projected, candidates, similarities, matches)


def withhold_images(make_scoring: MakeScoring) -> MakeScoring:
    def create_scoring(catalogue: Catalogue, references: References) -> Scoring:
        empty = References.make_empty(len(references.radii_m), references.embeddings.shape[2])
        return make_scoring(catalogue, replace(empty, radii_m=references.radii_m))

    return create_scoring


BASELINES: dict[str, MakeScoring] = {
    "geometry alone": withhold_images(Fusion),
    "CVDT alone": AppearanceScoring,
    "RPN alone": withhold_images(AppearanceScoring),
    "projection alone": ProjectionScoring,
    "paper": PaperScoring,
}
