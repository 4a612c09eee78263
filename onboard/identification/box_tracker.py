"""Tracking of the RPN's boxes from frame to frame, independently of any name."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes
from pilotage.onboard.identification.catalogue import MAX_RANGE_M
from pilotage.onboard.identification.proposals import Proposals, suppress_overlaps
from pilotage.onboard.identification.view import View

_TRACK_COUNT_RANGE = (48, 128)  # of the limit, which follows the count of proposals
_MIN_OBJECTNESS = 0.08
_MATCH_IOU, _DUPLICATE_IOU = 0.45, 0.65
_TIMEOUT_S = 4.0
_BOX_TIME_CONSTANT_S, _APPEARANCE_TIME_CONSTANT_S = 0.3, 1.5
_BIRTH_DISCOUNT = 0.8  # of a new track's objectness, when earlier frames had no such box
_VOTER_COUNT, _MIN_VOTER_COUNT = 16, 3
_VOTE_SD = 0.15  # of a box's size
_ZERO_SHIFT_PREFERENCE, _MIN_VOTES = 1.2, 0.4


@dataclass(frozen=True)
class Tracks:
    boxes: Array  # (n, 4), clipped to the frame, by descending objectness
    objectness: Array  # (n,) running mean; a frame without a detection counts as zero
    embeddings: Array  # (n, 2, length) running mean, not normalized
    # The image motion since the previous frame that the change of pose does not explain.
    shift_px: Array = field(default_factory=lambda: np.zeros(2))

    @cached_property
    def overlaps(self) -> Array:
        """(n, n): the IoU of every pair."""
        return boxes.compute_iou(self.boxes, self.boxes).astype(np.float32)

    def select(self, rows: Array) -> "Tracks":
        return Tracks(self.boxes[rows], self.objectness[rows], self.embeddings[rows], self.shift_px)


class BoxTracker:
    def __init__(self) -> None:
        self._previous: tuple[Tracks, View, float] | None = None

    def update(self, proposals: Proposals, view: View, time_s: float) -> Tracks:
        max_count = int(np.clip(len(proposals.boxes), *_TRACK_COUNT_RANGE))
        count = min(int((proposals.objectness >= _MIN_OBJECTNESS).sum()), max_count)
        tracks = Tracks(proposals.boxes, proposals.objectness, proposals.embeddings)
        tracks = tracks.select(np.arange(count))
        if self._previous and 0 < (interval_s := time_s - self._previous[2]) < _TIMEOUT_S:
            predicted = _predict(*self._previous[:2], view, tracks)
            tracks = _merge(predicted, tracks, interval_s, max_count)
        self._previous = tracks, view, time_s
        return tracks


def transfer_boxes(source_boxes: Array, source: View, target: View) -> Array:
    """Move boxes of things that stand on the scene from one view to another; not clipped."""
    directions = source.compute_directions(boxes.compute_centres(source_boxes))
    descents = np.maximum(-directions[:, 2], 1e-3)
    ranges_m = np.minimum(source.clearance_m / descents, MAX_RANGE_M)
    offsets = directions * ranges_m[:, None] + source.pose.position - target.pose.position
    growth = ranges_m / np.maximum(np.linalg.norm(offsets, axis=1), 1)
    half_sizes = boxes.compute_sizes(source_boxes) / 2
    half_sizes *= growth[:, None] * target.camera.fx / source.camera.fx
    centres = target.project_offsets(offsets)
    return np.hstack([centres - half_sizes, centres + half_sizes])


def _estimate_shift(predicted: Tracks, detected: Tracks) -> Array:
    """Return the displacement that most boxes agree on, or zero if that fits nearly as well.

    A correction of the pose estimate moves every predicted box, but nothing in the image.
    """
    first, second = predicted.boxes[:_VOTER_COUNT, None], detected.boxes[:_VOTER_COUNT]
    if min(len(first), len(second)) < _MIN_VOTER_COUNT:
        return np.zeros(2)
    sizes = [np.maximum(boxes.compute_sizes(own), 1) for own in (first, second)]
    weights = (np.minimum(*sizes) / np.maximum(*sizes)).prod(axis=2) ** 4
    weights *= np.outer(predicted.objectness[:_VOTER_COUNT], detected.objectness[:_VOTER_COUNT])
    displacements = boxes.compute_centres(second) - boxes.compute_centres(first)
    candidates = np.vstack([[0, 0], displacements[np.arange(len(first)), weights.argmax(axis=1)]])
    residuals = (displacements - candidates[:, None, None]) / (_VOTE_SD * sizes[1])
    votes = (weights * np.exp(-0.5 * (residuals[..., 0] ** 2 + residuals[..., 1] ** 2))).max(axis=2)
    scores = votes.sum(axis=1) - votes.max(axis=1)  # without the pair that proposed the candidate
    scores[0] = _ZERO_SHIFT_PREFERENCE * votes[0].sum()
    return np.asarray(candidates[scores.argmax()] if scores.max() > _MIN_VOTES else np.zeros(2))


def _predict(tracks: Tracks, source: View, target: View, detected: Tracks) -> Tracks:
    moved = transfer_boxes(tracks.boxes, source, target)
    shift_px = _estimate_shift(replace(tracks, boxes=moved), detected)
    moved += np.tile(shift_px, 2)
    clipped = boxes.clip(moved, target.camera.width, target.camera.height)
    is_in_frame = boxes.compute_areas(clipped) > 0.3 * boxes.compute_areas(moved)
    return Tracks(clipped, tracks.objectness, tracks.embeddings, shift_px).select(is_in_frame)


def _merge(predicted: Tracks, detected: Tracks, interval_s: float, max_count: int) -> Tracks:
    overlaps = boxes.compute_iou(predicted.boxes, detected.boxes)
    overlaps[overlaps < _MATCH_IOU] = 0
    rows, columns = linear_sum_assignment(overlaps * predicted.objectness[:, None], maximize=True)
    is_matched = overlaps[rows, columns] > 0
    rows, columns = rows[is_matched], columns[is_matched]

    box_retention = np.exp(-interval_s / _BOX_TIME_CONSTANT_S)
    retention = np.exp(-interval_s / _APPEARANCE_TIME_CONSTANT_S)
    objectness_retention = min(retention, np.sqrt(box_retention) + 0.2)
    updated = detected.select(np.arange(len(detected.boxes)))
    updated.objectness[:] *= _BIRTH_DISCOUNT
    updated.boxes[columns] += box_retention * (predicted.boxes[rows] - detected.boxes[columns])
    updated.objectness[columns] = detected.objectness[columns] + objectness_retention * (
        predicted.objectness[rows] - detected.objectness[columns]
    )
    updated.embeddings[columns] += retention * (
        predicted.embeddings[rows] - detected.embeddings[columns]
    )
    coasting = predicted.select(np.delete(np.arange(len(predicted.boxes)), rows))
    merged = Tracks(
        np.vstack([updated.boxes, coasting.boxes]),
        np.concatenate([updated.objectness, coasting.objectness * box_retention]),
        np.vstack([updated.embeddings, coasting.embeddings]),
        predicted.shift_px,
    )
    order = np.argsort(-merged.objectness, kind="stable")
    order = order[merged.objectness[order] >= _MIN_OBJECTNESS]
    return merged.select(order[suppress_overlaps(merged.boxes[order], _DUPLICATE_IOU, max_count)])
