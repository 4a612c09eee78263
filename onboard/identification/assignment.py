"""What a scoring makes of one frame."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.projection import ProjectedBuildings
from pilotage.onboard.identification.proposals import Proposals
from pilotage.onboard.result import UnnamedBox


@dataclass(frozen=True)
class Match:
    row: int  # in `Assignment.projected`
    box: Array
    score: float
    partial_scores: dict[str, float]  # each in 0-1


@dataclass(frozen=True)
class Assignment:
    projected: ProjectedBuildings
    candidates: Array  # (m, 4) boxes
    similarities: Array  # (buildings, m)
    matches: list[Match]
    unnamed: list[UnnamedBox] = field(default_factory=list)
    # The size of the buildings that the next detection must resolve; None keeps its input size.
    building_area_share: float | None = None


class Scoring(Protocol):
    def assign_names(
        self,
        pyramid: ImagePyramid | None,
        proposals: Proposals,
        pose_estimate: CameraPoseEstimate,
        time_s: float,
        /,
    ) -> Assignment: ...


MakeScoring = Callable[[Catalogue, References], Scoring]


def round_box(box: Array) -> tuple[float, ...]:
    return tuple(round(edge, 1) for edge in box.tolist())
