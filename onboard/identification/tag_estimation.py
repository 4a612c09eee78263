"""The box to draw for each building, and the evidence that it is right."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erf

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes
from pilotage.onboard.identification.association import compute_student_kernel
from pilotage.onboard.identification.frame_solver import FrameSolution
from pilotage.onboard.identification.probability import Evidence

_CLUSTER_IOU = 0.4
# Relative to a box's size. The RPN's objectness predicts its IoU, so it scales the first.
_DETECTOR_SD, _CENTRE_VARIANCE = 0.45, 0.012
# The errors that leave an IoU of 0.3.
_CENTRE_TOLERANCE, _LOG_SCALE_TOLERANCE = 0.42, 0.5
_ATTITUDE_TOLERANCE = 0.6


@dataclass(frozen=True)
class TagEstimates:
    solution: FrameSolution
    boxes: Array  # (buildings, 4), clipped to the frame
    evidence: Evidence

    def compute_partial_scores(self, row: int) -> dict[str, float]:
        """How well the building's most probable box fits it in each respect, in 0-1."""
        solution, comparison = self.solution, self.solution.comparison
        if not len(solution.tracks.boxes):
            return {"angle": 0.0, "distance": 0.0, "size": 0.0, "visual": 0.5}
        column = solution.marginals[row].argmax()
        residuals = comparison.residuals[:, row, column] - solution.errors.means[:, row]
        variances = comparison.variances[:, row, column] + solution.variances[:, row]
        angle, distance = compute_student_kernel(residuals**2 / variances).tolist()
        deviation = comparison.log_scales[row, column] / solution.scale_sds[row]
        ratio = float(solution.appearance_ratios[row, column])
        return {
            "angle": angle,
            "distance": distance,
            "size": float(compute_student_kernel(deviation**2)),
            "visual": ratio / (1 + ratio),
        }


def estimate_tags(solution: FrameSolution) -> TagEstimates:
    """Blend each building's probable boxes with its projection, by their variances."""
    camera, tracks, marginals = solution.view.camera, solution.tracks, solution.marginals
    projected = boxes.clip(solution.boxes, camera.width, camera.height)
    variances = solution.variances.T / np.maximum(boxes.compute_sizes(solution.boxes), 1) ** 2
    is_accurate = erf(_CENTRE_TOLERANCE / np.sqrt(2 * (variances + _CENTRE_VARIANCE))).prod(axis=1)
    is_accurate *= erf(_LOG_SCALE_TOLERANCE / np.sqrt(2) / solution.scale_sds)
    undetected = np.maximum(1 - marginals.sum(axis=1), 0) * is_accurate

    weights = marginals
    if marginals.size:
        overlaps = tracks.overlaps
        weights = marginals * (overlaps[(marginals @ overlaps).argmax(axis=1)] > _CLUSTER_IOU)
    totals = weights.sum(axis=1)
    detected = weights @ tracks.boxes / np.maximum(totals, 1e-30)[:, None]
    projection_variances = variances.mean(axis=1) + (solution.scale_sds / 2) ** 2
    objectness = weights @ tracks.objectness
    detector_sds = _DETECTOR_SD * (1 - objectness / np.maximum(totals, 1e-30))
    detection_shares = projection_variances / (projection_variances + detector_sds**2)
    detection_shares *= totals / (totals + undetected + 1e-9)
    blended = projected + detection_shares[:, None] * (detected - projected)

    sizes = boxes.compute_sizes(blended).min(axis=1)
    evidence = Evidence(
        (marginals * _soften(boxes.compute_iou(blended, tracks.boxes))).sum(axis=1),
        undetected * _soften(np.diag(boxes.compute_iou(blended, projected))),
        solution.visible_shares,
        sizes / camera.width,
        objectness,
        solution.scale_sds,
        np.full(len(sizes), solution.support),
        solution.view.get_attitude_probability(_ATTITUDE_TOLERANCE * np.degrees(sizes / camera.fx)),
    )
    return TagEstimates(solution, blended, evidence)


def _soften(overlaps: Array) -> Array:
    """The probability that a tag is right, given its IoU with an imprecise box of the building."""
    return np.clip((overlaps - 0.15) / 0.3, 0, 1)
