"""Tags and proposals scored against labels, which the code being scored never receives."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from pilotage.ground.evaluation.labels import Label
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Building
from pilotage.onboard.geometry import boxes
from pilotage.onboard.identification.assignment import Assignment
from pilotage.onboard.identification.proposals import PROPOSAL_COUNT
from pilotage.onboard.result import Tag


@dataclass
class NameScore:
    min_iou: float = 0.3
    labelled_count: int = 0
    named_count: int = 0
    tag_count: int = 0  # leaving out those of unscored buildings
    outcomes: list[tuple[float, bool]] = field(default_factory=list)  # score, is correct

    def add(self, tags: Sequence[Tag], labels: Sequence[Label]) -> None:
        truth = {label.building_id: label.box for label in labels if label.is_scored}
        unscored = {label.building_id for label in labels} - set(truth)
        self.labelled_count += len(truth)
        for tag in tags:
            if tag.id not in unscored:
                is_correct = tag.id in truth and bool(
                    boxes.compute_iou(np.array([tag.box]), truth[tag.id][None]) >= self.min_iou
                )
                self.tag_count, self.named_count = self.tag_count + 1, self.named_count + is_correct
                self.outcomes.append((tag.score, is_correct))

    def __str__(self) -> str:
        return (
            f"named {self.named_share:.0%} ({self.named_count} of {self.labelled_count} boxes) "
            f"at IoU {self.min_iou}; wrong {self.wrong_share:.0%} of {self.tag_count} tags; "
            f"calibration error {self.calibration_error:.3f}"
        )

    @property
    def calibration_error(self) -> float:
        """The expected calibration error of the tags' scores, in ten bins of equal width."""
        scores, is_correct = np.reshape(self.outcomes, (-1, 2)).T
        bins = np.minimum((scores * 10).astype(int), 9)
        return float(np.abs(np.bincount(bins, scores - is_correct)).sum() / max(self.tag_count, 1))

    @property
    def named_share(self) -> float:
        return self.named_count / max(self.labelled_count, 1)

    @property
    def wrong_share(self) -> float:
        return (self.tag_count - self.named_count) / max(self.tag_count, 1)


@dataclass
class RecallScore:
    overlaps: list[float] = field(default_factory=list)  # each labelled box's best IoU

    def add(self, proposed: Array, labels: Sequence[Label]) -> None:
        truth = np.reshape([label.box for label in labels if label.is_scored], (-1, 4))
        self.overlaps += (
            boxes.compute_iou(truth, proposed[:PROPOSAL_COUNT]).max(axis=1, initial=0).tolist()
        )

    def __str__(self) -> str:
        loose, tight = (np.greater_equal(self.overlaps, iou).mean() for iou in (0.3, 0.5))
        return f"recall {loose:.1%} of {len(self.overlaps)} boxes at IoU 0.3, {tight:.1%} at 0.5"


def _rank_boxes(assignment: Assignment, row: int) -> Array:
    """Return every candidate box for one building, its tag's box first."""
    tagged = [match.box for match in assignment.matches if match.row == row]
    ranked = assignment.candidates[np.argsort(-assignment.similarities[row], kind="stable")]
    return np.vstack([*tagged, ranked])


@dataclass
class RankScore:
    """Each labelled box is a query with one right answer, so its AP is one over its rank."""

    ranks: list[float] = field(default_factory=list)  # from 1; infinite if never found

    def add_ranking(self, ranked: Array, truth: Array) -> None:
        hits = np.flatnonzero(boxes.compute_iou(ranked, truth[None]) >= 0.3)
        self.ranks.append(hits[0] + 1 if len(hits) else np.inf)

    def add(
        self, assignment: Assignment | None, buildings: Sequence[Building], labels: Sequence[Label]
    ) -> None:
        indices = assignment.projected.indices.tolist() if assignment else []
        rows = {buildings[index].id: row for row, index in enumerate(indices)}
        for label in labels:
            if label.is_scored:
                ranked = np.empty((0, 4))
                if assignment and (row := rows.get(label.building_id)) is not None:
                    ranked = _rank_boxes(assignment, row)
                self.add_ranking(ranked, label.box)

    @property
    def mean_ap(self) -> float:
        return float(np.mean(1 / np.array(self.ranks)))

    def compute_accuracy(self, k: int) -> float:
        return float(np.less_equal(self.ranks, k).mean())

    def __str__(self) -> str:
        accuracies = ", ".join(f"@{k} {self.compute_accuracy(k):.1%}" for k in (1, 5, 10))
        return f"mAP {self.mean_ap:.1%}; accuracy {accuracies}; {len(self.ranks)} queries"


@dataclass
class SteadinessScore:
    """Changes of a building's name, counted as CLEAR MOT counts identity switches, at IoU 0.3."""

    change_count: int = 0
    building_frame_count: int = 0
    _last_names: dict[str, str] = field(default_factory=dict)

    def add(self, tags: Sequence[Tag], labels: Sequence[Label]) -> None:
        self.building_frame_count += sum(label.is_scored for label in labels)
        overlaps = boxes.compute_iou(
            *(np.reshape([x.box for x in xs], (-1, 4)) for xs in (labels, tags))
        )
        # A pairing lasts for as long as its boxes overlap enough.
        is_continued = [
            [self._last_names.get(x.building_id) == tag.id for tag in tags] for x in labels
        ]
        weights = (overlaps >= 0.3) * (overlaps + 100 * np.reshape(is_continued, overlaps.shape))
        for row, column in zip(*linear_sum_assignment(weights, maximize=True), strict=True):
            if weights[row, column]:
                key, name = labels[row].building_id, tags[column].id
                self.change_count += (
                    labels[row].is_scored and self._last_names.get(key, name) != name
                )
                self._last_names[key] = name

    def compute_changes_per_minute(self, fps: float) -> float:
        return self.change_count / (self.building_frame_count / fps / 60)
