"""The default scoring: tracked boxes against projected buildings, as probabilities."""

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import wrap_deg
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.assignment import Assignment, Match, round_box
from pilotage.onboard.identification.box_tracker import BoxTracker, Tracks
from pilotage.onboard.identification.catalogue import Catalogue, SizeSource
from pilotage.onboard.identification.frame_solver import FrameSolution
from pilotage.onboard.identification.list_model import ListModel
from pilotage.onboard.identification.pose_refinement import PoseRefiner
from pilotage.onboard.identification.probability import MIN_NAME_PROBABILITY, compute_probabilities
from pilotage.onboard.identification.proposals import Proposals, suppress_overlaps
from pilotage.onboard.identification.size_model import SizeModel
from pilotage.onboard.identification.tag_estimation import TagEstimates, estimate_tags
from pilotage.onboard.identification.view import View
from pilotage.onboard.result import UnnamedBox

# A view is independent of the last after a move of one clearance, or after such a rotation or time.
_INDEPENDENT_DEG, _INDEPENDENT_S, _MIN_INDEPENDENT_M = 60.0, 50.0, 30.0
_MIN_NOVELTY = 0.2
_PROBABILITY_TIME_CONSTANT_S = 0.3
_SAME_BOX_IOU = 0.7
_MIN_TAG_SIZE = 0.005  # of the frame's width; a building that leaves the frame ends as a sliver
_UNNAMED_OBJECTNESS, _UNNAMED_OVERLAP, _MAX_UNNAMED = 0.5, 0.4, 20


class Fusion:
    def __init__(self, catalogue: Catalogue, references: References) -> None:
        self._catalogue, self._references = catalogue, references
        self._refiner, self._tracker = PoseRefiner(catalogue), BoxTracker()
        self._size_model = SizeModel(catalogue)
        is_points = bool(np.mean(catalogue.size_sources != SizeSource.OUTLINE) > 0.5)
        self._list_models = {key: ListModel(is_points) for key in (False, True)}  # by `is_from_map`
        self._last_novel: tuple[View, float] | None = None
        self._previous: tuple[FrameSolution | None, float, bool] = None, 0.0, False
        self._probabilities: dict[int, float] = {}
        self._time_s = -np.inf

    def assign_names(
        self,
        pyramid: ImagePyramid | None,
        proposals: Proposals,
        pose_estimate: CameraPoseEstimate,
        time_s: float,
        /,
    ) -> Assignment:
        estimates = self.estimate_tags(pyramid, proposals, pose_estimate, time_s)
        solution, tag_boxes = estimates.solution, estimates.boxes
        probabilities = self._smooth_probabilities(
            solution.projected.indices, compute_probabilities(estimates.evidence), time_s
        )
        rows = np.argsort(-probabilities, kind="stable")
        rows = rows[
            (probabilities >= MIN_NAME_PROBABILITY)[rows]
            & (estimates.evidence.size[rows] > _MIN_TAG_SIZE)
        ]
        rows = rows[suppress_overlaps(tag_boxes[rows], _SAME_BOX_IOU, len(rows))]
        return Assignment(
            solution.projected,
            solution.tracks.boxes,
            solution.marginals,
            [
                Match(
                    row, tag_boxes[row], probabilities[row], estimates.compute_partial_scores(row)
                )
                for row in rows.tolist()
            ],
            _select_unnamed(solution.tracks, tag_boxes[rows]),
            _compute_area_share(solution),
        )

    def estimate_tags(
        self,
        pyramid: ImagePyramid | None,
        proposals: Proposals,
        pose_estimate: CameraPoseEstimate,
        time_s: float,
    ) -> TagEstimates:
        """Advance the trackers and filters by one frame; return a box for every candidate."""
        view = View.from_estimate(pose_estimate)
        list_model = self._list_models[pose_estimate.is_from_map]
        novelty = self._measure_novelty(view, time_s)
        if pose_estimate.is_from_map:
            # The map corrects later logged poses, so offsets learnt before it no longer apply.
            self._refiner = PoseRefiner(self._catalogue)
        else:
            view = self._refiner.refine(view, pyramid, proposals, novelty, list_model.scatter_m)
        previous, previous_s, was_from_map = self._previous
        if self._refiner.has_changed_mode:
            # Under the earlier heading, buildings took the boxes of other buildings.
            self._size_model.reset()
            list_model.reset()
        if self._refiner.has_changed_mode or was_from_map != pose_estimate.is_from_map:
            previous = None  # the two poses are in different frames of reference
        solution = FrameSolution(
            self._catalogue,
            self._references,
            view,
            self._tracker.update(proposals, view, time_s),
            list_model.get_shift(pose_estimate.map_offset),
            list_model.scatter_m,
            previous,
            time_s - previous_s,
        )
        self._previous = solution, time_s, pose_estimate.is_from_map
        if novelty:
            list_model.update(solution, pose_estimate.map_offset, novelty)
            self._size_model.update(solution, novelty)
        return estimate_tags(solution)

    def _measure_novelty(self, view: View, time_s: float) -> float:
        """Return the weight, 0 to 1, of this frame as evidence that earlier frames did not give."""
        novelty = 1.0
        if self._last_novel:
            last_view, last_s = self._last_novel
            before, after = last_view.pose, view.pose
            distance_m = float(np.linalg.norm(after.position - before.position))
            rotation_deg = np.hypot(
                wrap_deg(after.attitude.heading_deg - before.attitude.heading_deg),
                after.attitude.pitch_deg - before.attitude.pitch_deg,
            )
            novelty = (
                distance_m / max(view.clearance_m, _MIN_INDEPENDENT_M)
                + rotation_deg / _INDEPENDENT_DEG
                + abs(time_s - last_s) / _INDEPENDENT_S
            )
        if novelty < _MIN_NOVELTY:
            return 0.0
        self._last_novel = view, time_s
        return min(novelty, 1.0)

    def _smooth_probabilities(self, indices: Array, probabilities: Array, time_s: float) -> Array:
        retention = np.exp(-abs(time_s - self._time_s) / _PROBABILITY_TIME_CONSTANT_S)
        previous = np.array([self._probabilities.get(index, 0.0) for index in indices.tolist()])
        smoothed: Array = probabilities + retention * (previous - probabilities)
        self._probabilities = dict(zip(indices.tolist(), smoothed.tolist(), strict=True))
        self._time_s = time_s
        return smoothed


def _compute_area_share(solution: FrameSolution) -> float | None:
    """Return the lower quartile of the visible buildings' areas, as a share of the frame's."""
    camera = solution.view.camera
    areas = np.sort(boxes.compute_areas(solution.projected.select_visible().boxes))
    return float(areas[len(areas) // 4]) / (camera.width * camera.height) if len(areas) else None


def _select_unnamed(tracks: Tracks, named_boxes: Array) -> list[UnnamedBox]:
    """Return the confident boxes that are neither part of a named building nor around one."""
    tracks = tracks.select(tracks.objectness >= _UNNAMED_OBJECTNESS)
    smaller_areas = np.minimum.outer(*map(boxes.compute_areas, (tracks.boxes, named_boxes)))
    overlaps = boxes.compute_overlaps(tracks.boxes, named_boxes)
    tracks = tracks.select((overlaps <= _UNNAMED_OVERLAP * smaller_areas).all(axis=1))
    return [
        UnnamedBox(round_box(tracks.boxes[row]), round(float(tracks.objectness[row]), 3))
        for row in suppress_overlaps(tracks.boxes, 0.1, _MAX_UNNAMED)
    ]
