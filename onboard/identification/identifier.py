"""Names for the buildings in a frame."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.outlines import find_interior_point
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.identification.assignment import MakeScoring, Match, round_box
from pilotage.onboard.identification.box_tracker import transfer_boxes
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.identification.paper import PaperScoring
from pilotage.onboard.identification.projection import ProjectedBuildings
from pilotage.onboard.identification.proposals import (
    INPUT_AREAS_PX,
    Proposals,
    Proposer,
    select_input_area,
)
from pilotage.onboard.identification.references import load_references
from pilotage.onboard.identification.view import View
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Tag, UnnamedBox
from pilotage.onboard.utils.stopwatch import Stopwatch

SCORINGS: dict[str, MakeScoring] = {"fused": Fusion, "paper": PaperScoring}

_Boxed = TypeVar("_Boxed", Tag, UnnamedBox)


class Detection(NamedTuple):
    sensors: TelemetrySample
    pose_estimate: CameraPoseEstimate
    tags: list[Tag]
    unnamed: list[UnnamedBox]


def _replace_boxes(items: list[_Boxed], new_boxes: Array) -> list[_Boxed]:
    """Drop the items whose new box is empty."""
    return [
        replace(item, box=round_box(box))
        for item, box, area in zip(items, new_boxes, boxes.compute_areas(new_boxes), strict=True)
        if area
    ]


class Identifier:
    def __init__(
        self,
        site: Site,
        camera: Camera,
        runtime: Runtime,
        stopwatch: Stopwatch,
        make_scoring: MakeScoring,
    ) -> None:
        self._site, self._stopwatch = site, stopwatch
        self._proposers = {area: Proposer(camera, runtime, area) for area in INPUT_AREAS_PX}
        self._input_area_px = INPUT_AREAS_PX[0]
        references = load_references(site, runtime)
        self._scoring = make_scoring(Catalogue(site.buildings, references.radii_m), references)
        self._get_position = lru_cache(maxsize=1024)(self._compute_position)

    def propose_boxes(self, pyramid: ImagePyramid) -> Proposals:
        """It needs no pose and changes no state, so it can run beside localization."""
        with self._stopwatch.measure_stage("propose"):
            return self._proposers[self._input_area_px].propose_boxes(pyramid)

    def identify_buildings(
        self,
        pyramid: ImagePyramid,
        proposals: Proposals,
        pose_estimate: CameraPoseEstimate,
        sensors: TelemetrySample,
    ) -> Detection:
        with self._stopwatch.measure_stage("assign"):
            assignment = self._scoring.assign_names(
                pyramid, proposals, pose_estimate, sensors.time_s
            )
            if assignment.building_area_share is not None:
                self._input_area_px = select_input_area(assignment.building_area_share)
            tags = [self._make_tag(assignment.projected, match) for match in assignment.matches]
            return Detection(sensors, pose_estimate, tags, assignment.unnamed)

    def propagate_boxes(
        self, detection: Detection, pose_estimate: CameraPoseEstimate, sensors: TelemetrySample
    ) -> tuple[list[Tag], list[UnnamedBox]]:
        """Move the boxes of `detection` by the camera's motion since then.

        The rotation is the logged one: the estimate also changes with each map fix's correction.
        """
        earlier_sensors, earlier, tags, unnamed = detection
        with self._stopwatch.measure_stage("assign"):
            rotation = (
                earlier_sensors.attitude.optical_to_world.T @ sensors.attitude.optical_to_world
            )
            attitude = Attitude.from_optical_matrix(
                earlier.pose.attitude.optical_to_world @ rotation
            )
            # Positions from the map and from GNSS are in different frames of reference.
            latest = pose_estimate if earlier.is_from_map == pose_estimate.is_from_map else earlier
            source = View.from_estimate(earlier)
            target = replace(source, pose=Pose(latest.pose.position, attitude))
            original = np.reshape([tag.box for tag in tags] + [x.box for x in unnamed], (-1, 4))
            moved = transfer_boxes(original, source, target)
            moved = boxes.clip(moved, target.camera.width, target.camera.height)
            return _replace_boxes(tags, moved[: len(tags)]), _replace_boxes(
                unnamed, moved[len(tags) :]
            )

    def _compute_position(self, index: int) -> LatLon:
        return self._site.frame.to_lat_lon(find_interior_point(self._site.buildings[index].outline))

    def _make_tag(self, projected: ProjectedBuildings, match: Match) -> Tag:
        index, offset = int(projected.indices[match.row]), projected.offsets[match.row]
        building, (lat, lon) = self._site.buildings[index], self._get_position(index)
        return Tag(
            building.id,
            building.name,
            round(lat, 7),
            round(lon, 7),
            box=round_box(match.box),
            score=round(float(match.score), 3),
            range_m=round(float(np.linalg.norm(offset)), 1),
            bearing_deg=round(float(np.degrees(np.arctan2(offset[0], offset[1])) % 360), 1),
            scores={name: round(float(score), 3) for name, score in match.partial_scores.items()},
        )
