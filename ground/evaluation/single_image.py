"""Naming on single images whose buildings are given, as in the paper's test."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pilotage.ground.evaluation.drone_br import PITCH_SD_DEG
from pilotage.ground.evaluation.labels import LabelledImage
from pilotage.ground.evaluation.naming_scores import RankScore
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.assignment import MakeScoring
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.proposals import Proposals


def select_references(references: References, indices: list[int]) -> References:
    """Return the references of the buildings at `indices`, renumbered from zero."""
    pooled, drone = (
        {row: by_index[index] for row, index in enumerate(indices) if index in by_index}
        for by_index in (references.pooled_embeddings, references.drone_embeddings)
    )
    return References(references.embeddings[indices], references.radii_m[indices], pooled, drone)


def rank_single_image(
    site: Site,
    references: References,
    image: LabelledImage,
    camera: Camera,
    proposals: Proposals,
    make_scoring: MakeScoring,
    candidate_ids: Collection[str] | None = None,
) -> RankScore:
    """The candidates are the image's own buildings, unless `candidate_ids` names others."""
    candidate_ids = candidate_ids or {label.building_id for label in image.labels}
    indices = [i for i, building in enumerate(site.buildings) if building.id in candidate_ids]
    sensors = image.sensors
    if not indices or sensors is None or sensors.gps is None:
        raise PilotageError(
            f"{image.image}: it has no position, or the site has none of its buildings"
        )
    buildings, references = (
        [site.buildings[i] for i in indices],
        select_references(references, indices),
    )
    pose = Pose(np.append(site.frame.to_local(sensors.gps), sensors.height_m), sensors.attitude)
    pose_estimate = replace(
        CameraPoseEstimate.from_telemetry(pose, camera, TerrainModel.from_prior()),
        pitch_sd_deg=PITCH_SD_DEG,
    )
    scoring, score = make_scoring(Catalogue(buildings, references.radii_m), references), RankScore()
    score.add(scoring.assign_names(None, proposals, pose_estimate, 0.0), buildings, image.labels)
    return score
