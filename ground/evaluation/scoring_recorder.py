"""Records what a pipeline passes to its scoring, and what the scoring returns."""

from typing import NamedTuple

from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.assignment import Assignment, MakeScoring, Scoring
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.proposals import Proposals


class ScoringInput(NamedTuple):
    pyramid: ImagePyramid | None
    proposals: Proposals
    pose_estimate: CameraPoseEstimate
    time_s: float


class ScoringCall(NamedTuple):
    arguments: ScoringInput
    assignment: Assignment


class ScoringRecorder:
    """Pass `create_scoring` to a `Pipeline` in place of `make_scoring`."""

    _scoring: Scoring

    def __init__(self, make_scoring: MakeScoring) -> None:
        self._make_scoring = make_scoring
        self._call: ScoringCall | None = None

    def create_scoring(self, catalogue: Catalogue, references: References) -> Scoring:
        self._scoring = self._make_scoring(catalogue, references)
        return self

    def assign_names(
        self,
        pyramid: ImagePyramid | None,
        proposals: Proposals,
        pose_estimate: CameraPoseEstimate,
        time_s: float,
        /,
    ) -> Assignment:
        arguments = ScoringInput(pyramid, proposals, pose_estimate, time_s)
        self._call = ScoringCall(arguments, self._scoring.assign_names(*arguments))
        return self._call.assignment

    def pop_call(self) -> ScoringCall | None:
        """Return the last call once; None for a frame without a pose or between two detections."""
        call, self._call = self._call, None
        return call
